package engine

import (
	"time"

	"sluice/experts"
)

// reportInterval is the longest that a working model goes without reporting.
const reportInterval = 500 * time.Millisecond

// Phase is how far a model has given way.
type Phase string

// The phases.
const (
	Running  Phase = "running"
	Paused   Phase = "paused"   // it holds its dense weights and KV, and waits for Status.Least
	Unloaded Phase = "unloaded" // it holds neither
)

// Status says how a model stands. The sizes are bytes.
type Status struct {
	Phase Phase
	Most  int64 // the lower of the budget and the limit that it has acted on
	Least int64 // what it needs to run as it is, with the fewest slots

	Dense, Experts, KV int64
	States             int64 // saved in memory

	Slots, AllSlots int
	Resident        [][]byte // for each layer of experts, bit e%8 of byte e/8 says whether expert e is in memory
	LayerExperts    []int    // how many each layer has

	Choices, Misses int64 // of experts while decoding, since the model was loaded

	Saved       int64         // written to the store since the model was loaded
	SaveTime    time.Duration // that copying and writing took
	SaveProblem string        // why the store last failed, if it did
}

// reporter holds the figures that the model keeps as it goes; [Model.Status] adds the others.
type reporter struct {
	Status
	changed func(Status) // may be nil
	loading func()       // follows each report while the model first loads
	last    time.Time
}

// Status says how the model stands.
func (m *Model) Status() Status {
	status, saved := m.status.Status, m.saved.Stats()
	status.Least, status.Experts = m.memory.least(m.need).sum(), m.expertBytes()
	status.States, status.Saved, status.SaveTime, status.SaveProblem = saved.Held, saved.Written, saved.Time, saved.Problem
	status.Slots, status.AllSlots = m.Slots()
	for session := range m.sessions {
		status.KV += m.memory.stateBytes(session.room)
	}
	for _, stored := range m.expertLayers {
		count := len(stored.Checksums)
		bits := make([]byte, (count+7)/8)
		for expert := range count {
			if m.routed[stored.Layer].slots.Holds(experts.ID(expert)) {
				bits[expert/8] |= 1 << (expert % 8)
			}
		}
		status.Resident, status.LayerExperts = append(status.Resident, bits), append(status.LayerExperts, count)
	}
	return status
}

func (m *Model) expertBytes() (total int64) {
	for _, stored := range m.expertLayers {
		total += int64(m.routed[stored.Layer].slots.Slots()) * m.backend.SlotBytes(stored.Expert)
	}
	return total
}

func (m *Model) report() {
	if m.status.last = time.Now(); m.status.changed != nil {
		m.status.changed(m.Status())
	}
	if m.status.loading != nil {
		m.status.loading()
	}
}

func (m *Model) reportIfDue() {
	if time.Since(m.status.last) >= reportInterval {
		m.report()
	}
}
