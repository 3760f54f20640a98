package main

import (
	"sync"
	"time"

	"sluice/app/backend"
)

// batchInterval bounds the page's redraws, each of which parses the reply's Markdown, to about 30 a second.
const batchInterval = 30 * time.Millisecond

// Update is what happened to a request since its previous update. frontend/src/bridge.ts declares its twin.
type Update struct {
	ID       string            `json:"id"`
	Seq      int               `json:"seq"`                // counts from 0 within a request, without gaps
	Text     string            `json:"text,omitempty"`     // to append to the reply
	Progress *backend.Progress `json:"progress,omitempty"` // of loading until Loaded has been sent, then of the prompt
	Loaded   *backend.Loaded   `json:"loaded,omitempty"`   // in the last update, nil means that the model is not loaded
	Done     bool              `json:"done,omitempty"`     // set on a request's last update, and only there
	Result   *backend.Result   `json:"result,omitempty"`   // nil for a load, a failure, or a stop before generation
	Error    string            `json:"error,omitempty"`
}

// A stream gathers one request's news into updates. News waits at most one interval, and nothing is sent without any.
type stream struct {
	emit func(Update)

	mu      sync.Mutex // guards the fields below, and is held across emit to keep updates in order
	pending Update
	timer   *time.Timer // non-nil while pending holds news
}

func newStream(id string, emit func(Update)) *stream {
	return &stream{emit: emit, pending: Update{ID: id}}
}

func (s *stream) text(delta string) {
	s.add(func(u *Update) { u.Text += delta })
}

func (s *stream) progress(p backend.Progress) {
	s.add(func(u *Update) { u.Progress = &p })
}

// loaded drops any unsent progress, which the page would take for the prompt's.
func (s *stream) loaded(model *backend.Loaded) {
	s.add(func(u *Update) { u.Loaded, u.Progress = model, nil })
}

// finish sends the last update at once. No other method may follow it.
func (s *stream) finish(model *backend.Loaded, result *backend.Result, err error) {
	s.add(func(u *Update) {
		u.Done, u.Loaded, u.Result = true, model, result
		if err != nil {
			u.Error = err.Error()
		}
	})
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
