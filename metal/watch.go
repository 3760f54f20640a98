//go:build cgo

package metal

// watch follows MLX's peak from one ReleaseScratch to the next. Weights, slots and room for states come and go only
// beside such a call, so what a stretch holds at either end is resident, and the rest of its peak is activations.
type watch struct {
	resident int64 // when the stretch began
	peak     int64
}

// WatchActivations implements [tensor.Backend].
func (b *backend) WatchActivations() (stop func() (int64, error)) {
	b.ReleaseScratch()
	w := &watch{}
	w.resident, _ = b.g.Memory()
	b.watch = w
	return func() (int64, error) {
		b.queue.drain()
		b.endStretch()
		b.watch = nil
		return w.peak, b.g.Err()
	}
}

// endStretch needs all work to have finished.
func (b *backend) endStretch() {
	if w := b.watch; w != nil {
		active, peak := b.g.Memory()
		w.peak, w.resident = max(w.peak, peak-max(w.resident, active)), active
	}
}
