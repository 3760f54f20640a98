package main

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"sluice/app/backend"
)

// Machine stands in for the guard's probe.
type Machine struct {
	mu        sync.Mutex // guards the fields below
	pretended Pretence
	worker    int // the last one that the guard asked about
}

// Pretence is a machine, in bytes. What Sluice's processes hold of it is measured.
type Pretence struct {
	Total, Others int64
	Swap          *int64
	Broken        bool
}

// Pretend holds until the next call.
func (m *Machine) Pretend(p Pretence) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pretended = p
}

func (m *Machine) probe(pids ...int) (r backend.Reading, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.pretended
	if p.Broken {
		return r, errors.New("the probe is broken")
	}
	if len(pids) > 0 && pids[0] != os.Getpid() {
		m.worker = pids[0]
	}
	worker := resident(m.worker) // once, or a model that is shrinking would seem to take room
	for _, pid := range pids {
		if pid == m.worker {
			r.Footprint += worker
		} else {
			r.Footprint += resident(pid)
		}
	}
	r.Held, r.Total, r.Swap, r.Pressure = r.Footprint, p.Total, p.Swap, "normal"
	r.Available = max(p.Total-p.Others-worker, 0)
	return r, nil
}

// resident is 0 for a process that has ended.
func resident(pid int) int64 {
	out, _ := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	kibibytes, _ := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
	return kibibytes << 10
}
