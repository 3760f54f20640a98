package layers

import (
	"sluice/engine/tensor"
	"sluice/storage"
)

// Output names one of the linear layers that share an input, and gives its width.
type Output struct {
	Name  string
	Width int
}

// Linear is one or more linear layers over the same input.
type Linear struct {
	weight *Weight
	biases []*Weight // one an output, or none
	width  int       // of all the tensors that Forward makes
}

// Linear declares linear layers with this many inputs.
func (m Module) Linear(inputs int, biased bool, outputs ...Output) Linear {
	var l Linear
	var specs []storage.DenseSpec
	for _, out := range outputs {
		specs = append(specs, storage.DenseSpec{Name: m.name(out.Name + ".weight"), Rows: out.Width, Cols: inputs})
		l.width += out.Width
		if biased {
			l.biases = append(l.biases, m.vector(out.Name+".bias", out.Width))
			l.width += out.Width
		}
	}
	l.weight = m.declare(specs...)
	return l
}

// Forward maps [tokens, inputs] to one [tokens, width] for each output.
func (l Linear) Forward(ops tensor.Ops, x tensor.Tensor) []tensor.Tensor {
	outs := ops.Project(x, l.weight.loaded)
	for i, bias := range l.biases {
		outs[i] = ops.AddBias(outs[i], bias.loaded)
	}
	return outs
}

// Norm is an RMS norm with a learned gain. The zero value passes its input through.
type Norm struct {
	gain    *Weight
	epsilon float32
}

// Norm declares a norm over each run of size columns.
func (m Module) Norm(child string, size int, epsilon float32) Norm {
	return Norm{gain: m.vector(child+".weight", size), epsilon: epsilon}
}

// Forward keeps x's shape.
func (n Norm) Forward(ops tensor.Ops, x tensor.Tensor) tensor.Tensor {
	if n.gain == nil {
		return x
	}
	return ops.RMSNorm(x, n.gain.loaded, n.epsilon)
}
