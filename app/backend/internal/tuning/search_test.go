package tuning

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// machine is a sampler on which the default takes a second, and a value of Threads does what its hook says.
type machine struct {
	noise func() float64
	value func(threads int, phase Phase, sample *Sample) error
	order []int
}

func (m *machine) sample(ctx context.Context, t Tuned, phase Phase) (sample Sample, err error) {
	sample = Sample{Took: time.Second, Outputs: []float32{3, 4, 0, 0}}
	if m.order = append(m.order, t.Threads); t.Threads != 0 {
		err = m.value(t.Threads, phase, &sample)
	}
	if m.noise != nil {
		sample.Took = time.Duration(float64(sample.Took) * m.noise())
	}
	return sample, errors.Join(err, ctx.Err())
}

func threads(values ...int) []Offer {
	o := Offer{Name: "threads", Phases: []Phase{Decode, Prefill}}
	for _, value := range append([]int{0}, values...) {
		o.Values = append(o.Values, Value{Name: fmt.Sprint(value), Set: func(t *Tuned) { t.Threads = value }})
	}
	return []Offer{o}
}

func (m *machine) search(t *testing.T, inexact bool, values ...int) (Tuned, []Trial) {
	t.Helper()
	last, all := 0, -1
	s := Search{Sample: m.sample, Inexact: inexact, Progress: func(done, total int) {
		if done < last || done > total {
			t.Errorf("the progress went from %d to %d of %d", last, done, total)
		}
		last, all = done, total
	}}
	kept, choices, err := s.Run(t.Context(), threads(values...))
	if err == nil {
		_, err = json.Marshal(choices)
	}
	if err != nil || last != all {
		t.Fatalf("it ended at %d of %d: %v", last, all, err)
	}
	return kept, choices[0].Trials
}

func TestVerdicts(t *testing.T) {
	const off = 4.001
	nan := float32(math.NaN())
	for name, c := range map[string]struct {
		decode, prefill time.Duration // in ms
		change          func(Phase, *Sample) error
		strict, opted   Verdict
	}{
		"faster":              {800, 800, nil, Kept, Kept},
		"faster in one phase": {1000, 800, nil, Kept, Kept},
		"within the margin":   {990, 980, nil, NoClearGain, NoClearGain},
		"slower in decode":    {1100, 500, nil, Slower, Slower},
		"slower in prefill":   {500, 1100, nil, Slower, Slower},
		"other last bits":     {800, 800, func(_ Phase, s *Sample) error { s.Outputs[1], s.Numerics = off, "other"; return nil }, NotExact, Kept},
		"equal only by luck":  {800, 800, func(_ Phase, s *Sample) error { s.Numerics = "other"; return nil }, NotExact, Kept},
		"undeclared bits":     {800, 800, func(_ Phase, s *Sample) error { s.Outputs[1] = off; return nil }, Wrong, Wrong},
		"grossly wrong":       {800, 800, func(_ Phase, s *Sample) error { s.Outputs[1], s.Numerics = 5, "other"; return nil }, Wrong, Wrong},
		"not a number":        {800, 800, func(_ Phase, s *Sample) error { s.Outputs[2], s.Numerics = nan, "other"; return nil }, Wrong, Wrong},
		"failing":             {800, 800, func(Phase, *Sample) error { return errors.New("invalid argument") }, Wrong, Wrong},
		"too large":           {800, 800, func(Phase, *Sample) error { return ErrNoRoom }, Skipped, Skipped},
		"wrong in another layer": {800, 800, func(phase Phase, s *Sample) error {
			if phase == Whole {
				s.Outputs[0] = -3
			}
			return nil
		}, Wrong, Wrong},
	} {
		for inexact, want := range map[bool]Verdict{false: c.strict, true: c.opted} {
			m := machine{value: func(_ int, phase Phase, s *Sample) error {
				if s.Took = map[Phase]time.Duration{Decode: c.decode, Prefill: c.prefill}[phase] * time.Millisecond; c.change == nil {
					return nil
				}
				return c.change(phase, s)
			}}
			if kept, trials := m.search(t, inexact, 7); trials[0].Verdict != want || (kept.Threads == 7) != (want == Kept) {
				t.Errorf("%s, with inexact %t: kept %v after %+v, want the verdict %q", name, inexact, kept, trials[0], want)
			}
		}
	}
}

