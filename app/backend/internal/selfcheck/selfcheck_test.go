package selfcheck

import (
	"strings"
	"testing"

	"sluice/engine/cpu"
	"sluice/engine/tensor"
	"sluice/metal"
)

func TestMLXPasses(t *testing.T) {
	if err := Run(t.Context(), metal.Opener(metal.Options{}), cpu.Opener(1)); err != nil {
		t.Error(err)
	}
}

// faulty is the CPU backend with one thing wrong.
type faulty struct {
	tensor.Backend
	fault string
}

func (f faulty) Attend(q, k, v tensor.Tensor, kv tensor.State, extras tensor.AttendExtras) tensor.Tensor {
	if f.fault == "keys" {
		k = v
	}
	return f.Backend.Attend(q, k, v, kv, extras)
}

func (f faulty) Recur(step tensor.DeltaStep, state tensor.State) tensor.Tensor {
	if f.fault == "delta state" {
		state.Trim(0)
	}
	if f.fault == "decay" {
		step.Time = step.Strength
	}
	return f.Backend.Recur(step, state)
}

func (f faulty) Convolve(x tensor.Tensor, kernel tensor.Weight, state tensor.State) tensor.Tensor {
	if f.fault == "convolution state" {
		state.Trim(0)
	}
	return f.Backend.Convolve(x, kernel, state)
}

func (f faulty) Gate(gate, up tensor.Tensor, gating tensor.Gating) tensor.Tensor {
	if f.fault == "GELU" && gating.Function == tensor.GELU {
		gating.Function = tensor.SiLU
	}
	return f.Backend.Gate(gate, up, gating)
}

func (f faulty) NewPool(expert tensor.Expert, gating tensor.Gating, count int) tensor.Pool {
	if f.fault == "clamp" {
		gating.Limit *= 100
	}
	return faultyPool{f.Backend.NewPool(expert, gating, count), f.fault, map[int]int{}}
}

type faultyPool struct {
	tensor.Pool
	fault    string
	installs map[int]int
}

func (p faultyPool) Install(slot int) {
	if p.installs[slot]++; p.fault == "scales" || p.fault == "reuse" && p.installs[slot] > 1 {
		clear(p.Parts(slot)[1])
	}
}

func TestAWrongBackendFails(t *testing.T) {
	for fault, symptom := range map[string]string{
		"keys": "logits at step", "scales": "from the CPU's", "reuse": "with 8 slots", "delta state": "delta rule", "decay": "delta rule",
		"convolution state": "convolution", "GELU": "GELU", "clamp": "clamped",
	} {
		err := Run(t.Context(), func(format tensor.Format) (tensor.Backend, error) {
			backend, err := cpu.Opener(1)(format)
			return faulty{backend, fault}, err
		}, cpu.Opener(1))
		if err == nil || !strings.Contains(err.Error(), symptom) {
			t.Errorf("wrong %s gave %v", fault, err)
		}
	}
}
