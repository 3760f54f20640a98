package sampler

// Greedy reports whether every draw is the first of the highest logits, which a device can find by itself.
func (s *Sampler) Greedy() bool { return *s.settings.Temperature == 0 && s.seen == nil }