func TestANoisyTieIsNotKeptAndAClearGainIs(t *testing.T) {
	const machines = 300
	kept := map[time.Duration]int{}
	for seed := range uint64(machines) {
		for _, took := range []time.Duration{time.Second, time.Second / 2} {
			random, load := rand.New(rand.NewPCG(seed, 0)), 1.0
			m := machine{
				value: func(_ int, _ Phase, s *Sample) error { s.Took = took; return nil },
				noise: func() float64 { // a neighbour that comes and goes, and jitter
					if random.IntN(15) == 0 {
						load = 1 + random.Float64()
					}
					return load * math.Exp(0.15*random.NormFloat64())
				},
			}
			if tuned, _ := m.search(t, false, 7); tuned.Threads == 7 {
				kept[took]++
			}
		}
	}
	if kept[time.Second] > 0 || kept[time.Second/2] < machines*95/100 {
		t.Errorf("of %d machines, %d kept a tie and %d a value that is twice as fast", machines, kept[time.Second], kept[time.Second/2])
	}
}

func TestAMachineThatKeepsSpeedingUpMakesNoWinner(t *testing.T) {
	speed := 1.0
	m := machine{value: func(int, Phase, *Sample) error { return nil }, noise: func() float64 { speed *= 0.9; return speed }}
	if kept, _ := m.search(t, false, 7); kept != (Tuned{}) {
		t.Errorf("kept %v", kept)
	}
	if want := []int{0, 7, 0, 7, 7, 0, 0, 7, 7, 0}; !slices.Equal(m.order[:len(want)], want) {
		t.Errorf("the samples went %v, want a warm-up and then %v", m.order, want[2:])
	}
}

func TestTheFastestSoundValueIsKeptWithItsRecord(t *testing.T) {
	m := machine{value: func(threads int, phase Phase, s *Sample) error {
		if s.Took = time.Duration(threads) * 100 * time.Millisecond; threads == 2 && phase == Whole {
			s.Outputs[1] = 5
		}
		return nil
	}}
	kept, trials := m.search(t, false, 8, 2, 5, 40)
	var verdicts []Verdict
	for _, trial := range trials {
		verdicts = append(verdicts, trial.Verdict)
	}
	if kept != (Tuned{Threads: 5}) || !slices.Equal(verdicts, []Verdict{Faster, Wrong, Kept, Slower}) {
		t.Fatalf("kept %v, with the verdicts %v", kept, verdicts)
	}
	if wrong := trials[1]; *wrong.MaxAbs != 1 || *wrong.RelativeRMSE != 0.2 || *wrong.EqualFraction != 0.75 { // (3, 5) for (3, 4)
		t.Errorf("the differences are %v, %v and %v", *wrong.MaxAbs, *wrong.RelativeRMSE, *wrong.EqualFraction)
	}
	if got := trials[2].Phases[1]; len(got.Millis) != rounds || got.Median != 500 || got.Default.Max != 1000 || got.Speedup != 2 {
		t.Errorf("the kept value's prefill is %+v", got)
	}
	if got := trials[3].Phases; len(got) != 1 || len(got[0].Millis) != hopelessRounds {
		t.Errorf("a hopeless value was timed as %+v", got)
	}
}

func TestACancelOrAFailureOfTheDefaultEndsTheSearch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m := machine{value: func(int, Phase, *Sample) error { cancel(); return nil }}
	if _, _, err := (&Search{Sample: m.sample}).Run(ctx, threads(7)); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancel gave %v", err)
	}
	unplugged := errors.New("the disk is gone")
	s := Search{Sample: func(context.Context, Tuned, Phase) (Sample, error) { return Sample{}, unplugged }}
	if _, _, err := s.Run(t.Context(), threads(7)); !errors.Is(err, unplugged) {
		t.Errorf("a failure gave %v", err)
	}
}

// The values are sums of binomial coefficients over 2ⁿ.
func TestTheRulesChances(t *testing.T) {
	for _, c := range []struct{ heads, tosses, ways int }{{18, 20, 1 + 20 + 190}, {14, 20, 60460}, {5, 5, 1}, {0, 3, 8}} {
		if got := math.Ldexp(chanceOfAtLeast(c.heads, c.tosses), c.tosses); math.Abs(got-float64(c.ways)) > 1e-6 {
			t.Errorf("%d heads of %d come in %v ways, want %d", c.heads, c.tosses, got, c.ways)
		}
	}
}
