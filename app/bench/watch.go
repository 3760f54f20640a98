package bench

import (
	"fmt"
	"sync"
	"time"

	"sluice/app/backend"
	"sluice/app/bench/internal/sensors"
	"sluice/app/bench/report"
)

const watchInterval = 500 * time.Millisecond

// watch follows the machine during a run. What it has not measured is nil or empty.
type watch struct {
	lock                         sync.Mutex // guards the fields below
	swapBefore, swapAdded, least *int64
	heatBefore, hottest          string
}

// start looks at the machine now, at intervals after which it calls each, and a last time when it is stopped.
func (w *watch) start(rig backend.Rig, each func()) (stop func()) {
	w.look(rig)
	stopped := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ticks := time.Tick(watchInterval); ; each() {
			select {
			case <-stopped:
				return
			case <-ticks:
				w.look(rig)
			}
		}
	})
	return func() {
		close(stopped)
		watcher.Wait()
		w.look(rig)
	}
}

func (w *watch) look(rig backend.Rig) {
	memory, err := rig.Memory()
	heat := sensors.Thermal()
	w.lock.Lock()
	defer w.lock.Unlock()
	if w.hottest = sensors.Hotter(w.hottest, heat); w.heatBefore == "" {
		w.heatBefore = heat
	}
	if err != nil {
		return
	}
	if w.least == nil || memory.Available < *w.least {
		w.least = &memory.Available
	}
	if memory.Swap != nil && w.swapBefore == nil {
		w.swapBefore, w.swapAdded = new(*memory.Swap), new(int64)
	} else if memory.Swap != nil {
		*w.swapAdded = max(*w.swapAdded, *memory.Swap-*w.swapBefore)
	}
}

func (w *watch) facts(replies []reply, guard []backend.LogEntry) []report.Fact {
	var peak *int64
	for _, a := range replies {
		if a.PeakMemoryBytes != nil && (peak == nil || *a.PeakMemoryBytes > *peak) {
			peak = a.PeakMemoryBytes
		}
	}
	acted := "never"
	if len(guard) == 1 {
		acted = "once: " + guard[0].Text
	} else if len(guard) > 1 {
		acted = fmt.Sprintf("%d times, of which the first: %s", len(guard), guard[0].Text)
	}
	w.lock.Lock()
	defer w.lock.Unlock()
	return []report.Fact{
		number("Peak memory", peak, report.Bytes), number("Lowest free memory", w.least, report.Bytes),
		number("Swap before", w.swapBefore, report.Bytes), number("Swap added", w.swapAdded, report.Bytes),
		sensed("Thermal state before", w.heatBefore), sensed("Thermal state at worst", w.hottest), report.Text("The guard acted", acted),
	}
}
