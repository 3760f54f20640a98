package sensors

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func start(t *testing.T, s sensor) *Meter {
	m := newMeter(s)
	t.Cleanup(m.Close)
	return m
}

// growing is a fake IOReport, whose channels grow by their counts each second.
func growing(rates ...channel) sensor {
	began := time.Now().Add(-time.Hour)
	return ioReportSensor(func() (channels []channel, err error) {
		for _, c := range rates {
			if c.count > 0 {
				c.count = c.count * time.Since(began).Milliseconds() / 1000
			}
			channels = append(channels, c)
		}
		return channels, nil
	}, nil)
}

func TestIOReportAddsEachPartOnceInItsOwnUnit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, growing(
			channel{"DIE_0_CPU Energy", "mJ", 3000}, channel{"DIE_1_CPU Energy", "mJ ", 1000},
			channel{"GPU Energy", "nJ", 20_000_000_000}, channel{"DRAM0_0", "uJ", 1_500_000}, channel{"DRAM0_1", "mJ", 500},
			channel{"ANE0", "mJ", 0}, channel{"ANE1", "", math.MinInt64},
			channel{"PCPU0", "mJ", 2000}, channel{"GPU0", "mJ", 20_000}, channel{"PCIe Port 0 Energy", "ticks", 1},
		))
		used := must(m.Idle(t.Context(), 2*time.Second))
		if wantNear(t, "joules", used.Joules, 2*(3+1+20+1.5+0.5)); used.Source != "IOReport (CPU, GPU, DRAM)" {
			t.Errorf("the source is %q", used.Source)
		}
		_, err := start(t, growing(channel{"CPU Energy", "mWh", 1})).Idle(t.Context(), time.Second)
		wantError(t, err, `"mWh"`)
	})
}

func TestACounterThatRestartsIsUnavailable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		channels := []channel{{"CPU Energy", "mJ", 10}, {"GPU Energy", "mJ", 10}}
		m := start(t, ioReportSensor(func() ([]channel, error) { return channels, nil }, nil))
		from := m.Mark()
		pass(time.Second)
		channels[0].count, channels[1].count = 50, 5
		_, err := from.Until(m.Mark())
		wantError(t, err, "restarted its count for the GPU")
	})
}

// controller is a fake SMC. It spells out the bytes of the driver's structure.
func controller(kind string, value func() string) func(smcMessage) (smcMessage, error) {
	return func(question smcMessage) (answer smcMessage, err error) {
		switch description := "\x04\x00\x00\x00" + kind; {
		case string(question[:4]) != "RTSP" || kind == "":
			answer[40] = 132
		case question[42] == 9:
			copy(answer[28:], description)
		case question[42] == 5 && string(question[28:36]) == description:
			copy(answer[48:], value())
		default:
			err = errors.New("a bad argument")
		}
		return answer, err
	}
}

const tenWatts, thirtyWatts = "\x00\x00\x20\x41", "\x00\x00\xf0\x41"

func TestTheSMCsPowerIsIntegrated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		m := start(t, smcSensor(controller(" tlf", func() string {
			if time.Since(began) > time.Second {
				return thirtyWatts
			}
			return tenWatts
		}), nil))
		wantNear(t, "joules", must(m.Idle(t.Context(), 3*time.Second)).Joules, 10*1+20*0.1+30*1.9)
	})
	for words, call := range map[string]func(smcMessage) (smcMessage, error){
		"code 132":    controller("", nil),
		"not a float": controller("87ps", nil),
		"reads 0":     controller(" tlf", func() string { return "" }),
		"reads NaN":   controller(" tlf", func() string { return "\x00\x00\xc0\x7f" }),
	} {
		_, err := readTotalPower(call)
		wantError(t, err, words)
	}
}

func TestASensorThatStandsStillIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		released := false
		openers := []func() (sensor, error){
			func() (sensor, error) { return sensor{}, errors.New("the first is absent") },
			func() (sensor, error) {
				s := growing(channel{"CPU Energy", "mJ", 0}, channel{"GPU Energy", "nJ", 1e9})
				s.close = func() { released = true }
				return s, nil
			},
			func() (sensor, error) {
				return smcSensor(controller(" tlf", func() string { return tenWatts }), nil), nil
			},
		}
		m := must(firstCounting(openers))
		defer m.Close()
		if used := must(m.Idle(t.Context(), time.Second)); used.Source != "SMC (whole machine)" || !released {
			t.Errorf("the source is %q, and IOReport was released: %v", used.Source, released)
		}
		_, err := firstCounting(openers[:2])
		wantError(t, err, "the first is absent; IOReport counted nothing for the CPU")
	})
}

func plist(cpu, gpu int) string {
	return fmt.Sprintf(`<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
<key>is_delta</key><true/>
<key>elapsed_ns</key><integer>1000000000</integer>
<key>processor</key>
<dict>
<key>clusters</key><array><dict><key>cpu_energy</key><integer>7777</integer></dict></array>
<key>cpu_energy</key><integer>%d</integer>
<key>cpu_power</key><real>8888.5</real>
<key>gpu_energy</key><integer>%d</integer>
<key>ane_energy</key><integer>0</integer>
</dict>
<key>gpu</key><dict><key>gpu_energy</key><integer>9999</integer></dict>
</dict>
</plist>
`, cpu, gpu)
}

func TestPowermetricsSamplesAreAddedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		output, input := io.Pipe()
		m := start(t, powermetricsSensor(output, nil))
		must(io.WriteString(input, plist(1, 1)))
		synctest.Wait()
		from := m.Mark()
		must(io.WriteString(input, "\x00"+plist(4000, 1000)+"\x00"+plist(6000, 9000)))
		pass(2100 * time.Millisecond)
		used := must(from.Until(m.Mark()))
		if wantNear(t, "joules at the samples' 10 W", used.Joules, 21); used.Source != "powermetrics (CPU, GPU)" {
			t.Errorf("the source is %q", used.Source)
		}
		input.Close()
		synctest.Wait()
		_, err := from.Until(m.Mark())
		wantError(t, err, "no more samples")

		untimed := powermetricsSensor(strings.NewReader("<plist><dict></dict></plist>"), nil)
		synctest.Wait()
		_, err = untimed.read(time.Now())
		wantError(t, err, "elapsed_ns")
	})
}

func TestPowermetricsIsStartedAndEnded(t *testing.T) {
	m := must(firstCounting([]func() (sensor, error){func() (sensor, error) {
		return startPowermetrics([]string{"sh", "-c", `while printf '%s\0' "$0"; do sleep 0.02; done`, plist(5000, 0)})
	}}))
	m.Close() // which returns only once the endless command has gone

	_, err := startPowermetrics([]string{t.TempDir() + "/absent"})
	wantError(t, err, "did not start")
}
