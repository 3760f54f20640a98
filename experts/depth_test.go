package experts

import "testing"

func TestTheDepthIsHowManyReadsAreInFlight(t *testing.T) {
	chosen := make([]ID, 2*MaxReads)
	for i := range chosen {
		chosen[i] = ID(i)
	}
	r := newRig(t, Decay, len(chosen), len(chosen))
	for depth := 1; depth <= MaxReads; depth++ {
		if err := r.layer.cache.SetDepth(depth); err != nil {
			t.Fatal(err)
		}
		most := 0
		r.onRun = func() { most = max(most, r.open) }
		r.layer.Empty()
		if err := r.serve(t.Context(), chosen...); err != nil {
			t.Fatal(err)
		}
		if r.openMeanwhile != depth || most > depth || len(r.reads) != len(chosen) {
			t.Errorf("at a depth of %d, %d reads began at once, %d were seen later, and there were %d", depth, r.openMeanwhile, most, len(r.reads))
		}
	}
	if r.layer.cache.SetDepth(0) == nil || r.layer.cache.SetDepth(MaxReads+1) == nil {
		t.Error("a depth that the budget does not allow for was taken")
	}
}
