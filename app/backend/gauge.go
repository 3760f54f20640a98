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
	Total   int64 `json:"total"`
	Dense   int64 `json:"dense"`
	Experts int64 `json:"experts"` // the slots, filled or not
	KV      int64 `json:"kv"`
	Working int64 `json:"working"` // the rest of what the budget covers: scratch, the tokenizer and the runtime
	Window  int64 `json:"window"`  // this process, unless the budget covers it
	Others  int64 `json:"others"`  // other programs and the system
	Free    int64 `json:"free"`    // cached files included
	Swap    int64 `json:"swap"`    // in use, by any program

	Budget        int64 `json:"budget"`         // of the loaded model; 0 if there is none
	DefaultBudget int64 `json:"default_budget"` // that a model would get in place of the loaded one
	Short         bool  `json:"short"`          // the machine is short of memory
}

// Gauge measures the memory now. It is cheap, and never waits for the model.
func (b *Backend) Gauge() (Gauge, error) {
	memory, err := guard.ReadMemory()
	if err != nil {
		return Gauge{}, fmt.Errorf("memory cannot be measured: %w", err)
	}
	self, err := guard.ReadFootprint(os.Getpid())
	if err != nil {
		return Gauge{}, fmt.Errorf("memory cannot be measured: %w", err)
	}
	b.statusLock.Lock()
	workerID, division, loaded := b.workerID, b.division, b.status.Loaded
	b.statusLock.Unlock()

	var worker guard.Footprint
	if workerID != 0 {
		worker, _ = guard.ReadFootprint(workerID) // one that has just ended holds nothing
	}
	gauge := divide(memory, division, worker.Now, self.Now)
	if b.config.InBudget {
		gauge.Working, gauge.Window = gauge.Working+gauge.Window, 0
	}
	if loaded != nil {
		gauge.Budget = loaded.Budget
	}
	return gauge, nil
}

// divide reconciles the worker's reckoning with what the system measures. Room that is reserved and not yet touched
// comes out of Free.
func divide(memory guard.Memory, division wire.Division, worker, self int64) Gauge {
	left := memory.Total
	take := func(bytes int64) int64 {
		bytes = max(min(bytes, left), 0)
		left -= bytes
		return bytes
	}
	g := Gauge{Total: memory.Total, Swap: memory.SwapUsed, Short: memory.Available < memory.Total/shortShare}
	g.Dense, g.Experts, g.KV = take(division.Dense), take(division.Experts), take(division.KV)
	g.Working = take(max(worker-g.Dense-g.Experts-g.KV, division.Runtime))
	g.Window = take(self)
	g.Others = take(memory.Total - memory.Available - worker - self)
	g.Free = left

	memory.Available = min(memory.Available+worker, memory.Total)
	g.DefaultBudget = memory.DefaultBudget()
	return g
}
