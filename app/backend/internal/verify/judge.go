package verify

import (
	"fmt"
	"math"
	"slices"

	"sluice/engine/generate"
)

const (
	// comparedTokens is how many of each backend's likeliest tokens count towards a step's gap.
	comparedTokens = 5
	// stretchSteps is how many steps in a row share a median: enough to outvote flipped experts, and few enough to show a
	// fault that begins late.
	stretchSteps = 16
	// leastSteps is the fewest whose median tells a flipped expert from a fault.
	leastSteps = 4
	// denseStepFactor times the median's limit is the limit for any one step of a model with no router.
	denseStepFactor = 4
)

// Tolerance is how far log-probabilities may differ without a fault. docs/verify.md has the evidence.
type Tolerance struct {
	Arithmetic string  `json:"arithmetic"` // the coarsest on either side: "float32", "int8" or "gpu"
	Median     float64 `json:"median"`
	// Step is nil for a model with experts: one that flips at a router's near tie can move a step as far as any fault.
	Step *float64 `json:"step"`
}

// ToleranceFor returns the tolerance for a kind of pack, and for MLX with a GPU or without.
func ToleranceFor(quantized, routed, gpu bool) Tolerance {
	t := Tolerance{Arithmetic: "float32", Median: 0.01}
	if gpu {
		t = Tolerance{Arithmetic: "gpu", Median: 1.5}
	} else if quantized {
		t = Tolerance{Arithmetic: "int8", Median: 1}
	}
	if !routed {
		t.Step = new(denseStepFactor * t.Median)
	}
	return t
}

// Judge compares two greedy replies of one length, with their timing and top log-probabilities. Followed is MLX's
// log-probabilities along the CPU backend's reply, which are its own if the two are equal. It fails only if the replies
// are too short to tell.
func Judge(cpu, mlx *generate.Result, followed [][]generate.Logprob, tolerance Tolerance) (*Verification, error) {
	v := &Verification{CPU: newRun(cpu), MLX: newRun(mlx), Tolerance: tolerance, ComparedSteps: len(followed), Notes: []string{}}
	v.PrefillSpeedup = speedup(&v.CPU.PrefillSeconds, &v.MLX.PrefillSeconds)
	v.GenerationSpeedup = speedup(v.CPU.GenerationSeconds, v.MLX.GenerationSeconds)
	v.WallSpeedup = speedup(&v.CPU.WallSeconds, &v.MLX.WallSeconds)

	common := 0
	for common < len(cpu.TokenIDs) && cpu.TokenIDs[common] == mlx.TokenIDs[common] {
		common++
	}
	if v.CommonPrefixLength, v.OutputsIdentical = common, common == len(cpu.TokenIDs); !v.OutputsIdentical {
		ours, theirs := cpu.TopLogprobs[common], mlx.TopLogprobs[common]
		p := &Parting{Step: common, CPUToken: cpu.TokenIDs[common], MLXToken: mlx.TokenIDs[common]}
		p.Margin = max(logprob(ours, p.CPUToken)-logprob(ours, p.MLXToken), logprob(theirs, p.MLXToken)-logprob(theirs, p.CPUToken))
		v.Parting = p
	}

	gaps := make([]float64, len(followed))
	for step, theirs := range followed {
		if step <= common { // the reply that is shown is the one to be judged
			theirs = mlx.TopLogprobs[step]
		}
		gaps[step] = gap(cpu.TopLogprobs[step], theirs)
	}
	return v, v.decide(gaps)
}

func (v *Verification) decide(gaps []float64) error {
	first, length, median := worstStretch(gaps)
	v.MaxLogprobGap, v.MedianLogprobGap = slices.Max(gaps), median
	limit := v.Tolerance
	within := fmt.Sprintf("The median gap in log-probability is at most %.2g, and rounding explains up to %g.", median, limit.Median)
	switch {
	case median > limit.Median && limit.Step == nil && len(gaps) < leastSteps:
		return fmt.Errorf("the log-probabilities differ by %.2g, but fewer than %d tokens cannot tell a flipped expert from a fault: "+
			"generate more (--max-tokens)", median, leastSteps)
	case median > limit.Median:
		v.Verdict, v.Explanation = Fault, fmt.Sprintf("Over tokens %d to %d the median gap in log-probability is %.3g, and rounding "+
			"explains only %g.", first+1, first+length, median, limit.Median)
	case limit.Step != nil && v.MaxLogprobGap > *limit.Step:
		v.Verdict, v.Explanation = Fault, fmt.Sprintf("At token %d the gap in log-probability is %.3g, and rounding explains only %g.",
			slices.Index(gaps, v.MaxLogprobGap)+1, v.MaxLogprobGap, *limit.Step)
	case v.Parting == nil:
		v.Verdict, v.Explanation = Identical, "Both backends gave the same tokens. "+within
	case limit.Step == nil && gaps[v.Parting.Step] > limit.Median:
		v.Verdict, v.Explanation = NearTie, fmt.Sprintf("The replies part at token %d, where the gap is %.2g, but most steps "+
			"agree, as when a router's near tie flips an expert. %s", v.Parting.Step+1, gaps[v.Parting.Step], within)
	default:
		v.Verdict, v.Explanation = NearTie, fmt.Sprintf("The replies part at token %d, between two tokens that are at most %.2g apart. %s",
			v.Parting.Step+1, v.Parting.Margin, within)
	}
	if v.Verdict == Fault && v.OutputsIdentical {
		v.Explanation += " The greedy tokens are equal, but sampled ones would not be."
	}
	return nil
}

// gap returns the largest difference in log-probability among the likeliest tokens of either list.
func gap(a, b []generate.Logprob) (largest float64) {
	for _, list := range [][]generate.Logprob{a, b} {
		for _, token := range list[:min(comparedTokens, len(list))] {
			largest = max(largest, math.Abs(logprob(a, token.ID)-logprob(b, token.ID)))
		}
	}
	return largest
}

// logprob looks a token up in a falling list. One that is not there is at most as likely as the last.
func logprob(list []generate.Logprob, token int32) float64 {
	for _, entry := range list {
		if entry.ID == token {
			return float64(entry.Value)
		}
	}
	return float64(list[len(list)-1].Value)
}

// worstStretch finds the steps in a row whose median gap is largest. Of two middle gaps it takes the lower, so that most
// of a stretch is at least that far off.
func worstStretch(gaps []float64) (first, length int, median float64) {
	length = min(stretchSteps, len(gaps))
	for start := range len(gaps) - length + 1 {
		if middle := slices.Sorted(slices.Values(gaps[start : start+length]))[(length-1)/2]; middle > median {
			first, median = start, middle
		}
	}
	return first, length, median
}
