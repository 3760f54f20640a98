package selfcheck

import (
	"slices"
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

func (f faulty) Embed(table tensor.Weight, tokens []int32) tensor.Tensor {
	if f.fault == "embedding" {
		tokens = make([]int32, len(tokens))
	}
	return f.Backend.Embed(table, tokens)
}

func (f faulty) NewKV(a tensor.Attention) tensor.State {
	rotary := *a.Rotary
	switch a.Rotary = &rotary; f.fault {
	case "pairing":
		rotary.Adjacent = false
	case "unrotated part":
		rotary.Frequencies = slices.Concat(rotary.Frequencies, make([]float32, a.HeadDim/2-len(rotary.Frequencies)))
	}
	return f.Backend.NewKV(a)
}

func (f faulty) RMSNorm(x tensor.Tensor, gain tensor.Weight, epsilon float32) tensor.Tensor {
	if rows, _ := x.Shape(); f.fault == "run of a norm" && rows == 1 {
		x = f.Normalize(x, 128, epsilon)
	}
	return f.Backend.RMSNorm(x, gain, epsilon)
}

func (f faulty) Route(logits tensor.Tensor, router tensor.Router) tensor.Routing {
	switch f.fault {
	case "router bias":
		router.Bias = nil
	case "router scales":
		router.Scales = nil
	case "softmax total":
		router.Renormalize = true
	}
	return f.Backend.Route(logits, router)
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
		"keys": "attention", "embedding": "logits at step", "scales": "from the CPU's", "reuse": "with 8 slots", "delta state": "delta rule", "decay": "delta rule",
		"convolution state": "convolution", "GELU": "GELU", "clamp": "clamped",
		"router bias": "sigmoid router", "router scales": "sigmoid router", "softmax total": "its softmax router",
		"pairing": "adjacent rotation", "unrotated part": "partial rotation", "run of a norm": "whole-row norms",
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
