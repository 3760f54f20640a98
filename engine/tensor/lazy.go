package tensor

// Lazy is a [Backend] whose device runs behind the host, so that each wait leaves one of them idle. These methods let a
// single token go on without one. They give the bits of the methods that they stand in for.
type Lazy interface {
	// RunAt is [Pool.Run] for one row, with expert e taken from slots[e], each of which holds an expert and is not being
	// read into. The caller learns from [Ops.Noted] whether every chosen one was there. It does not keep slots.
	RunAt(pool Pool, x Tensor, routing Routing, slots []uint32) Tensor

	// Mark returns a snapshot that neither waits nor copies, outside any scope. It serves for one [State.Restore], after
	// at most one more token, and takes no more memory than any other. A state may have none to give, and returns nil.
	Mark(State) Snapshot

	// Pick starts to find the highest of a row of logits, the first winning a tie, inside a scope.
	Pick(logits Tensor) Picked
}

// Picked is a token that the device may not have computed yet. It outlives its scope.
type Picked interface {
	// Embed is [Maths.Embed] for this token.
	Embed(table Weight) Tensor
	// Wait returns the token, and whether every logit was finite, outside any scope. Later work goes on meanwhile.
	Wait() (token int32, finite bool, err error)
	Free()
}
