package verify

import (
	"math"
	"slices"
	"strings"
	"testing"

	"sluice/engine/generate"
)

func result(steps ...[]generate.Logprob) *generate.Result {
	r := &generate.Result{TopLogprobs: steps, PromptTokens: 10, PromptTPS: new(5.0), Timing: &generate.Timing{}}
	for i, step := range steps {
		r.TokenIDs, r.Timing.TokenMillis = append(r.TokenIDs, step[0].ID), append(r.Timing.TokenMillis, float64(2500+500*i))
	}
	return r
}

// step ranks tokens by their log-probabilities, given in the order of their ids.
func step(values ...float32) (list []generate.Logprob) {
	for id, value := range values {
		list = append(list, generate.Logprob{ID: int32(id), Value: value})
	}
	slices.SortFunc(list, func(a, b generate.Logprob) int { return int(math.Copysign(1, float64(b.Value-a.Value))) })
	return list
}

func TestTheFiguresOfAParting(t *testing.T) {
	cpu := result(step(-0.25, -2, -9), step(-0.5, -0.75, -9), step(-1, -2, -3))
	mlx := result(step(-0.25, -2.125, -9), step(-0.75, -0.625, -9), step(-9, -8, -0.125))
	mlx.PromptTPS = new(20.0)
	v, err := Judge(cpu, mlx, append(mlx.TopLogprobs[:2:2], step(-1, -2, -3.5)), ToleranceFor(true, true, false))
	if err != nil || v.Verdict != NearTie || v.OutputsIdentical || v.CommonPrefixLength != 1 || v.ComparedSteps != 3 ||
		*v.Parting != (Parting{Step: 1, CPUToken: 0, MLXToken: 1, Margin: 0.25}) || v.MaxLogprobGap != 0.5 || v.MedianLogprobGap != 0.25 ||
		v.CPU.PrefillSeconds != 2 || *v.CPU.GenerationSeconds != 1 || v.CPU.WallSeconds != 3.5 || *v.PrefillSpeedup != 4 {
		t.Errorf("got %+v, %v", v, err)
	}

	one := result(step(-1, -2))
	if v, err = Judge(one, one, one.TopLogprobs, ToleranceFor(false, true, false)); err != nil || v.Verdict != Identical || v.GenerationSpeedup != nil {
		t.Errorf("one token gave %+v, %v", v, err)
	}
}

func TestATokenThatOneSideDoesNotListStillCounts(t *testing.T) {
	if got := gap(step(-1, -7), step(-1, -7, -0.5)); got != 6.5 {
		t.Errorf("got %v, want 6.5", got)
	}
}

func TestVerdicts(t *testing.T) {
	calm, wild := []float64{0.2}, []float64{8}
	spike := slices.Concat(slices.Repeat(calm, 3), wild, slices.Repeat(calm, 20))
	for name, c := range map[string]struct {
		gaps         []float64
		routed       bool
		parting      *Parting
		verdict, say string
	}{
		"rounding":                   {slices.Repeat(calm, 8), true, nil, Identical, "same tokens"},
		"a flipped expert":           {spike, true, &Parting{Step: 3}, NearTie, "flips an expert"},
		"a spike with no router":     {spike, false, &Parting{Step: 3}, Fault, "At token 4"},
		"a fault that begins late":   {slices.Concat(slices.Repeat(calm, 55), slices.Repeat(wild, 9)), true, &Parting{Step: 55}, Fault, "49 to 64"},
		"a fault after a near tie":   {slices.Concat(calm, slices.Repeat(wild, 7)), true, &Parting{Step: 0}, Fault, "1 to 8"},
		"a fault with equal tokens":  {slices.Repeat([]float64{1.1}, 8), true, nil, Fault, "tokens are equal"},
		"too few steps to tell from": {wild, true, &Parting{Step: 0}, "", "--max-tokens"},
	} {
		v := &Verification{Tolerance: ToleranceFor(true, c.routed, false), Parting: c.parting, OutputsIdentical: c.parting == nil}
		if err := v.decide(c.gaps); err != nil {
			v.Explanation = err.Error()
		}
		if v.Verdict != c.verdict || !strings.Contains(v.Explanation, c.say) {
			t.Errorf("%s: got %q: %s", name, v.Verdict, v.Explanation)
		}
	}
}

func TestTheLogbookIsLongEnoughAndFitsARequest(t *testing.T) {
	for _, words := range []int{16, 256, 1 << 18} {
		if text := Logbook(words); len(strings.Fields(text)) <= words || len(text) > generate.MaxTextBytes {
			t.Errorf("for %d words it has %d, in %d bytes", words, len(strings.Fields(text)), len(text))
		}
	}
}
