package sensors

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantNear(t *testing.T, what string, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) <= 1e-9*math.Abs(want)) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "/") {
		t.Errorf("got the error %v, want one with %q and no path", err, words)
	}
}

// powercap is a fake /sys/class/powercap of two sockets, whose counters wrap at 1,000 J.
type powercap struct {
	*testing.T
	folder string
}

var zoneNames = map[string]string{
	"intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl:0:1": "uncore", "intel-rapl:0:2": "dram",
	"intel-rapl:1": "package-1", "intel-rapl:2": "psys", "intel-rapl-mmio:0": "package-0",
}

func newPowercap(t *testing.T) powercap {
	p := powercap{t, t.TempDir()}
	for zone, name := range zoneNames {
		p.check(os.Mkdir(p.folder+"/"+zone, 0o700))
		p.write(zone+"/name", name)
		p.write(zone+"/max_energy_range_uj", 1_000_000_000)
		p.set(zone, 900)
	}
	return p
}

func (p powercap) check(err error) {
	if err != nil {
		p.Fatal(err)
	}
}

func (p powercap) write(name string, value any) {
	p.check(os.WriteFile(p.folder+"/"+name, fmt.Appendln(nil, value), 0o600))
}

func (p powercap) set(zone string, joules int) { p.write(zone+"/energy_uj", joules*1_000_000) }

func (p powercap) open() *Meter {
	m := must(OpenRAPL(p.folder))
	p.Cleanup(m.Close)
	return m
}

// pass lets the bubble's clock run, and the polls that are then due.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestEnergyAgreesWithAHandCalculationAcrossAWrap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPowercap(t)
		m := p.open()
		go func() { // 14 + 6 + 4 J in 2 s: 12 W
			time.Sleep(time.Second / 2)
			p.set("intel-rapl:0", 914)
			p.set("intel-rapl:1", 906)
			p.set("intel-rapl:0:2", 904)
		}()
		idle := must(m.Idle(t.Context(), 2*time.Second))
		wantNear(t, "idle watts", idle.Watts(), 12)

		from := m.Mark()
		pass(4 * time.Second)
		for zone := range zoneNames {
			p.set(zone, 500)
		}
		p.set("intel-rapl:0", 114)   // 86 J to the wrap, and 114 after it
		p.set("intel-rapl:1", 976)   // 70 J
		p.set("intel-rapl:0:2", 934) // 30 J
		used := must(from.Until(m.Mark()))
		gross, net := used.PerToken(50, idle)
		wantNear(t, "joules", used.Joules, 300)
		wantNear(t, "watts", used.Watts(), 75)
		wantNear(t, "gross", *gross, 6)
		wantNear(t, "net", *net, 5.04) // (300 - 12*4) / 50
		if used.Source != "RAPL (packages, DRAM)" {
			t.Errorf("the source is %q", used.Source)
		}
	})
}

func TestARunLongerThanSeveralWraps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPowercap(t)
		m := p.open()
		from := m.Mark()
		for second := range 12 {
			p.set("intel-rapl:0", (900+300*(second+1))%1000)
			pass(time.Second)
		}
		used := must(from.Until(m.Mark()))
		if wantNear(t, "joules", used.Joules, 3600); used.Source != "RAPL (packages)" {
			t.Errorf("the DRAM stood still, and the source is %q", used.Source)
		}
	})
}

func TestBadReadingsAreUnavailable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPowercap(t)
		m := p.open()
		from := m.Mark()
		until := func() error {
			_, err := from.Until(m.Mark())
			return err
		}
		pass(time.Second)
		wantError(t, until(), "counted nothing")
		p.write("intel-rapl:1/energy_uj", "")
		wantError(t, until(), "no number")
		p.set("intel-rapl:1", 1001)
		wantError(t, until(), "range")
		p.check(os.Remove(p.folder + "/intel-rapl:1/energy_uj"))
		wantError(t, until(), "no such file")

		p.set("intel-rapl:1", 950)
		wantNear(t, "joules after a short failure", must(from.Until(m.Mark())).Joules, 50)

		p.write("intel-rapl:1/energy_uj", "")
		pass(time.Minute)
		p.set("intel-rapl:1", 960)
		wantError(t, until(), "went unread")

		_, err := Mark{}.Until(m.Mark())
		wantError(t, err, "both ends")
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := m.Idle(cancelled, time.Hour); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled wait gave %v", err)
		}
		m.Close()
		wantError(t, until(), "closed")
	})
}

// forbidding refuses one file, which its permissions would not do for root.
type forbidding struct {
	fs.FS
	name string
}

func (f forbidding) Open(name string) (fs.File, error) {
	if name == f.name {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrPermission}
	}
	return f.FS.Open(name)
}

func TestMissingAndUnreadableZones(t *testing.T) {
	_, err := OpenRAPL(t.TempDir() + "/absent")
	wantError(t, err, "no RAPL")
	_, err = raplSensor(fstest.MapFS{"intel-rapl:0/name": {Data: []byte("package-0")}})
	wantError(t, err, "energy_uj")

	folder := os.DirFS(newPowercap(t).folder)
	_, err = raplSensor(forbidding{folder, "intel-rapl:1/energy_uj"})
	wantError(t, err, "run as root")
	if zones := must(findZones(forbidding{folder, "intel-rapl:0:2/energy_uj"})); len(zones) != 2 {
		t.Errorf("without the DRAM there are %d zones, want the 2 packages", len(zones))
	}
}

func TestNetNeedsABaselineFromTheSameSensor(t *testing.T) {
	used := Energy{"IOReport (CPU, GPU)", 100, 4}
	for idle, hasNet := range map[Energy]bool{{"IOReport (CPU)", 2, 2}: true, {"SMC (whole machine)", 2, 2}: false, {}: false} {
		if gross, net := used.PerToken(10, idle); *gross != 10 || (net != nil) != hasNet || hasNet && *net != 9.6 {
			t.Errorf("with the baseline %v: got %v and %v", idle, *gross, net)
		}
	}
	if gross, net := used.PerToken(0, used); gross != nil || net != nil {
		t.Error("no tokens have a figure")
	}
}
