// Package guard measures the machine's memory and Sluice's own, and says how much Sluice may hold.
//
// [Read] is the probe. A [Guard] is the policy: it is given a reading and the time once a second, and reads no clock
// and no file itself. It only sets a limit. The engine decides what to give up to keep within it.
//
// The limit is the room, which is what Sluice holds, plus what is available, less what is to be left free. Signs of
// strain put a ceiling on it. It falls at once and by somewhat more than it must, and rises only after a calm spell and
// by a good step, because on MLX every change empties the pools.
package guard

import (
	"slices"
	"time"
)

const (
	mebibyte = 1 << 20

	// shortestCalm is how long there must be room before the limit rises. It doubles, up to longestCalm, whenever a rise
	// is taken back within relapse, and returns once the limit has not fallen for forgiveness.
	shortestCalm = 4 * time.Second
	longestCalm  = 64 * time.Second
	relapse      = time.Minute
	forgiveness  = 5 * time.Minute

	// patience is how long the machine may stay short beside a paused model.
	patience = 5 * time.Second
)

// Model is how the guarded model stands. The sizes are bytes.
type Model struct {
	Holding int64 // by its own reckoning; 0 while it loads
	Least   int64 // that it runs in; 0 while it loads
	Traffic bool  // Sluice has lately moved files through the page cache
}

// Cause says why a limit is what it is.
type Cause int

// The causes.
const (
	Spare       Cause = iota // there is room for it
	Scarce                   // too little is available
	Pressed                  // the system reports memory pressure
	Compressing              // the compressor has grown
	Swapping                 // swap has grown by more than is allowed
	Unmeasured               // the probe failed
)

// Verdict is what the model is allowed.
type Verdict struct {
	Limit  int64 // bytes: above 0, and at most the budget
	Unload bool
	Cause  Cause
	Growth int64 // of swap or the compressor, if that is the cause
}

// Guard watches over one model, from its loading on. One goroutine at a time may use it.
type Guard struct {
	rules   Rules
	verdict Verdict // in force
	fresh   bool    // the next limit is not held back by the last
	strain  strain

	past       []moment // the last longestCalm, oldest first
	calm       time.Duration
	rose, fell time.Time
	shortSince time.Time // zero unless the machine is short beside a paused model
}

type moment struct {
	at         time.Time
	room, most int64 // most is the room under the ceiling
}

// New returns a guard that has seen nothing. Swap that is in use at its first reading never counts.
func New(rules Rules) *Guard { return &Guard{rules: rules, fresh: true, calm: shortestCalm} }

// Rules returns the rules in force.
func (g *Guard) Rules() Rules { return g.rules }

// SetRules changes the rules. The next step follows them at once, up or down.
func (g *Guard) SetRules(rules Rules) {
	if rules != g.rules {
		g.rules, g.fresh, g.past, g.strain.ceiling = rules, true, nil, 0
	}
}

// Step takes a reading, which is nil if the probe failed. That leaves the budget in force.
func (g *Guard) Step(now time.Time, r *Reading, m Model) Verdict {
	if r == nil {
		*g = *New(g.rules)
		return Verdict{Limit: g.rules.Budget, Cause: Unmeasured}
	}
	room := g.rules.Room(r)
	if g.fresh {
		g.verdict.Limit = max(min(room, g.rules.Budget), 1)
	}
	g.strain.observe(now, r, m, g.rules, g.verdict.Limit, 2*g.calm)
	most, why := room, Verdict{Cause: Scarce}
	if ceiling := g.strain.most(m); ceiling < room {
		most, why = ceiling, Verdict{Cause: g.strain.cause, Growth: g.strain.growth}
	}
	g.past = append(slices.DeleteFunc(g.past, func(p moment) bool { return now.Sub(p.at) > longestCalm }), moment{now, room, most})
	if now.Sub(g.fell) > forgiveness {
		g.calm = shortestCalm
	}

	wasPaused := !g.fresh && g.verdict.Limit < m.Least
	if g.fresh {
		g.start(most, why, m)
	} else if !g.fall(now, most, why, m) {
		g.rise(now, m)
	}
	g.considerUnloading(now, r, m, wasPaused)
	return g.verdict
}

func (g *Guard) start(most int64, why Verdict, m Model) {
	if why.Limit = max(most, 1); most >= g.rules.Budget-g.tolerance() {
		why = Verdict{Limit: g.rules.Budget}
	}
	why.Unload = g.verdict.Unload && why.Limit < m.Least
	g.verdict, g.fresh = why, false
}

// tolerance is the shortfall that is taken for noise.
func (g *Guard) tolerance() int64 { return 8*mebibyte + min(g.rules.LeaveFree/16, 128*mebibyte) }

// slack is kept below the room, so that a neighbour that creeps up costs few changes.
func slack(limit int64) int64 { return max(16*mebibyte, limit/32) }

// taken returns what others took of the room between two readings, back from the last.
func (g *Guard) taken(back int) int64 {
	i := len(g.past) - 1 - back
	if i < 1 {
		return 0
	}
	return min(max(g.past[i-1].room-g.past[i].room, 0), g.rules.LeaveFree)
}

// fall lowers the limit if it must. It keeps a second ahead of a neighbour that is growing, but never pauses the model
// for what has not happened yet.
func (g *Guard) fall(now time.Time, most int64, why Verdict, m Model) bool {
	ahead := func(by int64) int64 { return max(most-by, min(most, m.Least), 1) }
	if paused := g.verdict.Limit < m.Least; paused || ahead(min(g.taken(0), g.taken(1))) >= g.verdict.Limit-g.tolerance() {
		return false
	}
	if why.Limit = ahead(g.taken(0) + slack(most)); why.Cause != Scarce {
		why.Limit = ahead(0)
	}
	if g.rose.After(g.fell) && now.Sub(g.rose) < relapse {
		g.calm = min(2*g.calm, longestCalm)
	}
	why.Unload = g.verdict.Unload
	g.verdict, g.fell = why, now
	return true
}

// rise lifts the limit to what there has been room for throughout the calm spell, if that is worth a change.
func (g *Guard) rise(now time.Time, m Model) {
	limit, budget := g.verdict.Limit, g.rules.Budget
	if limit == budget || now.Sub(g.fell) < g.calm {
		return
	}
	most := g.past[len(g.past)-1].most
	for _, p := range g.past {
		if now.Sub(p.at) <= g.calm {
			most = min(most, p.most)
		}
	}
	next := max(most-slack(most), min(most, m.Least))
	if most >= budget {
		next = budget
	}
	if next == budget || next >= limit+2*slack(limit) && next >= m.Least || limit < m.Least && next >= m.Least {
		g.verdict, g.rose = Verdict{Limit: next}, now
	}
}

// considerUnloading is the last step, for a model that has already been told to give up all else.
func (g *Guard) considerUnloading(now time.Time, r *Reading, m Model, wasPaused bool) {
	critical := r.Pressure == Critical || r.Available < g.rules.LeaveFree/4
	short := critical || r.Available < g.rules.LeaveFree-g.tolerance() || g.strain.swapping(now)
	switch {
	case !wasPaused || !short || g.verdict.Limit >= m.Least:
		g.shortSince = time.Time{}
	case critical, !g.shortSince.IsZero() && now.Sub(g.shortSince) >= patience:
		g.verdict.Unload = true
	case g.shortSince.IsZero():
		g.shortSince = now
	}
}
