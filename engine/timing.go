package engine

import (
	"time"

	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/experts"
)

// spent is what a model has done since it was loaded. Stalls are part of serving, and that and routing of the layers.
type spent struct {
	passes                           int
	layers, routing, serving, logits time.Duration
	guessedTokens                    int

	reads  experts.Stats // these two are filled by spentSoFar
	counts tensor.Counts
}

// clock adds to a total the time until its result is called.
func clock(total *time.Duration) func() {
	began := time.Now()
	return func() { *total += time.Since(began) }
}

func (m *Model) spentSoFar() spent {
	now := m.spent
	now.reads, now.counts = m.cache.Stats(), m.backend.Counts()
	return now
}

// timeDecoding fills in what happened in a span of time that began and ended with these totals.
func timeDecoding(timing *generate.Timing, before, after spent, whole time.Duration) {
	timing.DecodeBytes, timing.DecodeTime = after.reads.Bytes-before.reads.Bytes, hostTime(before, after, whole)
	timing.DecodeOperations, timing.DecodeWaits = after.counts.Operations-before.counts.Operations, after.counts.Waits-before.counts.Waits
	timing.Prefetch = generate.Prefetch{
		Tokens:  after.guessedTokens - before.guessedTokens,
		Choices: after.reads.Judged - before.reads.Judged, Foreseen: after.reads.Foreseen - before.reads.Foreseen,
		Bytes: after.reads.GuessedBytes - before.reads.GuessedBytes,
	}
	timing.Prefetch.WastedBytes = timing.Prefetch.Bytes - (after.reads.UsedBytes - before.reads.UsedBytes)
}

func hostTime(before, after spent, whole time.Duration) generate.HostTime {
	layers, routing, serving := after.layers-before.layers, after.routing-before.routing, after.serving-before.serving
	logits, stall := after.logits-before.logits, min(after.reads.Stall-before.reads.Stall, serving) // slots may also be filled between tokens
	return generate.HostTime{
		Layers: (layers - routing - serving).Seconds(), Routing: routing.Seconds(), Stall: stall.Seconds(),
		Experts: (serving - stall).Seconds(), Logits: logits.Seconds(), Sampling: (whole - layers - logits).Seconds(),
	}
}
