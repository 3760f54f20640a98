package experts

import (
	"slices"
	"testing"
)

func TestATableNamesOnlySlotsThatHoldAnExpert(t *testing.T) {
	r := newRig(t, Decay, 6, 4)
	if table := r.layer.Table(nil); table != nil {
		t.Fatalf("empty slots gave %v", table)
	}
	if err := r.serve(t.Context(), 2, 5); err != nil {
		t.Fatal(err)
	}
	for expert, slot := range r.layer.Table(nil) {
		held, chosen := r.slots[slot][0], []int32{int32(expert)}
		if held == 0xff || r.layer.Hit(chosen) != (int(held) == expert) {
			t.Errorf("expert %d is taken from slot %d, which holds %d", expert, slot, held)
		}
	}
	if r.layer.Hit([]int32{2, 6}) || r.layer.Hit([]int32{-1}) {
		t.Error("an expert that does not exist is a hit")
	}
}

func TestAHitProtectsAnExpertAsServingItDoes(t *testing.T) {
	r := newRig(t, Decay, 4, 2)
	for _, expert := range []ID{0, 1} {
		if err := r.serve(t.Context(), expert); err != nil {
			t.Fatal(err)
		}
	}
	r.layer.Hit([]int32{0})
	if err := r.serve(t.Context(), 2); err != nil || !r.layer.Holds(0) {
		t.Errorf("the slots hold %v: %v", r.slots, err)
	}
}

func TestTheReachGrowsAsMissesGetRare(t *testing.T) {
	var reaches []int
	for _, every := range []int{2, 4, 10, 40, 1000} {
		var reach Reach
		for layer := range 2000 - every/2 {
			reach.Observe(layer%every != 0)
		}
		reaches = append(reaches, reach.Layers(24))
	}
	if reaches[0] != 0 || reaches[2] < 2 || reaches[4] != 24 || !slices.IsSorted(reaches) {
		t.Errorf("the reaches are %v", reaches)
	}
}
