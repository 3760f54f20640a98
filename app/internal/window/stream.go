package window

import (
	"strings"
	"sync"
	"time"

	"sluice/app/backend"
)

// batchInterval bounds the page's redraws, each of which parses the reply's Markdown, to 20 a second.
const batchInterval = 50 * time.Millisecond

// Update is what happened to a reply since its previous update. frontend/src/bridge.ts declares its twin.
type Update struct {
	ID        string            `json:"id"`
	Seq       int               `json:"seq"`                 // counts from 0, without gaps
	Text      string            `json:"text,omitempty"`      // to append
	Reasoning string            `json:"reasoning,omitempty"` // likewise
	Progress  *backend.Progress `json:"progress,omitempty"`
	Done      bool              `json:"done,omitempty"`  // set on the last update, and only there
	Turn      *backend.Turn     `json:"turn,omitempty"`  // the whole reply, in the last update
	Error     string            `json:"error,omitempty"` // why the reply could not be saved
}

// goOn drops a pause that is over, this machine's or another's, so that one in an update is always its latest news.
func (u *Update) goOn() *Update {
	if p := u.Progress; p != nil && (p.Stage == "paused" || strings.HasPrefix(p.Stage, "waiting for memory on ")) {
		u.Progress = nil
	}
	return u
}

// A stream gathers one reply's news into updates. News waits at most one interval, and nothing is sent without any.
type stream struct {
	emit func(Update)

	mu      sync.Mutex // guards the fields below, and is held across emit to keep updates in order
	pending Update
	timer   *time.Timer // non-nil while pending holds news
}

func newStream(id string, emit func(Update)) *stream {
	return &stream{emit: emit, pending: Update{ID: id}}
}

func (s *stream) text(delta string)           { s.add(func(u *Update) { u.goOn().Text += delta }) }
func (s *stream) reasoning(delta string)      { s.add(func(u *Update) { u.goOn().Reasoning += delta }) }
func (s *stream) progress(p backend.Progress) { s.add(func(u *Update) { u.Progress = &p }) }

// finish sends the last update at once. No other method may follow it.
func (s *stream) finish(turn *backend.Turn, err error) {
	s.add(func(u *Update) { u.Done, u.Turn, u.Error = true, turn, errorText(err) })
	s.flush()
}

func (s *stream) add(change func(*Update)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.pending)
	if s.timer == nil {
		s.timer = time.AfterFunc(batchInterval, s.flush)
	}
}

func (s *stream) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		return
	}
	s.timer.Stop()
	s.emit(s.pending)
	s.pending, s.timer = Update{ID: s.pending.ID, Seq: s.pending.Seq + 1}, nil
}
