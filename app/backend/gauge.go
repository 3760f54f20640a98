package backend

import (
	"fmt"
	"os"

	"sluice/app/backend/internal/wire"
	"sluice/engine/guard"
)

// A machine is short of memory when less than one part in shortShare of it is available.
const shortShare = 20

// Gauge divides the machine's memory, in bytes. Dense to Free add up to Total.
type Gauge struct {
	Total   int64  `json:"total"`
	Dense   int64  `json:"dense"`
	Experts int64  `json:"experts"` // the slots, filled or not
	KV      int64  `json:"kv"`
	States  int64  `json:"states"`  // cached prefixes in memory
	Working int64  `json:"working"` // the rest of what the budget covers: scratch, the tokenizer and the runtime
	Window  int64  `json:"window"`  // this process, unless the budget covers it
	Others  int64  `json:"others"`  // other programs and the system
	Free    int64  `json:"free"`    // cached files included
	Swap    *int64 `json:"swap"`    // in use, by any program; nil if it cannot be measured

	Budget        int64 `json:"budget"`         // of the loaded model; 0 if there is none
	Limit         int64 `json:"limit"`          // the part of the budget that the guard allows now
	DefaultBudget int64 `json:"default_budget"` // the automatic one
	Short         bool  `json:"short"`          // the machine is short of memory
}

// Gauge measures the memory now. It is cheap, and never waits for the model.
func (b *Backend) Gauge() (Gauge, error) {
	self, err := b.config.Probe(os.Getpid())
	if err != nil {
		return Gauge{}, fmt.Errorf("memory cannot be measured: %w", err)
	}
	b.statusLock.Lock()
	workerID, standing, allowed, preset := b.workerID, b.standing, b.story.allowed, b.story.preset
	b.statusLock.Unlock()
	if workerID == 0 {
		preset = b.Settings().Guard
	}

	var worker guard.Footprint
	if workerID != 0 {
		worker, _ = guard.ReadFootprint(workerID) // one that has just ended holds nothing
	}
	gauge := divide(self.Memory, &standing, worker.Now, self.Footprint)
	gauge.Budget, gauge.Limit, gauge.DefaultBudget = allowed.Budget, allowed.Limit, guard.Preset(preset, self.Memory).Budget
	if b.config.InBudget {
		gauge.Working, gauge.Window = gauge.Working+gauge.Window, 0
	}
	return gauge, nil
}

// divide reconciles the worker's reckoning with what the system measures. Room that is reserved and not yet touched
// comes out of Free.
func divide(memory guard.Memory, standing *wire.Standing, worker, self int64) Gauge {
	left := memory.Total
	take := func(bytes int64) int64 {
		bytes = max(min(bytes, left), 0)
		left -= bytes
		return bytes
	}
	g := Gauge{Total: memory.Total, Swap: memory.Swap, Short: memory.Available < memory.Total/shortShare}
	g.Dense, g.Experts, g.KV, g.States = take(standing.Dense), take(standing.Experts), take(standing.KV), take(standing.States)
	g.Working = take(max(worker-g.Dense-g.Experts-g.KV-g.States, standing.Runtime))
	g.Window = take(self)
	g.Others = take(memory.Total - memory.Available - worker - self)
	g.Free = left
	return g
}

// LayerResidency says which of a layer's experts are in memory.
type LayerResidency struct {
	Experts  int    `json:"experts"`
	Resident string `json:"resident"` // for each expert, "1" or "0"
}

// Residency describes each layer of the loaded model that has experts.
func (b *Backend) Residency() []LayerResidency {
	b.statusLock.Lock()
	standing := b.standing
	b.statusLock.Unlock()
	layers := make([]LayerResidency, len(standing.Resident))
	for i, bits := range standing.Resident {
		marks := make([]byte, standing.LayerExperts[i])
		for e := range marks {
			marks[e] = '0' + bits[e/8]>>(e%8)&1
		}
		layers[i] = LayerResidency{len(marks), string(marks)}
	}
	return layers
}
