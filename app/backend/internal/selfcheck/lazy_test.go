package selfcheck

import (
	"slices"
	"strings"
	"testing"

	"sluice/engine/cpu"
	"sluice/engine/tensor"
	"sluice/metal"
)

// faultyLazy is MLX with something wrong in a path that does not wait.
type faultyLazy struct {
	tensor.Backend
	tensor.Lazy
	faults    []string
	runsAhead bool
}

func openFaultyLazy(faults ...string) tensor.Opener {
	return func(format tensor.Format) (tensor.Backend, error) {
		backend, err := metal.Opener(metal.Options{})(format)
		if err != nil {
			return nil, err
		}
		return &faultyLazy{Backend: backend, Lazy: backend.(tensor.Lazy), faults: faults}, nil
	}
}

func (f *faultyLazy) has(fault string) bool { return slices.Contains(f.faults, fault) }

func (f *faultyLazy) Pick(logits tensor.Tensor) tensor.Picked {
	if f.has("Pick") {
		logits = f.Scale(logits, -1)
	}
	return f.Lazy.Pick(logits)
}

func (f *faultyLazy) RunAt(pool tensor.Pool, x tensor.Tensor, routing tensor.Routing, slots []uint32) tensor.Tensor {
	if f.runsAhead = true; f.has("RunAt") {
		slots = slices.Clone(slots)
		slices.Reverse(slots)
	}
	return f.Lazy.RunAt(pool, x, routing, slots)
}

// Mark may be a token late, which shows only if a step is undone.
func (f *faultyLazy) Mark(state tensor.State) tensor.Snapshot {
	if f.has("Mark") || f.has("Mark while running ahead") && f.runsAhead {
		return tensor.Position(state.Len() + 1)
	}
	return f.Lazy.Mark(state)
}

func TestAWrongLazyPathFailsUntilItIsHidden(t *testing.T) {
	for fault, symptom := range map[string]string{
		"Pick": "its pipelined reply is", "Mark": "after a pipelined reply", "RunAt": "running ahead", "Mark while running ahead": "running ahead",
	} {
		if err := Run(t.Context(), openFaultyLazy(fault), cpu.Opener(1)); err == nil || !strings.Contains(err.Error(), symptom) {
			t.Errorf("wrong %s gave %v", fault, err)
		}
	}
	if err := Run(t.Context(), WithoutLazy(openFaultyLazy("Pick", "RunAt", "Mark")), cpu.Opener(1)); err != nil {
		t.Errorf("the hidden faults gave %v", err)
	}
}
