package guard

import (
	"errors"
	"io/fs"
	"syscall"
)

// Pressure is how hard the system says that it is working for memory.
type Pressure string

// The levels of pressure. It is "" if it could not be measured.
const (
	Normal   Pressure = "normal"
	Warning  Pressure = "warning"
	Critical Pressure = "critical"
)

// Memory is what the machine has, in bytes. Under a cgroup it is what the cgroup allows. A figure that could not be
// measured is nil.
type Memory struct {
	Total      int64    `json:"total_bytes"`
	Available  int64    `json:"available_bytes"`           // can be taken without swapping anything out; cached files count
	GPULimit   int64    `json:"gpu_limit_bytes,omitempty"` // what macOS lets the GPU use
	Pressure   Pressure `json:"pressure,omitempty"`
	Compressor *int64   `json:"compressor_bytes"`
	Swap       *int64   `json:"swap_used_bytes"`
}

// Footprint is the memory that one process holds, in bytes.
type Footprint struct {
	Now, Peak int64
	Cached    int64 // the part of Now that is cached files, such as its code
}

// Reading is the machine's memory, and Sluice's part of it.
type Reading struct {
	Memory
	Footprint int64
	Held      int64 // the footprint without what also counts as available
}

// Read measures the machine and these processes. One that has ended holds nothing.
func Read(pids ...int) (r Reading, err error) {
	for _, pid := range pids {
		footprint, err := ReadFootprint(pid)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESRCH) {
			return Reading{}, err
		}
		r.Footprint, r.Held = r.Footprint+footprint.Now, r.Held+footprint.Now-footprint.Cached
	}
	r.Memory, err = ReadMemory()
	return r, err
}
