package bench

import (
	"sync"
	"sync/atomic"
	"time"
)

// Progress is how far a run has come.
type Progress struct {
	Suite       string   `json:"suite"`
	Step        string   `json:"step"`         // in words
	Share       float64  `json:"share"`        // of the whole run; it never falls
	SecondsLeft *float64 `json:"seconds_left"` // nil until something has been timed
}

// work is what some steps ask of the machine.
type work struct {
	loads         float64
	read, written float64 // in tokens of a short context
	seconds       float64 // that depend on no model
}

// doublingContext is about where attention costs a token as much as all else does. It serves only to guess the time left.
const doublingContext = 4000

func asking(prompt, reply int) work {
	attention := float64(prompt) / doublingContext
	return work{read: float64(prompt) * (1 + attention/2), written: float64(reply) * (1 + attention)}
}

func (w work) plus(v work) work {
	return work{w.loads + v.loads, w.read + v.read, w.written + v.written, w.seconds + v.seconds}
}

func (w work) times(count int) work {
	n := float64(count)
	return work{n * w.loads, n * w.read, n * w.written, n * w.seconds}
}

// cold adds a load.
func (w work) cold() work { return w.plus(work{loads: 1}) }

// rate is the cost of some kind of work, mostly as it was of late.
type rate struct{ units, seconds float64 }

func (r *rate) add(units, seconds float64) {
	const kept = 0.9
	r.units, r.seconds = kept*r.units+units, kept*r.seconds+seconds
}

func (r rate) of(units float64) float64 {
	if r.units == 0 {
		return 0
	}
	return units * r.seconds / r.units
}

// pace is how fast this model has been.
type pace struct{ load, read, write rate }

func (p *pace) follow(a *reply) {
	did, first := asking(a.PromptTokens, len(a.TokenIDs)-1), a.Timing.TokenMillis[0]
	if a.ReusedPrefixTokens == 0 {
		p.read.add(did.read, first/1000)
	}
	p.write.add(did.written, (a.wall-first)/1000)
}

func (p *pace) seconds(w work) (seconds float64, known bool) {
	return w.seconds + p.load.of(w.loads) + p.read.of(w.read) + p.write.of(w.written), p.write.units > 0
}

// tracker turns the step in hand into progress. Any goroutine may use it.
type tracker struct {
	tell    func(Progress) // may be nil
	waiting atomic.Bool    // for the guard

	lock            sync.Mutex // guards the fields below, and orders the calls of tell
	now             Progress
	started, began  time.Time // the run, and the step
	expected, after float64   // seconds of the step, and after it
	known           bool
}

func (t *tracker) begin(suite, step string, expected, after float64, known bool) {
	t.lock.Lock()
	t.now.Suite, t.now.Step, t.began, t.expected, t.after, t.known = suite, step, time.Now(), expected, after, known
	if t.waiting.Store(false); t.started.IsZero() {
		t.started = t.began
	}
	t.lock.Unlock()
	t.report()
}

func (t *tracker) report() {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.known {
		elapsed, left := time.Since(t.started).Seconds(), max(t.expected-time.Since(t.began).Seconds(), 0)+t.after
		t.now.SecondsLeft, t.now.Share = &left, max(t.now.Share, elapsed/(elapsed+left))
	}
	shown := t.now
	if t.waiting.Load() {
		shown.Step += " (paused until there is memory)"
	}
	if t.tell != nil {
		t.tell(shown)
	}
}

func (t *tracker) finish() { t.begin(t.now.Suite, "saving the report", 0, 0, true) }
