package engine

import (
	"time"

	"sluice/engine/generate"
)

// spent is what a model has done since it was loaded. Stalls are part of serving, and that and routing of the layers.
type spent struct {
	passes                           int
	layers, routing, serving, logits time.Duration
	stall                            time.Duration
	bytes                            int64
}

// clock adds to a total the time until its result is called.
func clock(total *time.Duration) func() {
	began := time.Now()
	return func() { *total += time.Since(began) }
}

func (m *Model) spentSoFar() spent {
	now, reads := m.spent, m.cache.Stats()
	now.stall, now.bytes = reads.Stall, reads.Bytes
	return now
}

// hostTime divides a span of time that began and ended with these totals.
func hostTime(before, after spent, whole time.Duration) generate.HostTime {
	layers, routing, serving := after.layers-before.layers, after.routing-before.routing, after.serving-before.serving
	logits, stall := after.logits-before.logits, min(after.stall-before.stall, serving) // slots may also be filled between tokens
	return generate.HostTime{
		Layers: (layers - routing - serving).Seconds(), Routing: routing.Seconds(), Stall: stall.Seconds(),
		Experts: (serving - stall).Seconds(), Logits: logits.Seconds(), Sampling: (whole - layers - logits).Seconds(),
	}
}
