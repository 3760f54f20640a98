package mlx

// #include "calls.h"
import "C"

// Arithmetic works element by element and broadcasts, unless it names an axis.

// Add returns a + b.
func (g *Graph) Add(a, b Array) Array { return g.result(C.mlx_add(g.out, a.c, b.c, g.stream)) }

// Subtract returns a - b.
func (g *Graph) Subtract(a, b Array) Array {
	return g.result(C.mlx_subtract(g.out, a.c, b.c, g.stream))
}

// Multiply returns a * b.
func (g *Graph) Multiply(a, b Array) Array {
	return g.result(C.mlx_multiply(g.out, a.c, b.c, g.stream))
}

// Divide returns a / b.
func (g *Graph) Divide(a, b Array) Array { return g.result(C.mlx_divide(g.out, a.c, b.c, g.stream)) }

// Quotient returns a / b, rounded down.
func (g *Graph) Quotient(a, b Array) Array {
	return g.result(C.mlx_floor_divide(g.out, a.c, b.c, g.stream))
}

// Max returns the greater of a and b.
func (g *Graph) Max(a, b Array) Array { return g.result(C.mlx_maximum(g.out, a.c, b.c, g.stream)) }

// Min returns the lesser of a and b.
func (g *Graph) Min(a, b Array) Array { return g.result(C.mlx_minimum(g.out, a.c, b.c, g.stream)) }

// LogAddExp returns log(exp(a) + exp(b)).
func (g *Graph) LogAddExp(a, b Array) Array {
	return g.result(C.mlx_logaddexp(g.out, a.c, b.c, g.stream))
}

// Less returns a < b.
func (g *Graph) Less(a, b Array) Array { return g.result(C.mlx_less(g.out, a.c, b.c, g.stream)) }

// And returns a && b.
func (g *Graph) And(a, b Array) Array { return g.result(C.mlx_logical_and(g.out, a.c, b.c, g.stream)) }

// Negate returns -a.
func (g *Graph) Negate(a Array) Array { return g.result(C.mlx_negative(g.out, a.c, g.stream)) }

// Abs returns |a|.
func (g *Graph) Abs(a Array) Array { return g.result(C.mlx_abs(g.out, a.c, g.stream)) }

// Sign returns -1, 0 or 1.
func (g *Graph) Sign(a Array) Array { return g.result(C.mlx_sign(g.out, a.c, g.stream)) }

// Sqrt returns the square root.
func (g *Graph) Sqrt(a Array) Array { return g.result(C.mlx_sqrt(g.out, a.c, g.stream)) }

// Exp returns e to the power of a.
func (g *Graph) Exp(a Array) Array { return g.result(C.mlx_exp(g.out, a.c, g.stream)) }

// Sigmoid returns 1 / (1 + exp(-a)).
func (g *Graph) Sigmoid(a Array) Array { return g.result(C.mlx_sigmoid(g.out, a.c, g.stream)) }

// Tanh returns the hyperbolic tangent.
func (g *Graph) Tanh(a Array) Array { return g.result(C.mlx_tanh(g.out, a.c, g.stream)) }

// Where returns a where the condition holds, and b elsewhere.
func (g *Graph) Where(condition, a, b Array) Array {
	return g.result(C.mlx_where(g.out, condition.c, a.c, b.c, g.stream))
}

// Argsort returns the indices that sort the last axis in ascending order. Equal values keep their order.
func (g *Graph) Argsort(a Array) Array { return g.result(C.mlx_argsort_axis(g.out, a.c, -1, g.stream)) }

// Argmax returns the index of the first highest value along the last axis, and removes it.
func (g *Graph) Argmax(a Array) Array {
	return g.result(C.mlx_argmax_axis(g.out, a.c, -1, false, g.stream))
}

// Softmax normalises the last axis, computing in float32.
func (g *Graph) Softmax(a Array) Array {
	return g.result(C.mlx_softmax_axis(g.out, a.c, -1, true, g.stream))
}

// Sum adds along an axis, and removes it.
func (g *Graph) Sum(a Array, axis int) Array {
	return g.result(C.mlx_sum_axis(g.out, a.c, C.int(axis), false, g.stream))
}

// Total adds along the last axis, and leaves it with a size of 1.
func (g *Graph) Total(a Array) Array {
	return g.result(C.mlx_sum_axis(g.out, a.c, -1, true, g.stream))
}

// RMSNorm normalises the last axis and multiplies by the vector gain, unless that is the zero Array.
func (g *Graph) RMSNorm(x, gain Array, epsilon float32) Array {
	return g.result(C.mlx_fast_rms_norm(g.out, x.c, gain.c, C.float(epsilon), g.stream))
}

// Rotation turns pair i of the first 2*Pairs dimensions by position/Periods[i] radians.
type Rotation struct {
	Periods  Array
	Pairs    int
	Adjacent bool // pair i is dimensions 2i and 2i+1, and not i and i+Pairs
}

// Rotate turns x [1, heads, tokens, dims], whose token t is at position (first+t)*stride.
func (g *Graph) Rotate(x Array, r Rotation, first, stride int) Array {
	var noBase C.mlx_optional_float
	return g.result(C.mlx_fast_rope(g.out, x.c, C.int(2*r.Pairs), C.bool(r.Adjacent), noBase, C.float(stride), C.int(first),
		r.Periods.c, g.stream))
}

// Sight says what a query's softmax covers. The zero value is every key.
type Sight struct {
	Causal bool  // no later key, with the last query at the last key
	Mask   Array // or else the keys for which [queries, keys] is true
	Sinks  Array // and a score for each head, which has no value
}

// Attention returns softmax(scale * q kᵀ) v, all [1, heads, tokens, dims].
func (g *Graph) Attention(q, k, v Array, scale float32, s Sight) Array {
	return g.result(C.sluice_mlx_attention(g.out, q.c, k.c, v.c, C.float(scale), C.bool(s.Causal), s.Mask.c, s.Sinks.c, g.stream))
}
