package tensor

// Link joins a machine to its two neighbours in a ring. Each Send is met by a Receive of the same length, which is not 0.
// Either may wait for ever, and nothing can interrupt it. Only the thread that connected uses a link.
type Link interface {
	// Send gives data to the next machine.
	Send(data []byte) error
	// Receive fills into from the previous machine.
	Receive(into []byte) error
}

// Connector waits for a machine's neighbours, on a locked thread that no backend uses.
type Connector func() (Link, error)
