package tensor

// Tensor is an activation of shape [rows, cols], with one row a token. It never changes.
type Tensor interface {
	Shape() (rows, cols int)
}

// Ops is [Maths], with the lifetimes of its results.
type Ops interface {
	// Scope runs body and frees the tensors and routings that were made in it. Scopes nest.
	Scope(body func())
	// Keep returns a tensor equal to x that lives until Free. A lazy backend may start computing it.
	Keep(x Tensor) Tensor
	// Free releases a tensor from Keep.
	Free(kept Tensor)
	// Settle waits until the tensors, and the states written on the way to them, are computed.
	Settle(xs ...Tensor) error
	// Read waits for x and copies its rows*cols values into values.
	Read(x Tensor, values []float32) error
	// Note puts aside the experts of a routing of one row, inside its scope and without waiting for them.
	Note(Routing)
	// Noted waits for the routings that were noted since its last call, outside any scope, and returns their experts in
	// order, each routing's best first. They are valid until the next Note. Where the logits were not numbers, so may be
	// any value. When it returns, no earlier work reads any slot.
	Noted() ([]int32, error)

	Maths
}

// Maths is what model code computes with. A vector is a weight of one row.
type Maths interface {
	// Embed looks up one row of the table for each token: [len(tokens), table cols].
	Embed(table Weight, tokens []int32) Tensor
	// Upload copies values into a tensor of this many rows.
	Upload(values []float32, rows int) Tensor
	// Project multiplies x by the transpose of each matrix of w: one [rows, matrix rows] for each.
	Project(x Tensor, w Weight) []Tensor
	// ProjectHeads multiplies each head of x [rows, heads*in] by the transpose of its own rows of w [heads*out, in]:
	// [rows, heads*out].
	ProjectHeads(x Tensor, w Weight, heads int) Tensor

	// AddBias adds a vector to each row.
	AddBias(x Tensor, bias Weight) Tensor
	// ScaleBy multiplies each row by a vector, which is as wide as x or has one value.
	ScaleBy(x Tensor, factors Weight) Tensor
	// RMSNorm normalises each run of columns as long as the gain vector, so a head-sized gain normalises each head.
	RMSNorm(x Tensor, gain Weight, epsilon float32) Tensor
	// Normalize is RMSNorm with no gain, over each run of this many columns.
	Normalize(x Tensor, run int, epsilon float32) Tensor

	// Scale returns factor*x.
	Scale(x Tensor, factor float32) Tensor
	// AddScaled returns x + factor*y.
	AddScaled(x, y Tensor, factor float32) Tensor
	// Multiply cuts each row of x into as many runs as y has columns, and multiplies each run by its column of y.
	Multiply(x, y Tensor) Tensor
	// Apply returns f(x).
	Apply(x Tensor, f Function) Tensor
	// Gate returns up, gated by a tensor of the same shape.
	Gate(gate, up Tensor, gating Gating) Tensor

	// LastRow returns the last row of x: [1, cols].
	LastRow(x Tensor) Tensor
	// Columns cuts each row into equal runs, and takes count columns from first on out of each: [rows, runs*count].
	Columns(x Tensor, runs, first, count int) Tensor
	// Join cuts each row of each tensor into equal runs, and puts the first runs side by side, then the second, and so on.
	Join(runs int, xs ...Tensor) Tensor
	// AddRuns cuts each row into equal runs, and adds them to each other: [rows, cols/runs].
	AddRuns(x Tensor, runs int) Tensor
	// SumEachRun cuts each row into equal runs, and adds up the columns of each: [rows, runs].
	SumEachRun(x Tensor, runs int) Tensor

	// Attend rotates q [rows, heads*dim] and k [rows, kv heads*dim] to the positions that follow the state's tokens,
	// appends k and v to the state, which has room reserved, and attends causally: [rows, heads*value dim].
	// v is nil for latent attention.
	Attend(q, k, v Tensor, kv State, extras AttendExtras) Tensor
	// Convolve returns the SiLU of a causal convolution of each column of x, over the state's tokens and x's, and advances
	// the state. The kernel is a vector [channels][taps], whose last tap multiplies the newest token.
	Convolve(x Tensor, kernel Weight, state State) Tensor
	// Recur advances a gated delta rule over some tokens, and returns what each reads: [rows, value heads*value dim].
	Recur(step DeltaStep, state State) Tensor

	// Route chooses experts for each row of logits [rows, experts].
	Route(logits Tensor, router Router) Routing
}

// Function is a function of one number.
type Function uint8

// The functions.
const (
	SiLU       Function = iota // x * sigmoid(x)
	Sigmoid                    // 1 / (1 + exp(-x))
	GELU                       // by the tanh approximation
	Tanh                       // the hyperbolic tangent
	SignedRoot                 // sign(x) * sqrt(max(|x|, 1e-6))
)

// Gating combines the two halves of a gated layer as Function(gate) * up. The zero value is SwiGLU.
//
// With a Limit it is gpt-oss's clamped SwiGLU instead: g*sigmoid(Slope*g) * (u+1), where g is gate capped at Limit and u
// is up kept within ±Limit.
type Gating struct {
	Function     Function
	Limit, Slope float32
}

// Router gives each expert a score, chooses the TopK highest, and weights them by their scores. It computes in float32,
// and takes its vectors at the precision of the pack.
type Router struct {
	TopK        int
	Sigmoid     bool   // a score is the sigmoid of a logit, and not a softmax over all the experts
	Bias        Weight // a vector that is added to the scores for choosing alone; optional
	Renormalize bool   // the chosen weights are scaled to sum to 1
	Scales      Weight // a vector that multiplies each expert's weight last of all; optional
}

// Routing is a backend's record of the experts and weights chosen for each row.
type Routing any
