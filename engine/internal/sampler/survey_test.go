package sampler

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/engine/generate"
)

// randomLogits rounds them to quarters, so that many tie.
func randomLogits(random *rand.Rand, count int, mean, spread float64) []float32 {
	logits := make([]float32, count)
	for i := range logits {
		logits[i] = float32(math.Round(4*(mean+spread*random.NormFloat64())) / 4)
	}
	return logits
}

func ranking(logits []float32) []int {
	ids := make([]int, len(logits))
	for id := range ids {
		ids[id] = id
	}
	slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	return ids
}

// textbook sorts the whole vocabulary, and applies one filter after another.
func textbook(logits []float32, settings generate.Sampling) []float64 {
	ids, shares := ranking(logits), make([]float64, len(logits))
	ids = ids[:min(len(ids), cmp.Or(*settings.TopK, len(ids)))]
	weight := func(id int) float64 { return math.Exp(float64(logits[id]-logits[ids[0]]) / *settings.Temperature) }
	var total, kept float64
	for _, id := range ids {
		total += weight(id)
	}
	for _, id := range ids {
		if kept > 0 && kept >= *settings.TopP*total || weight(id) < *settings.MinP {
			break
		}
		shares[id] = weight(id)
		kept += weight(id)
	}
	for id := range shares {
		shares[id] /= kept
	}
	return shares
}

func TestDrawsOverManyBlocksAreTheTextbooks(t *testing.T) {
	const draws = 6000
	random := rand.New(rand.NewPCG(2, 2))
	for i, settings := range []generate.Sampling{
		{}, {Temperature: new(2.0)}, {TopK: new(3)}, {TopK: new(40), TopP: new(0.9)}, {TopK: new(5000)},
		{TopP: new(0.95)}, {TopP: new(0.4)}, {MinP: new(0.05)}, {TopP: new(0.8), MinP: new(0.1)},
	} {
		settings = settings.Or(generate.Sampling{Temperature: new(1.0), Seed: new(int64(i))}).Or(neutral)
		logits := randomLogits(random, 5*blockTokens+17, float64(i%3*-6), 2)
		s, want, counts := New(settings, nil), textbook(logits, settings), make([]float64, len(logits))
		for range draws {
			counts[s.Next(logits)]++
		}
		// The share of each head of the ranking is within Kolmogorov's bound for one chance in a thousand.
		var gap float64
		for _, id := range ranking(logits) {
			if gap += counts[id]/draws - want[id]; math.Abs(gap) > 1.95/math.Sqrt(draws) || want[id] == 0 && counts[id] > 0 {
				t.Fatalf("case %d: token %d came %v times for a share of %.5f; the gap is %.4f", i, id, counts[id], want[id], gap)
			}
			if want[id]*draws > 15 && counts[id] == 0 {
				t.Errorf("case %d: token %d never came", i, id)
			}
		}
	}
}

func TestTheBestTokensAreThoseOfASort(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 200 {
		logits := randomLogits(random, 1+random.IntN(12*blockTokens), float64(random.IntN(5)*-2), 2*random.Float64())
		want := ranking(logits)
		if got := New(generate.Sampling{}, nil).Next(logits); int(got) != want[0] {
			t.Fatalf("the best is %d, want %d", got, want[0])
		}
		count := 1 + random.IntN(20)
		got := TopLogprobs(logits, count)
		if !slices.EqualFunc(got, want[:min(count, len(want))], func(l generate.Logprob, id int) bool { return int(l.ID) == id }) {
			t.Fatalf("the best %d are %v", count, got)
		}
	}
}

func TestFadeIsTheExponential(t *testing.T) {
	for nats := 0.0; nats < negligible; nats += 0.0013 {
		if got, want := fade(nats), math.Exp(-nats); math.Abs(got/want-1) > 3e-9 {
			t.Fatalf("fade(%v) is %v, want %v", nats, got, want)
		}
	}
}

func TestOneDrawDoesNotMoveTheNext(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	settings, later := generate.Sampling{Temperature: new(1.0), Seed: new(int64(5))}, make([]float32, 1000)
	a, b := New(settings, nil), New(settings, nil)
	a.Next(randomLogits(random, 1000, 0, 5))
	if b.Next(later); a.Next(later) != b.Next(later) {
		t.Error("the second draw depends on the first one's logits")
	}
}

func TestAPenaltyThatOverflowsStillGivesAToken(t *testing.T) {
	s := New(generate.Sampling{Temperature: new(1.0), RepetitionPenalty: new(0.01)}, []int32{1})
	if got := s.Next([]float32{0, math.MaxFloat32, 1}); got != 1 {
		t.Errorf("got %d", got)
	}
}

func BenchmarkNext(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, vocabulary := range []int{49155, 248320} {
		logits := make([]float32, vocabulary)
		for i := range logits {
			logits[i] = float32(2.5 * random.NormFloat64())
		}
		for rank := range 30 { // a head such as prose has
			logits[random.IntN(vocabulary)] = 18 - 2*float32(math.Log(float64(rank+1)))
		}
		for _, c := range []struct {
			name     string
			settings generate.Sampling
		}{
			{"greedy", generate.Sampling{Temperature: new(0.0)}}, {"plain", generate.Sampling{}},
			{"top-k", generate.Sampling{TopK: new(20), TopP: new(0.95)}},
			{"top-p", generate.Sampling{TopP: new(0.9)}}, {"min-p", generate.Sampling{MinP: new(0.05)}},
		} {
			b.Run(fmt.Sprint(vocabulary, ",", c.name), func(b *testing.B) {
				s := New(c.settings.Or(generate.Sampling{Temperature: new(1.0), Seed: new(int64(1))}), nil)
				b.ReportAllocs()
				for b.Loop() {
					s.Next(logits)
				}
			})
		}
	}
}
