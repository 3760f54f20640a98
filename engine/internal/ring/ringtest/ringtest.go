// Package ringtest joins the machines of a test inside one process.
package ringtest

import (
	"io"
	"sync/atomic"
	"testing"

	"sluice/engine/tensor"
)

// Link is a [tensor.Link] over pipes.
type Link struct {
	Sending func(data []byte) // may be nil

	in     *io.PipeReader
	out    *io.PipeWriter
	frozen atomic.Bool
	ended  <-chan struct{}
}

// Links returns a ring of links, which are cut when the test ends.
func Links(t *testing.T, count int) []*Link {
	links := make([]*Link, count)
	for i := range links {
		links[i] = &Link{ended: t.Context().Done()}
		t.Cleanup(links[i].Cut)
	}
	for i, link := range links {
		links[(i+1)%count].in, link.out = io.Pipe()
	}
	return links
}

// Connect is a [tensor.Connector].
func (l *Link) Connect() (tensor.Link, error) { return l, nil }

// Send implements [tensor.Link].
func (l *Link) Send(data []byte) error {
	if l.frozen.Load() {
		<-l.ended
	}
	if l.Sending != nil {
		l.Sending(data)
	}
	_, err := l.out.Write(data)
	return err
}

// Receive implements [tensor.Link].
func (l *Link) Receive(into []byte) error {
	_, err := io.ReadFull(l.in, into)
	return err
}

// Cut is the end of a process, of which its neighbours are told.
func (l *Link) Cut() {
	l.in.Close()
	l.out.Close()
}

// Freeze is a loss of power, of which they are not.
func (l *Link) Freeze() { l.frozen.Store(true) }
