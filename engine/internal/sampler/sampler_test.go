package sampler

import (
	"math"
	"slices"
	"strings"
	"testing"

	"sluice/engine/generate"
)

func logitsFor(probabilities ...float64) []float32 {
	logits := make([]float32, len(probabilities))
	for i, p := range probabilities {
		logits[i] = float32(math.Log(p) + 7)
	}
	return logits
}

func TestDrawsFollowTheFilteredDistribution(t *testing.T) {
	const draws = 20000
	logits := logitsFor(0.05, 0.5, 0.15, 0.3)
	for name, c := range map[string]struct {
		settings generate.Sampling
		want     []float64 // in proportion
	}{
		"greedy":             {generate.Sampling{Temperature: new(0.0)}, []float64{0, 1, 0, 0}},
		"plain":              {generate.Sampling{}, []float64{5, 50, 15, 30}},
		"cool":               {generate.Sampling{Temperature: new(0.5)}, []float64{25, 2500, 225, 900}},
		"all but frozen":     {generate.Sampling{Temperature: new(1e-30)}, []float64{0, 1, 0, 0}},
		"top-k":              {generate.Sampling{TopK: new(2)}, []float64{0, 50, 0, 30}},
		"top-p":              {generate.Sampling{TopP: new(0.81)}, []float64{0, 50, 15, 30}},
		"top-p of nothing":   {generate.Sampling{TopP: new(0.0)}, []float64{0, 1, 0, 0}},
		"top-p after top-k":  {generate.Sampling{TopK: new(2), TopP: new(0.6)}, []float64{0, 1, 0, 0}},
		"min-p":              {generate.Sampling{MinP: new(0.25)}, []float64{0, 50, 15, 30}},
		"min-p of the whole": {generate.Sampling{MinP: new(1.0)}, []float64{0, 1, 0, 0}},
	} {
		s := New(c.settings.Or(generate.Sampling{Temperature: new(1.0), Seed: new(int64(1))}), nil)
		counts, total := make([]float64, len(logits)), 0.0
		for range draws {
			counts[s.Next(logits)]++
		}
		for _, weight := range c.want {
			total += weight
		}
		for id, weight := range c.want {
			if got := counts[id] / draws; math.Abs(got-weight/total) > 0.015 || weight == 0 && got != 0 {
				t.Errorf("%s: token %d has the share %.3f, want %.3f", name, id, got, weight/total)
			}
		}
	}
}

func sequence(settings generate.Sampling, prompt []int32, logits []float32, count int) (tokens []int32) {
	s := New(settings, prompt)
	for range count {
		tokens = append(tokens, s.Next(slices.Clone(logits)))
	}
	return tokens
}

func TestPenalties(t *testing.T) {
	for name, c := range map[string]struct {
		settings generate.Sampling
		logits   []float32
		want     []int32
	}{
		"repetition divides":    {generate.Sampling{RepetitionPenalty: new(2.0)}, []float32{4, 3, 2.5}, []int32{1, 2, 0, 0}},
		"repetition multiplies": {generate.Sampling{RepetitionPenalty: new(2.0)}, []float32{-2, -3, -9}, []int32{1, 0, 0, 0}},
		"presence":              {generate.Sampling{PresencePenalty: new(1.5)}, []float32{4, 3, 0}, []int32{0, 1, 0, 0}},
		"frequency":             {generate.Sampling{FrequencyPenalty: new(0.6)}, []float32{4, 3, 0}, []int32{0, 0, 1, 0}},
	} {
		if got := sequence(c.settings, []int32{0}, c.logits, 4); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestASeedRepeatsAndNoSeedDoesNot(t *testing.T) {
	draw := func(seed *int64) []int32 {
		return sequence(generate.Sampling{Temperature: new(1.0), Seed: seed}, nil, make([]float32, 100), 20)
	}
	first := draw(new(int64(0)))
	if !slices.Equal(first, draw(new(int64(0)))) || slices.Equal(first, draw(new(int64(1)))) || slices.Equal(draw(nil), draw(nil)) {
		t.Error("the seed does not decide the draws")
	}
}

func TestTopLogprobs(t *testing.T) {
	probabilities := append(slices.Repeat([]float64{0.005}, 40), 0.3, 0.5)
	got := TopLogprobs(logitsFor(probabilities...), 3)
	for rank, id := range []int32{41, 40, 0} {
		if got[rank].ID != id || math.Abs(float64(got[rank].Value)-math.Log(probabilities[id])) > 1e-5 {
			t.Errorf("rank %d is %v, want token %d", rank, got[rank], id)
		}
	}
}

func TestDefaults(t *testing.T) {
	for config, temperature := range map[string]float64{
		`{"eos_token_id": 0}`:                      0,
		`{"do_sample": true, "top_k": -1}`:         1,
		`{"do_sample": false, "temperature": 0.6}`: 0,
		`{"temperature": 0.6, "top_p": null}`:      0.6,
	} {
		defaults, err := Defaults([]byte(config))
		if err != nil || *defaults.Or(neutral).Temperature != temperature {
			t.Errorf("%s gave %+v, %v", config, defaults, err)
		}
	}
	if _, err := Defaults([]byte(`{"temperature": "warm"}`)); err == nil || !strings.Contains(err.Error(), "generation_config.json") {
		t.Errorf("got %v", err)
	}
}
