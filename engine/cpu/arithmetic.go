package cpu

// #include "api.h"
import "C"

import "sluice/engine/tensor"

func (b *backend) AddBias(x tensor.Tensor, bias tensor.Weight) tensor.Tensor {
	in, out := x.(*activation), b.newActivation(x.Shape())
	C.sluice_add_vector(b.machine(0), floats(in.values), floats(vector(bias)), floats(out.values), C.int(in.rows), C.int(in.cols))
	return out
}

func (b *backend) ScaleBy(x tensor.Tensor, factors tensor.Weight) tensor.Tensor {
	values := vector(factors)
	if len(values) == 1 {
		return b.Scale(x, values[0])
	}
	in, out := x.(*activation), b.newActivation(x.Shape())
	C.sluice_scale_columns(b.machine(0), floats(in.values), floats(values), floats(out.values), C.int(in.rows), C.int(in.cols))
	return out
}

func (b *backend) RMSNorm(x tensor.Tensor, gain tensor.Weight, epsilon float32) tensor.Tensor {
	return b.normalize(x.(*activation), vector(gain), len(vector(gain)), epsilon)
}

func (b *backend) Normalize(x tensor.Tensor, run int, epsilon float32) tensor.Tensor {
	return b.normalize(x.(*activation), nil, run, epsilon)
}

func (b *backend) normalize(in *activation, gain []float32, run int, epsilon float32) *activation {
	out := b.newActivation(in.rows, in.cols)
	C.sluice_rms_norm(b.machine(0), floats(in.values), floats(gain), C.float(epsilon), floats(out.values),
		C.int(len(in.values)/run), C.int(run))
	return out
}

func (b *backend) Scale(x tensor.Tensor, factor float32) tensor.Tensor {
	return b.addScaled(nil, x.(*activation), factor)
}

func (b *backend) AddScaled(x, y tensor.Tensor, factor float32) tensor.Tensor {
	return b.addScaled(x.(*activation).values, y.(*activation), factor)
}

func (b *backend) addScaled(x []float32, y *activation, factor float32) *activation {
	out := b.newActivation(y.rows, y.cols)
	C.sluice_add_scaled(b.machine(0), floats(x), floats(y.values), C.float(factor), floats(out.values),
		C.size_t(len(out.values)))
	return out
}

func (b *backend) Multiply(x, y tensor.Tensor) tensor.Tensor {
	in, factors, out := x.(*activation), y.(*activation), b.newActivation(x.Shape())
	C.sluice_scale_rows(b.machine(0), floats(in.values), floats(factors.values), floats(out.values),
		C.size_t(len(factors.values)), C.int(in.cols/factors.cols))
	return out
}

func (b *backend) Apply(x tensor.Tensor, f tensor.Function) tensor.Tensor {
	return b.gate(x.(*activation), nil, tensor.Gating{Function: f})
}

func (b *backend) Gate(gate, up tensor.Tensor, gating tensor.Gating) tensor.Tensor {
	return b.gate(gate.(*activation), up.(*activation).values, gating)
}

func (b *backend) gate(gate *activation, up []float32, gating tensor.Gating) *activation {
	out := b.newActivation(gate.Shape())
	b.gateInto(out.values, gate.values, up, gating)
	return out
}

var functions = [...]C.int{
	tensor.SiLU: C.SLUICE_SILU, tensor.Sigmoid: C.SLUICE_SIGMOID, tensor.GELU: C.SLUICE_GELU, tensor.Tanh: C.SLUICE_TANH,
	tensor.SignedRoot: C.SLUICE_SIGNED_ROOT,
}

// gateInto takes a nil up for ones.
func (b *backend) gateInto(out, gate, up []float32, gating tensor.Gating) {
	described := C.sluice_gating{function: functions[gating.Function], limit: C.float(gating.Limit), slope: C.float(gating.Slope)}
	C.sluice_gate(b.machine(0), described, floats(gate), floats(up), floats(out), C.size_t(len(out)))
}
