package bench

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/renameio/v2"

	"sluice/app/backend"
	"sluice/app/bench/internal/sensors"
	"sluice/engine/generate"
)

// fakeRAPL counts 6 J from one mark to the next, and wraps at 10 J. At rest it draws 2 W, and takes no time to say so.
type fakeRAPL struct {
	*sensors.Meter
	t       *testing.T
	zone    string
	joules  int
	resting func() // may be nil
}

func newFakeRAPL(t *testing.T) *fakeRAPL {
	powercap := t.TempDir()
	f := &fakeRAPL{t: t, zone: filepath.Join(powercap, "intel-rapl:0")}
	check(t, os.Mkdir(f.zone, 0o700))
	f.write("name", "package-0")
	f.write("max_energy_range_uj", 10_000_000)
	f.write("energy_uj", 0)
	f.Meter = must(sensors.OpenRAPL(powercap))
	return f
}

func (f *fakeRAPL) write(name string, value any) {
	check(f.t, renameio.WriteFile(filepath.Join(f.zone, name), fmt.Appendln(nil, value), 0o600))
}

func (f *fakeRAPL) Mark() sensors.Mark {
	f.joules += 6
	f.write("energy_uj", f.joules%10*1_000_000)
	return f.Meter.Mark()
}

func (f *fakeRAPL) Idle(context.Context, time.Duration) (sensors.Energy, error) {
	if f.resting != nil {
		f.resting()
	}
	idle, err := f.Mark().Until(f.Mark())
	idle.Joules, idle.Seconds = 4, 2
	return idle, err
}

func TestEnergyAgreesWithAHandCalculation(t *testing.T) {
	run := prepare(open(t, "olmoe", backend.Config{}), 2, "energy")
	run.openMeter = func() (meter, error) { return newFakeRAPL(t), nil }
	r := completed(t, run)
	r.wantOrder("prose* prose code code prose")
	for _, s := range append(r.samples("energy-prose", 2), r.samples("energy-code", 2)...) {
		r.wantPositive(s, meteredTokens, meteredTime, grossEnergy)
		tokens, seconds := *s.Values[meteredTokens], *s.Values[meteredTime]/1000
		for id, want := range map[string]float64{
			meteredEnergy: 6, grossEnergy: 6 / tokens, netEnergy: (6 - 2*seconds) / tokens, meanPower: 6 / seconds, idlePower: 2,
		} {
			if got := *s.Values[id]; math.Abs(got-want) > 1e-5*math.Abs(want) {
				t.Errorf("%s is %v, want %v", id, got, want)
			}
		}
	}
	if sensor := r.fact("Energy sensor").Text; !strings.HasPrefix(sensor, "RAPL") {
		t.Errorf("the sensor is %q", sensor)
	}
}

func TestWithoutASensorEnergyIsUnavailable(t *testing.T) {
	r := completed(t, prepare(open(t, "olmoe", backend.Config{}), 1, "energy"))
	s := r.samples("energy-code", 1)[0]
	r.wantPositive(s, decodeSpeed)
	for _, id := range []string{grossEnergy, netEnergy, meanPower, idlePower} {
		if value, listed := s.Values[id]; !listed || value != nil {
			t.Errorf("%s is %v, and listed is %v", id, value, listed)
		}
	}
	if text := r.Markdown(); !strings.Contains(text, "unavailable") || !strings.Contains(text, "there is no sensor") {
		t.Errorf("the report is\n%s", text)
	}
}

func timing(tokenMillis ...float64) *generate.Timing {
	return &generate.Timing{TokenMillis: tokenMillis}
}

func TestTokensBeforeTheFirstVisibleTextAreNotCountedAsRead(t *testing.T) {
	// The engine's clock started 30 ms after the caller's, and the third token was the first to show.
	a := &reply{Result: &backend.Result{TokenIDs: make([]int32, 5), Timing: timing(100, 120, 140, 160, 180)}, wall: 211, shown: new(171.0)}
	if tokens, speed := a.tokensAfterShown(), *a.measured()[readerSpeed]; tokens != 2 || speed != 50 {
		t.Errorf("%d tokens followed, at %v a second; want 2 at 50", tokens, speed)
	}
	if a.shown = nil; a.measured()[readerSpeed] != nil {
		t.Error("a reply that showed nothing has a reader's speed")
	}
}
