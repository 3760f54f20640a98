// Package instance allows one window for each data folder, and passes later launches on to it.
//
// The first launch holds a lock on window.lock and reads the named pipe window.pipe, where each later one writes a
// [Request] as a line of JSON. A pipe needs no session bus and, unlike a socket, may have a path of any length.
package instance

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// patience is how long a launch waits for an earlier one that is still starting, or already quitting.
const patience = 20 * time.Second

// Request is what a later launch asks of the first. The two may be different versions: add fields, and rename none.
type Request struct {
	Hidden bool   `json:"hidden"`
	Model  string `json:"model"`
}

// First is the claim on a data folder.
type First struct {
	lock *flock.Flock
	path string // of the pipe
	pipe *os.File
}

// Claim returns the claim on home, or nil if another launch has it and was given the request.
func Claim(home string, request Request) (*First, error) {
	first := &First{lock: flock.New(filepath.Join(home, "window.lock")), path: filepath.Join(home, "window.pipe")}
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		locked, err := first.lock.TryLock()
		if err != nil {
			return nil, fmt.Errorf("the data folder cannot be locked (%w): set SLUICE_HOME to a folder that you can write to", err)
		}
		if locked {
			first.open()
			return first, nil
		}
		if send(first.path, request) == nil {
			return nil, nil
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("another Sluice has %s open and does not answer: use its menu-bar item, or quit it", home)
		}
	}
}

// open leaves the pipe nil on a volume that cannot hold one, such as exFAT. The lock still keeps a second window out.
func (f *First) open() {
	_ = os.Remove(f.path) // that of a launch that was killed
	if syscall.Mkfifo(f.path, 0o600) == nil {
		f.pipe, _ = os.OpenFile(f.path, os.O_RDWR, 0) // as a writer too, so that it never reads an end
	}
}

// send fails at once if nothing reads the pipe.
func send(path string, request Request) error {
	pipe, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer pipe.Close()
	return json.NewEncoder(pipe).Encode(request)
}

// Serve handles every request since the claim, in order. Run it in a goroutine that nothing waits for: on macOS,
// closing a named pipe does not end a read.
func (f *First) Serve(handle func(Request)) {
	for lines := bufio.NewReader(f.pipe); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var request Request
		if json.Unmarshal(line, &request) == nil {
			handle(request)
		}
	}
}

// Leave takes no more requests, so that a launch from now on waits for Release and becomes the first.
func (f *First) Leave() { _ = os.Remove(f.path) }

// Release gives up the claim.
func (f *First) Release() {
	f.Leave()
	_ = f.pipe.Close()
	_ = f.lock.Unlock()
}
