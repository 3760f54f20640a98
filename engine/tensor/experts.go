package tensor

// Pool holds one layer's expert slots. Its caller decides which expert is in which.
type Pool interface {
	// Resize sets the number of slots, never holding more than the larger of the old and new sizes. The first kept
	// slots still hold their experts. No read may be in flight.
	Resize(slots int) (kept int, err error)

	// Parts returns the memory that a slot's expert is to be read into, in the order of Expert.PartSizes. A read may
	// overwrite a part's spare capacity, and is direct when the part starts on Alignment.
	Parts(slot int) [][]byte
	// Install follows Parts, once its read has ended, and makes what was written the slot's content.
	Install(slot int)
	// Abandon takes the place of Install if nothing was written. The slot keeps its content.
	Abandon(slot int)

	// Run returns the weighted sum of each row's experts, [rows, hidden], without waiting for the routing.
	// Slot e must hold expert e, for every expert.
	Run(x Tensor, routing Routing) Tensor

	// Begin starts the same computation for a pass of this many tokens, whose experts come a few at a time.
	Begin(tokens int) Mixture

	Free()
}

// Mixture is the expert work of one layer in one pass. Its methods are called in the order below, and a backend has
// one at a time. Only Add and Result are called inside a scope. Other scopes may run between any two calls.
type Mixture interface {
	// Add takes the next chunk of the pass, and keeps what it needs of it.
	Add(x Tensor, routing Routing)

	// Demand waits for the routing and returns how many tokens chose each expert. When it returns, no work from an
	// earlier mixture or Pool.Run reads the pool's slots.
	Demand() ([]int, error)

	// Run computes some of the demanded experts, for all the tokens that chose them. Each is run exactly once.
	// With none, it only starts whatever a lazy backend has waiting.
	Run(experts []Placement)
	// Wait returns once no earlier Run reads its slots, so that they may be overwritten.
	Wait() error

	// Result returns the weighted sum of experts for a chunk, in router order: [chunk rows, hidden].
	Result(chunk int) Tensor

	// Free may be called at any step.
	Free()
}

// Placement says which slot holds an expert.
type Placement struct {
	Expert, Slot int
}
