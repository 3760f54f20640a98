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

// Linear is up to three linear layers over the same input.
type Linear struct {
	weight *Weight
	biases []*Weight // one an output, or none
}

// Linear declares linear layers with this many inputs.
func (m Module) Linear(inputs int, biased bool, outputs ...Output) Linear {
	var l Linear
	var specs []storage.DenseSpec
	for _, out := range outputs {
		specs = append(specs, m.matrix(out.Name, out.Width, inputs))
		if biased {
			l.biases = append(l.biases, m.Vector(out.Name+".bias", out.Width))
		}
	}
	l.weight = m.declare(specs...)
	return l
}

// Forward maps [tokens, inputs] to one [tokens, width] for each output.
func (l Linear) Forward(ops tensor.Maths, x tensor.Tensor) []tensor.Tensor {
	outs := ops.Project(x, l.weight.loaded)
	for i, bias := range l.biases {
		outs[i] = ops.AddBias(outs[i], bias.loaded)
	}
	return outs
}

// Norm is an RMS norm. The zero value passes its input through.
type Norm struct {
	gain    *Weight // optional
	run     int     // columns that are normalised together; 0 for as many as the gain has
	epsilon float32
}

// Norm declares a norm over each run of size columns, all with the same gains.
func (m Module) Norm(child string, size int, epsilon float32) Norm {
	return Norm{gain: m.gain(child, size), epsilon: epsilon}
}

// NormBy returns a norm like [Module.Norm]'s, with any vector for its gain.
func NormBy(gain *Weight, epsilon float32) Norm { return Norm{gain: gain, epsilon: epsilon} }

// BareNorm returns a norm over each run of size columns, with no gain.
func BareNorm(size int, epsilon float32) Norm { return Norm{run: size, epsilon: epsilon} }

// streamNorm declares a norm of each stream apart, with gains of its own.
func (m Module) streamNorm(child string, s Streams) Norm {
	return Norm{gain: m.gain(child, s.width()), run: s.Hidden, epsilon: s.Epsilon}
}

// Forward keeps x's shape.
func (n Norm) Forward(ops tensor.Maths, x tensor.Tensor) tensor.Tensor {
	switch {
	case n.run > 0 && n.gain != nil:
		return ops.ScaleBy(ops.Normalize(x, n.run, n.epsilon), n.gain.loaded)
	case n.run > 0:
		return ops.Normalize(x, n.run, n.epsilon)
	case n.gain != nil:
		return ops.RMSNorm(x, n.gain.loaded, n.epsilon)
	}
	return x
}

// scale takes 0 for 1, so that a layer's factor is optional.
func scale(ops tensor.Maths, x tensor.Tensor, factor float32) tensor.Tensor {
	if factor == 0 || factor == 1 {
		return x
	}
	return ops.Scale(x, factor)
}

var sigmoidGate = tensor.Gating{Function: tensor.Sigmoid}
