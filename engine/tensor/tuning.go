package tensor

import (
	"fmt"
	"math/bits"
)

// Tuning holds the choices that make a backend faster or slower. A zero field leaves its choice as the backend was opened.
// A value that can change a bit changes [Backend.Numerics] too.
type Tuning struct {
	Kernels      string
	Uncompiled   bool
	MLPChunk     int // token-expert pairs that go through the experts at once
	PrefillChunk int // what ChunkTokens returns
	Threads      int
}

// Choices lists the values worth trying for each field of [Tuning], with the one in use first. A list is empty if the
// backend has no such choice.
type Choices struct {
	Kernels                         []string
	Uncompiled                      []bool
	MLPChunk, PrefillChunk, Threads []int
}

// Check refuses numbers that no backend takes. A prefill chunk must fit the grids on which states are saved.
func (t Tuning) Check() error {
	const leastChunk, mostChunk = 16, 2048
	switch chunk := t.PrefillChunk; {
	case t.MLPChunk < 0 || t.Threads < 0:
		return fmt.Errorf("an MLP chunk of %d with %d threads is not possible: give neither below 0", t.MLPChunk, t.Threads)
	case chunk != 0 && (chunk < leastChunk || chunk > mostChunk || bits.OnesCount(uint(chunk)) != 1):
		return fmt.Errorf("the prefill chunk is %d tokens: give a power of two from %d to %d", chunk, leastChunk, mostChunk)
	}
	return nil
}

// Offer returns the value in use, followed by each of the others once.
func Offer[T comparable](inUse T, others ...T) []T {
	values, seen := []T{inUse}, map[T]bool{inUse: true}
	for _, value := range others {
		if !seen[value] {
			values, seen[value] = append(values, value), true
		}
	}
	return values
}
