package guard

import (
	"os"
	"runtime"
	"testing"
)

const gibibyte = 1 << 30

func TestTheDefaultBudgetFollowsWhatIsAvailable(t *testing.T) {
	for memory, want := range map[Memory]int64{
		{Total: 24 * gibibyte, Available: 8 * gibibyte}:                          6 * gibibyte,
		{Total: 24 * gibibyte, Available: 8 * gibibyte, SwapUsed: 20 * gibibyte}: 6 * gibibyte, // old swap
		{Total: 24 * gibibyte, Available: 23 * gibibyte}:                         16 * gibibyte,
	} {
		if got := memory.DefaultBudget(); got != want {
			t.Errorf("%+v gives %d, want %d", memory, got, want)
		}
	}
}

func TestTheProbesSeeThisMachine(t *testing.T) {
	if memory, err := ReadMemory(); err != nil || memory.Available <= 0 || memory.Available > memory.Total {
		t.Errorf("got %+v, %v", memory, err)
	}
	held := make([]byte, 64<<20)
	for i := range held {
		held[i] = byte(i)
	}
	if footprint, err := ReadFootprint(os.Getpid()); err != nil || footprint.Now < 64<<20 || footprint.Peak < 64<<20 {
		t.Errorf("got %+v, %v", footprint, err)
	}
	runtime.KeepAlive(held)
}
