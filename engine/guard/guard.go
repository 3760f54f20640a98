// Package guard measures the machine's memory and Sluice's own, and says how much Sluice may take.
package guard

// Memory is what the machine has, in bytes. Under a cgroup it is what the cgroup allows.
type Memory struct {
	Total     int64 `json:"total_bytes"`
	Available int64 `json:"available_bytes"` // can be taken without swapping anything out
	SwapUsed  int64 `json:"swap_used_bytes"`
}

// Footprint is the memory that one process holds, in bytes.
type Footprint struct {
	Now, Peak int64
}

// DefaultBudget leaves a quarter of the available memory to other programs. It also stays within two thirds of the
// total, which is as much as macOS lets the GPU use on its smaller machines.
//
// Swap in use plays no part: it may be days old, and what is available is available all the same.
func (m Memory) DefaultBudget() int64 { return min(m.Available/4*3, m.Total/3*2) }
