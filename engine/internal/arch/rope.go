package arch

import (
	"cmp"
	"math"

	"sluice/engine/tensor"
)

// ropeConfig has both spellings: rope_theta with rope_scaling, and transformers 5's rope_parameters.
type ropeConfig struct {
	Theta       float64         `json:"rope_theta"`
	Scaling     *ropeParameters `json:"rope_scaling"`
	Parameters  *ropeParameters `json:"rope_parameters"`
	Partial     float64         `json:"partial_rotary_factor"`
	Traditional bool            `json:"rope_traditional"` // mlx-lm's, for rotating adjacent pairs

	fallback     ropeParameters // for a config that has none
	mayBePartial bool           // the architecture can rotate only the start of each head
}

type ropeParameters struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Partial  float64 `json:"partial_rotary_factor"`
	Factor   float64 `json:"factor"`
	Original float64 `json:"original_max_position_embeddings"`

	// llama3
	LowFactor  float64 `json:"low_freq_factor"`
	HighFactor float64 `json:"high_freq_factor"`

	// yarn
	BetaFast        float64 `json:"beta_fast"`
	BetaSlow        float64 `json:"beta_slow"`
	AttentionFactor float64 `json:"attention_factor"`
	MScale          float64 `json:"mscale"`
	MScaleAllDim    float64 `json:"mscale_all_dim"`
	Truncate        *bool   `json:"truncate"`

	// Gemma's parameters are a set for each kind of layer.
	Full    *ropeParameters `json:"full_attention"`
	Sliding *ropeParameters `json:"sliding_attention"`
}

// parameters merges the spellings.
func (c *ropeConfig) parameters() ropeParameters {
	p := *cmp.Or(c.Scaling, c.Parameters, &c.fallback)
	other := cmp.Or(c.Parameters, &p)
	p.Theta, p.Partial = cmp.Or(p.Theta, other.Theta, c.Theta), cmp.Or(p.Partial, other.Partial, c.Partial)
	return p
}

func (p *ropeParameters) kind() string { return cmp.Or(p.Type, p.OldType, "default") }

// rotary works out the frequencies. Every scaling slows some share of each by the factor; they differ in the share.
func (c *common) rotary(p ropeParameters, headDim int) (*tensor.Rotary, error) {
	p.Theta, p.Partial, p.Original = cmp.Or(p.Theta, 10000), cmp.Or(p.Partial, 1), cmp.Or(p.Original, float64(c.Context))
	dim := int(float64(headDim) * p.Partial)
	switch {
	case p.Full != nil || p.Sliding != nil:
		return nil, unsupported("rope_parameters", "a set for each kind of layer")
	case c.Traditional:
		return nil, unsupported("rope_traditional", true)
	case p.Partial != 1 && !c.mayBePartial && p.kind() != "proportional":
		return nil, unsupported("partial_rotary_factor", p.Partial)
	case p.Partial > 1 || dim < 2 || dim%2 != 0:
		return nil, invalid("partial_rotary_factor is %v, which leaves no whole pairs of a head of %d", p.Partial, headDim)
	}

	rotary, turning := &tensor.Rotary{Amplitude: 1}, dim/2
	slowed := func(int, float64) float64 { return 1 }
	switch p.kind() {
	case "default":
		p.Factor = 1
	case "linear":
	case "proportional": // the pairs and their frequencies are a whole head's, but the slower ones stand still
		dim, p.Factor = headDim, cmp.Or(p.Factor, 1)
	case "llama3":
		slowed = p.llama3Share
	case "yarn":
		p.Factor = cmp.Or(p.Factor, float64(c.Context)/p.Original)
		slowed, rotary.Amplitude = p.yarnShare(dim), float32(p.yarnAmplitude())
		// Qwen's instructions for long texts add YaRN and leave max_position_embeddings as it was.
		c.Context = max(c.Context, int(min(p.Original*p.Factor, maxContext)))
	default:
		return nil, unsupported("the RoPE type", p.kind())
	}
	if err := cmp.Or(positive("rope_theta", p.Theta), positive("the RoPE factor", p.Factor)); err != nil {
		return nil, err
	}
	rotary.Frequencies = make([]float32, dim/2)
	for pair := range turning {
		frequency := math.Pow(p.Theta, -2*float64(pair)/float64(dim))
		share := slowed(pair, frequency)
		frequency *= 1 - share + share/p.Factor
		if !(frequency > 0 && frequency < math.MaxFloat32) {
			return nil, invalid("the RoPE parameters give the frequency %v", frequency)
		}
		rotary.Frequencies[pair] = float32(frequency)
	}
	return rotary, nil
}

// ramp rises from 0 at low to 1 at high.
func ramp(x, low, high float64) float64 { return min(max((x-low)/cmp.Or(high-low, 0.001), 0), 1) }

// llama3Share slows the pairs that turn few times within the original context.
func (p *ropeParameters) llama3Share(_ int, frequency float64) float64 {
	turns := p.Original * frequency / (2 * math.Pi)
	return 1 - ramp(turns, cmp.Or(p.LowFactor, 1), cmp.Or(p.HighFactor, 4))
}

// yarnShare does likewise, but its ramp is even in the pair's index rather than in the turns.
func (p *ropeParameters) yarnShare(dim int) func(int, float64) float64 {
	pairWith := func(turns float64) float64 {
		return float64(dim) / 2 * math.Log(p.Original/(2*math.Pi*turns)) / math.Log(p.Theta)
	}
	low, high := pairWith(cmp.Or(p.BetaFast, 32)), pairWith(cmp.Or(p.BetaSlow, 1))
	if p.Truncate == nil || *p.Truncate {
		low, high = math.Floor(low), math.Ceil(high)
	}
	return func(pair int, _ float64) float64 { return ramp(float64(pair), max(low, 0), min(high, float64(dim-1))) }
}

func (p *ropeParameters) yarnGain(weight float64) float64 {
	return 1 + 0.1*weight*math.Log(max(p.Factor, 1))
}

func (p *ropeParameters) yarnAmplitude() float64 {
	if p.MScale != 0 && p.MScaleAllDim != 0 {
		return cmp.Or(p.AttentionFactor, p.yarnGain(p.MScale)/p.yarnGain(p.MScaleAllDim))
	}
	return cmp.Or(p.AttentionFactor, p.yarnGain(1))
}
