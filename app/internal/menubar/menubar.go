// Package menubar keeps sluice-tray running and up to date.
package menubar

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"sluice/app/tray/menu"
)

const (
	maxFailures  = 4           // in a row, after which the tray is given up
	healthyAfter = time.Minute // a tray that lived this long starts the count again
	restartDelay = 250 * time.Millisecond
	quitPatience = 2 * time.Second // between the end of its input and a kill
)

// Path returns where sluice-tray is, given where sluice-app is. In a macOS bundle it has a bundle of its own, so that
// the system does not see two processes with one identity.
func Path(app string) string {
	folder := filepath.Dir(app)
	if contents := filepath.Dir(folder); filepath.Base(folder) == "MacOS" && filepath.Base(contents) == "Contents" {
		folder = filepath.Join(contents, "Helpers", "Sluice Tray.app", "Contents", "MacOS")
	}
	return filepath.Join(folder, "sluice-tray")
}

// Item is the menu-bar item. It may be used from many goroutines.
type Item struct {
	changed chan struct{} // holds a value while the tray may be behind

	mu    sync.Mutex // guards state
	state menu.State
}

// New returns an item that shows nothing until it runs.
func New() *Item { return &Item{changed: make(chan struct{}, 1)} }

// Show never waits for the tray, which may skip a state but always gets the last.
func (it *Item) Show(state menu.State) {
	it.mu.Lock()
	it.state = state
	it.mu.Unlock()
	select {
	case it.changed <- struct{}{}:
	default:
	}
}

// Run shows the item with the executable at path until ctx ends, and returns nil once that process has gone. An error
// means that the tray kept failing.
func (it *Item) Run(ctx context.Context, path string, clicked func(menu.Click)) error {
	for failures := 1; ; failures++ {
		began := time.Now()
		err := it.runOnce(ctx, path, clicked)
		if time.Since(began) > healthyAfter {
			failures = 1
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(restartDelay):
		}
		if failures == maxFailures {
			return fmt.Errorf("the menu-bar item keeps failing: %w", err)
		}
	}
}

func (it *Item) runOnce(ctx context.Context, path string, clicked func(menu.Click)) error {
	tray := exec.CommandContext(ctx, path)
	input, err := tray.StdinPipe()
	if err != nil {
		return err
	}
	output, err := tray.StdoutPipe()
	if err != nil {
		return err
	}
	tray.Stderr, tray.Cancel, tray.WaitDelay = os.Stderr, input.Close, quitPatience
	if err := tray.Start(); err != nil {
		return err
	}

	ended := make(chan struct{})
	var feeding sync.WaitGroup
	feeding.Go(func() { it.feed(json.NewEncoder(input), ended) })
	for click := range menu.Lines[menu.Click](output) {
		clicked(click)
	}
	_ = tray.Wait() // any end is a failure, unless ctx asked for it
	close(ended)
	feeding.Wait()
	return fmt.Errorf("%s ended with %s", path, tray.ProcessState)
}

func (it *Item) feed(tray *json.Encoder, ended <-chan struct{}) {
	for {
		it.mu.Lock()
		state := it.state
		it.mu.Unlock()
		if tray.Encode(state) != nil {
			return
		}
		select {
		case <-it.changed:
		case <-ended:
			return
		}
	}
}
