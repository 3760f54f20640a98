package sensors

import (
	"encoding/json"
	"runtime"
	"testing"
	"testing/fstest"
)

func files(texts map[string]string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range texts {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestTheThermalStateIsTheHottestZones(t *testing.T) {
	for temperature, want := range map[string]string{"45000": "nominal", "60000": "fair", "91000": "serious", "105000": "critical", "": Unavailable} {
		zones := files(map[string]string{
			"thermal_zone0/temp":              temperature,
			"thermal_zone0/trip_point_0_type": "critical", "thermal_zone0/trip_point_0_temp": "105000",
			"thermal_zone0/trip_point_1_type": "passive", "thermal_zone0/trip_point_1_temp": "90000",
			"thermal_zone0/trip_point_2_type": "active", "thermal_zone0/trip_point_2_temp": "60000",
			"thermal_zone1/temp":              "70000",
			"thermal_zone1/trip_point_0_type": "passive", "thermal_zone1/trip_point_0_temp": "-274000",
		})
		if got := thermalState(hottestZone(zones)); got != want {
			t.Errorf("at %q: got %s, want %s", temperature, got, want)
		}
	}
	if thermalState(4) != "critical" {
		t.Error("macOS's last level is not critical")
	}
	for _, c := range [][3]string{{"fair", "serious", "serious"}, {"nominal", Unavailable, "nominal"}, {"", Unavailable, Unavailable}} {
		if got := Hotter(c[0], c[1]); got != c[2] {
			t.Errorf("%q: got %s", c, got)
		}
	}
}

func TestALinuxMachineHasNoOnesName(t *testing.T) {
	got := linuxMachine(files(map[string]string{
		"proc/cpuinfo":              "processor\t: 0\nmodel\t\t: 97\nmodel name\t: AMD Ryzen 9   7950X\nmodel name\t: other",
		"etc/os-release":            "NAME=\"Debian\"\nPRETTY_NAME=\"Debian GNU/Linux 12 (bookworm)\"",
		"proc/sys/kernel/osrelease": "6.1.0-my-laptop",
	}))
	if want := (Machine{Chip: "AMD Ryzen 9 7950X", OS: "Debian GNU/Linux 12 (bookworm), Linux 6.1.0"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := linuxMachine(files(nil)); got != (Machine{}) {
		t.Errorf("with no files: got %+v", got)
	}
}

func TestThisMachine(t *testing.T) {
	m := Describe()
	if m.Chip == "" || m.OS == Unavailable || m.Cores < 1 || *m.MemoryBytes < 1<<28 || m.Sluice == "" || m.Go != runtime.Version() {
		t.Errorf("got %s", must(json.Marshal(m)))
	}
	if state := Thermal(); Hotter(state, "") != state {
		t.Errorf("the thermal state is %q", state)
	}
	if meter, err := OpenMeter(); err == nil {
		meter.Close()
	} else {
		wantError(t, err, " ")
	}
}
