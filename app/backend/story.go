package backend

import (
	"fmt"
	"strings"
	"time"

	"sluice/app/backend/internal/wire"
)

const keptEntries = 100

// GuardStatus is how far the guard has had the model give way.
type GuardStatus struct {
	State   string `json:"state"`   // "watching", "yielding", "paused", "unloaded" or "unavailable"
	Summary string `json:"summary"` // a sentence
}

// LogEntry says what the guard did, and why.
type LogEntry struct {
	Time int64  `json:"time"` // in Unix milliseconds
	Kind string `json:"kind"` // "shrank", "grew", "paused", "resumed", "unloaded", "idle", "budget" or "unavailable"
	Text string `json:"text"`
}

// story puts the guard's orders, and what the model made of them, into words. An order that cost the model nothing is
// not told.
type story struct {
	log             []LogEntry
	entries, passed int // how many there have been, and how many have gone to Config.Logged

	allowed wire.Allowance
	preset  string
	why     string    // of the last order, as the start of a sentence
	awaited *awaiting // that order, until it has had its effect

	yieldedFrom  int64 // the limit before it gave way; 0 if it has not, or is back
	stopped      bool  // the log has told of a pause or an unload, and not of its end
	restingShort bool
	unmeasured   bool
}

type awaiting struct {
	before wire.Standing
	ruled  bool // by the user
	taken  bool // by the model, a second ago
}

// GuardLog returns the last things that the guard did, oldest first.
func (b *Backend) GuardLog() []LogEntry {
	b.statusLock.Lock()
	defer b.statusLock.Unlock()
	return append([]LogEntry{}, b.story.log...)
}

func (b *Backend) passOnLog() {
	b.statusLock.Lock()
	s := &b.story
	fresh := s.log[max(len(s.log)-(s.entries-s.passed), 0):]
	s.passed = s.entries
	b.statusLock.Unlock()
	for _, entry := range fresh {
		if b.config.Logged != nil {
			b.config.Logged(entry)
		}
	}
}

func (s *story) tell(kind, format string, figures ...any) {
	s.log = append(s.log[max(len(s.log)+1-keptEntries, 0):], LogEntry{time.Now().UnixMilli(), kind, fmt.Sprintf(format, figures...)})
	s.entries++
}

func (s *story) status(standing *wire.Standing) GuardStatus {
	switch {
	case standing.Unloaded || s.restingShort:
		return GuardStatus{"unloaded", "The model is unloaded, because the machine ran short of memory."}
	case standing.Paused:
		return GuardStatus{"paused", "The model is paused until there is memory for it."}
	case s.unmeasured:
		return GuardStatus{"unavailable", "Memory cannot be measured, so Sluice keeps to its fixed budget."}
	case s.yieldedFrom > 0:
		return GuardStatus{"yielding", "Sluice has given memory to other programs, so replies may be slower."}
	}
	return GuardStatus{"watching", "Sluice gives memory back when other programs need it."}
}

// tick follows the probe, and gives up on an order that the model has taken to no effect.
func (s *story) tick(standing *wire.Standing, problem error) {
	if problem != nil && !s.unmeasured {
		s.tell("unavailable", "Memory cannot be measured (%v), so Sluice keeps to its fixed budget.", problem)
	}
	s.unmeasured = problem != nil
	if s.awaited != nil && standing.Most == s.allowed.Limit {
		if s.awaited.taken = !s.awaited.taken; !s.awaited.taken {
			s.awaited = nil
		}
	}
}

func (s *story) order(allowed wire.Allowance, standing *wire.Standing, ruled bool, why string) {
	s.allowed, s.why, s.awaited = allowed, why, &awaiting{before: *standing, ruled: ruled}
	if ruled || allowed.Limit == allowed.Budget || allowed.Limit >= s.yieldedFrom/8*7 && allowed.Limit > standing.Most {
		s.yieldedFrom = 0
	}
}

// follow tells of a change in the loaded model.
func (s *story) follow(before, now *wire.Standing) {
	why, awaited := s.why, s.awaited
	holds := "It may hold " + size(now.Most)
	if share := now.ResidentShare(); share != nil {
		holds += fmt.Sprintf(", with %.0f%% of its experts in memory", 100**share)
	}
	switch {
	case now.Unloaded && !before.Unloaded:
		s.tell("unloaded", "%s, so Sluice unloaded the model. It goes on where it was once there is room.", why)
	case now.Paused && !s.stopped:
		if awaited == nil {
			why = "The conversation has grown"
		}
		s.tell("paused", "%s, so Sluice paused. It needs %s, and the machine can spare %d MiB.", why, size(now.Least), now.Most>>20)
	case now.Paused || now.Unloaded || now.Slots == 0 && now.AllSlots > 0: // the last is on its way back
		return
	case s.stopped:
		s.tell("resumed", "%s, so Sluice went on. %s.", why, holds)
	case awaited == nil || now.Most != s.allowed.Limit:
		return
	default:
		kind, change := describeChange(&awaited.before, now)
		if change == "" {
			return
		}
		if awaited.ruled {
			kind = "budget"
		}
		s.tell(kind, "%s, so Sluice %s. %s.", why, change, holds)
	}
	if awaited != nil && !awaited.ruled && now.Most < awaited.before.Most {
		s.yieldedFrom = max(s.yieldedFrom, awaited.before.Most)
	} else if now.AllSlots > 0 && now.Slots == now.AllSlots {
		s.yieldedFrom = 0
	}
	s.awaited, s.stopped = nil, now.Paused || now.Unloaded
}

// describeChange says what a new limit has done, or returns "" if it has done nothing.
func describeChange(before, now *wire.Standing) (kind, change string) {
	if now.Most > before.Most && now.Experts > before.Experts {
		return "grew", fmt.Sprintf("took %s for expert slots", size(now.Experts-before.Experts))
	}
	var parts []string
	if now.States < before.States {
		parts = append(parts, size(before.States-now.States)+" of saved states")
	}
	if now.Experts < before.Experts {
		parts = append(parts, size(before.Experts-now.Experts)+" of expert slots")
	}
	if now.Most >= before.Most || len(parts) == 0 {
		return "", ""
	}
	return "shrank", "gave up " + strings.Join(parts, " and ")
}

// rest tells that the worker has ended. With no reason of its own it did so on the guard's last order.
func (s *story) rest(kind, why string) {
	if s.restingShort = why == ""; s.restingShort {
		if len(s.log) > 0 && s.log[len(s.log)-1].Kind == kind {
			return
		}
		why = s.why
	}
	s.tell(kind, "%s, so Sluice unloaded the model. The next message loads it again.", why)
}

func (s *story) endModel() {
	s.allowed, s.awaited, s.yieldedFrom, s.stopped = wire.Allowance{}, nil, 0, false
}
