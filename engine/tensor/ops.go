package tensor

// Tensor is an activation of shape [rows, cols], with one row a token. It never changes.
type Tensor interface {
	Shape() (rows, cols int)
}

// Ops is what model code computes with.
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

	// Embed looks up one row of the table for each token: [len(tokens), table cols].
	Embed(table Weight, tokens []int32) Tensor
	// Project multiplies x by the transpose of each matrix of w: one [rows, matrix rows] for each.
	Project(x Tensor, w Weight) []Tensor
	// AddBias adds a vector to each row.
	AddBias(x Tensor, bias Weight) Tensor
	// RMSNorm normalises each run of columns as long as the gain vector, so a head-sized gain normalises each head.
	RMSNorm(x Tensor, gain Weight, epsilon float32) Tensor
	// Scale returns factor*x.
	Scale(x Tensor, factor float32) Tensor
	// AddScaled returns x + factor*y.
	AddScaled(x, y Tensor, factor float32) Tensor
	// SwiGLU returns silu(gate) * up.
	SwiGLU(gate, up Tensor) Tensor
	// LastRow returns the last row of x: [1, cols].
	LastRow(x Tensor) Tensor

	// Attend rotates q [rows, heads*dim] and k [rows, kv heads*dim] to the positions that follow the state's tokens,
	// appends k and v to the state, which has room reserved, and attends causally: [rows, heads*dim].
	Attend(q, k, v Tensor, kv State) Tensor

	// Route chooses experts for each row of logits [rows, experts].
	Route(logits Tensor, router Router) Routing
}

// Attention describes grouped-query attention with rotary positions.
type Attention struct {
	Heads, KVHeads, HeadDim int
	Scale                   float32 // multiplies the scores before the softmax
	Rotary                  *Rotary // layers that rotate alike share one
}

// Rotary rotates dimension i of each head with dimension i+len(Frequencies), by position*Frequencies[i] radians.
type Rotary struct {
	Frequencies []float32 // [head dim / 2]
	Amplitude   float32   // multiplies the rotated values; 1 except under YaRN
}

// Router takes a softmax over all experts, in float32, and chooses the TopK most probable.
type Router struct {
	TopK        int
	Renormalize bool // the chosen weights are scaled to sum to 1
}

// Routing is a backend's record of the experts and weights chosen for each row.
type Routing any

// State is what one layer remembers of the tokens so far. Every kind of state can return to a snapshot; only some can
// be trimmed, which a sliding window that has wrapped or a recurrent state cannot.
type State interface {
	// Len returns the number of tokens seen.
	Len() int
	// Reserve sets the room to at least this many tokens, no fewer than Len, and gives back room beyond that.
	Reserve(tokens int) error
	// Snapshot records the present state.
	Snapshot() Snapshot
	// Restore returns to a snapshot, provided that the state has not gone back before it since.
	Restore(Snapshot)
	// Trim forgets all but the first tokens, or reports false and changes nothing.
	Trim(tokens int) bool
	Free()
}

// Snapshot is a point to which a [State] can return.
type Snapshot interface {
	Free()
}

// Position is the snapshot of a state that only ever appends: its length is all there is to record.
type Position int

// Free does nothing: a position holds no memory.
func (Position) Free() {}
