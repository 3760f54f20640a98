package quantize

import (
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// bell returns bell-shaped values by integer arithmetic, so that they are the same everywhere.
func bell(count int) []float64 {
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float64, count)
	for i := range values {
		sum := 0
		for range 12 {
			sum += random.IntN(2001) - 1000
		}
		values[i] = float64(sum) / (1 << 17)
	}
	return values
}

type roundTrip struct {
	weights, scales, biases []float32
	codes                   []int
	stored                  []byte
}

func (a Affine) roundTrip(values []float64) roundTrip {
	n, size := len(values), a.Float.size()
	weights, codes := make([]byte, n*size), make([]byte, n*a.Bits/8)
	scales, biases := make([]byte, n/a.Group*size), make([]byte, n/a.Group*size)
	for i, value := range values {
		a.Float.Store(weights[i*size:], value)
	}
	a.Quantize(weights, codes, scales, biases)
	decode := func(data []byte) []float32 {
		decoded := make([]float32, len(data)/size)
		a.Float.Decode(decoded, data)
		return decoded
	}
	r := roundTrip{decode(weights), decode(scales), decode(biases), nil, slices.Concat(codes, scales, biases)}
	for i := range n {
		r.codes = append(r.codes, int(codes[i*a.Bits/8]>>(i*a.Bits%8))&(1<<a.Bits-1))
	}
	return r
}

// miss is the error of weight i if it had this code.
func (r roundTrip) miss(i, code int) float64 {
	g := i / (len(r.weights) / len(r.scales))
	return math.Abs(float64(r.scales[g])*float64(code) + float64(r.biases[g]) - float64(r.weights[i]))
}

func eachAffine(visit func(Affine)) {
	for _, float := range []Float{BF16, F16, F32} {
		for _, bits := range []int{4, 8} {
			visit(Affine{float, bits, 32})
			visit(Affine{float, bits, 64})
		}
	}
}

func TestCodesAreNearestUnderTheStoredScaleAndBias(t *testing.T) {
	eachAffine(func(a Affine) {
		r := a.roundTrip(bell(4096))
		for i, code := range r.codes {
			if best := min(r.miss(i, max(code-1, 0)), r.miss(i, min(code+1, 1<<a.Bits-1))); r.miss(i, code) > best+1e-12 {
				t.Fatalf("%v: weight %d has a nearer code than %d", a, i, code)
			}
		}
	})
}

func TestFourBitsBeatMinMax(t *testing.T) {
	r := Affine{BF16, 4, 64}.roundTrip(bell(1 << 16))
	var ours, minMax float64
	for i, weight := range r.weights {
		group := r.weights[i/64*64:][:64]
		low := float64(slices.Min(group))
		step := (float64(slices.Max(group)) - low) / 15
		minMax += math.Pow(math.Remainder(float64(weight)-low, step), 2)
		ours += math.Pow(r.miss(i, r.codes[i]), 2)
	}
	if ours > 0.86*minMax {
		t.Errorf("the squared error is %.3f of min-max's", ours/minMax)
	}
}

func TestAwkwardGroups(t *testing.T) {
	for name, weight := range map[string]func(i int) float64{
		"zeros":      func(int) float64 { return 0 },
		"constant":   func(int) float64 { return -0.37 },
		"outlier":    func(i int) float64 { return float64(i/63) * 900 },
		"far from 0": func(i int) float64 { return 1000 + float64(i) },
		"subnormal":  func(i int) float64 { return float64(i) * 1e-41 },
		"extremes":   func(i int) float64 { return float64(i%3-1) * math.MaxFloat32 },
	} {
		values := make([]float64, 64)
		for i := range values {
			values[i] = weight(i)
		}
		eachAffine(func(a Affine) {
			r := a.roundTrip(values)
			limit := (float64(slices.Max(r.weights))-float64(slices.Min(r.weights)))/10 + 1e-39
			for i, code := range r.codes {
				if miss := r.miss(i, code); math.IsNaN(miss) || miss > limit {
					t.Fatalf("%s, %v: weight %d is off by %g", name, a, i, miss)
				}
			}
		})
	}
}

// The sum is this package's own output: it says nothing of quality, only that every platform gives the same bytes.
// When it changes on purpose, so must storage's conversionVersion.
func TestOutputIsTheSameOnEveryPlatform(t *testing.T) {
	hash, values := crc32.NewIEEE(), bell(1<<16)
	eachAffine(func(a Affine) { hash.Write(a.roundTrip(values).stored) })
	if got := hash.Sum32(); got != 0xc6fce050 {
		t.Errorf("the output's sum is %#x", got)
	}
}

func TestFiniteAgreesWithDecoding(t *testing.T) {
	for _, float := range []Float{BF16, F16, F32} {
		for bits := range 1 << 16 {
			data := make([]byte, 5*float.size())
			element := data[bits%5*float.size():][:float.size()]
			element[len(element)-2], element[len(element)-1] = byte(bits), byte(bits>>8)
			var value [1]float32
			float.Decode(value[:], element)
			if want := math.Abs(float64(value[0])) <= math.MaxFloat32; float.Finite(data) != want {
				t.Fatalf("%s %#04x, which is %v: finite should be %v", float, bits, value[0], want)
			}
		}
	}
}
