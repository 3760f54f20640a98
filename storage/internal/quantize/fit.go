package quantize

// The search works on weights mapped to integers from 0 (the least) to fixedRange (the greatest). Its sums are then
// exact, and its inner loop is a multiplication, a shift and a table look-up.
const (
	fixedRange = 1 << 14
	topCode    = 15
)

// clips are the starting points of the search: how many steps past the lowest and the highest level the extreme
// weights lie. On Granite's experts these three and one refinement leave 84% of min-max's squared error; six starts
// and three refinements leave 82%.
var clips = [...][2]float64{{0.1, 0.1}, {0.6, 0.1}, {0.1, 0.6}}

// levels is a least-squares line through a group's (code, weight) pairs.
type levels struct {
	scale, bias float64
	explained   float64 // the part of the weights' variance that the line accounts for; more is better
	leverage    float64 // sum of codes / sum of squared codes
}

// scaleFor returns the best scale for the same codes once the bias has been rounded.
func (l levels) scaleFor(bias float64) float64 {
	return l.scale + float64((l.bias-bias)*l.leverage)
}

// fitLevels chooses 16 evenly spaced levels with a small squared error for weights between low and high.
func fitLevels(group []float32, low, high float64) levels {
	var buffer [MaxGroup]int64
	fixed := buffer[:len(group)]
	toFixed := fixedRange / (high - low)
	var total int64
	for i, weight := range group {
		fixed[i] = int64(float64((float64(weight)-low)*toFixed) + 0.5)
		total += fixed[i]
	}
	var best levels
	for _, clip := range clips {
		scale := fixedRange / (topCode + clip[0] + clip[1])
		if fit := refit(fixed, total, scale, float64(clip[0]*scale)); fit.explained > best.explained {
			best = fit
		}
	}
	if fit := refit(fixed, total, best.scale, best.bias); fit.explained > best.explained {
		best = fit
	}
	best.scale, best.bias = best.scale/toFixed, low+best.bias/toFixed
	return best
}

// codeSums maps an unclamped code, modulo 256, to its clamped value and (from bit 16) that value squared.
var codeSums = func() (table [256]uint32) {
	for i := range table {
		code := uint32(max(0, min(int8(i), topCode)))
		table[i] = code | code*code<<16
	}
	return table
}()

// refit gives each weight its nearest level, then fits the levels to those codes.
func refit(fixed []int64, total int64, scale, bias float64) levels {
	const one = 1 << 32
	slope, intercept := int64(one/scale), int64((0.5-bias/scale)*one)
	var packed uint32
	var products int64
	for _, weight := range fixed {
		entry := codeSums[uint8((weight*slope+intercept)>>32)]
		packed += entry
		products += int64(uint8(entry)) * weight
	}
	n, codes, squares := int64(len(fixed)), int64(packed&0xffff), int64(packed>>16)
	covariance, variance := float64(n*products-codes*total), float64(n*squares-codes*codes)
	if variance == 0 {
		return levels{}
	}
	scale = covariance / variance
	return levels{
		scale:     scale,
		bias:      (float64(total) - float64(scale*float64(codes))) / float64(n),
		explained: scale * covariance,
		leverage:  float64(codes) / float64(squares),
	}
}
