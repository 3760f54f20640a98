package stats

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"
)

type expected struct{ Value, Low, High *float64 }

type pair struct {
	A, B                      []float64
	Median, Difference, Ratio expected
}

// reference is what testdata/reference.py wrote.
type reference struct {
	Pairs, Paired []pair
	Pools         []struct {
		Runs          [][]float64
		P50, P95, P99 expected
	}
	OwnGenerator pair `json:"own_generator"`
}

func scipy(t *testing.T) (r reference) {
	encoded, err := os.ReadFile("testdata/scipy.json")
	if err == nil {
		err = json.Unmarshal(encoded, &r)
	}
	if err != nil || len(r.Pairs) == 0 || len(r.Paired) == 0 || len(r.Pools) == 0 {
		t.Fatalf("no reference values: %v", err)
	}
	return r
}

// agree lets the interval's ends differ by a share of its width.
func agree(t *testing.T, got Estimate, want expected, share float64) {
	t.Helper()
	near := func(got float64, want *float64, slack float64) bool {
		if want == nil {
			return math.IsNaN(got)
		}
		return math.Abs(got-*want) <= 1e-12+slack
	}
	slack := share * (got.High - got.Low)
	if !near(got.Value, want.Value, 0) || !near(got.Low, want.Low, slack) || !near(got.High, want.High, slack) {
		wanted, _ := json.Marshal(want)
		t.Errorf("got %v, and SciPy %s", got, wanted)
	}
}

func (p pair) check(t *testing.T, share float64) {
	a, b := slices.Clone(p.A), slices.Clone(p.B)
	difference, ratio := Contrast(a, b)
	agree(t, Median(a), p.Median, share)
	agree(t, difference, p.Difference, share)
	agree(t, ratio, p.Ratio, share)
	if !slices.Equal(a, p.A) || !slices.Equal(b, p.B) {
		t.Error("the samples were reordered")
	}
}

func TestMediansEqualSciPysOnTheSameDraws(t *testing.T) {
	for _, p := range scipy(t).Pairs {
		p.check(t, 0)
	}
}

func TestPairedContrastsEqualSciPys(t *testing.T) {
	for _, p := range scipy(t).Paired {
		difference, ratio := Paired(p.A, p.B)
		agree(t, difference, p.Difference, 0)
		agree(t, ratio, p.Ratio, 0)
	}
}

// SciPy's own ends move by 6% of this median's interval from seed to seed.
func TestIntervalsAreNearSciPysOnItsOwnDraws(t *testing.T) { scipy(t).OwnGenerator.check(t, 0.1) }

func TestPooledPercentilesEqualSciPys(t *testing.T) {
	for _, p := range scipy(t).Pools {
		agree(t, Pooled(p.Runs, 0.50), p.P50, 0)
		agree(t, Pooled(p.Runs, 0.95), p.P95, 0)
		agree(t, Pooled(p.Runs, 0.99), p.P99, 0)
	}
}
