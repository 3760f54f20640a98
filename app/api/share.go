package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"sluice/app/api/internal/exchange"
	"sluice/app/backend"
)

const (
	packsRoute = "GET /packs/{name}/{file...}"
	// maxSenders is two clients' reads in flight, so that one that falls asleep holds up no other.
	maxSenders = 24
	// senderBytes covers the file's buffer of 128 KiB, the connection's of 32, the collector's lag and a thread.
	senderBytes = 320 << 10
	// maxReaders is ten clients' requests, being answered or waiting: what the connections' part of [SpareBytes] holds.
	maxReaders = 128
)

// shares are the packs that others may read. They have no part in the queue, and are open for as long as the server is.
type shares struct {
	packs   map[string]*backend.Shared
	senders *semaphore.Weighted
	readers atomic.Int32
}

func openShares(b *backend.Backend, names []string) (*shares, error) {
	s := &shares{packs: map[string]*backend.Shared{}, senders: semaphore.NewWeighted(maxSenders)}
	for _, name := range names {
		if s.packs[name] != nil {
			continue
		}
		pack, err := b.Share(name)
		if err != nil {
			s.close()
			return nil, fmt.Errorf("--share: %w", err)
		}
		s.packs[name] = pack
	}
	return s, nil
}

func (s *shares) close() {
	for _, pack := range s.packs {
		pack.Close()
	}
}

// bodyBytes returns how much the senders leave for the bodies that wait, so that both stay within [SpareBytes].
func (s *shares) bodyBytes() int64 {
	if len(s.packs) == 0 {
		return waitingBodyBytes
	}
	return waitingBodyBytes - maxSenders*senderBytes/bytesPerBodyByte
}

// open only compares the names with those of the packs and their files, so neither can be a path.
func (s *shares) open(name, file string) (io.ReadSeekCloser, string, *exchange.Error) {
	pack := s.packs[name]
	if pack == nil {
		return nil, "", &exchange.Error{Status: http.StatusNotFound, Code: "pack_not_found", Message: fmt.Sprintf(
			"no pack is shared as %.100q: use the URL that the server printed, or start it with --share NAME", name)}
	}
	content, etag, err := pack.Open(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, "", &exchange.Error{Status: http.StatusNotFound, Code: "file_not_found", Message: fmt.Sprintf(
			"the pack has no file %.100q: start from manifest.json, or give the folder's URL to `sluice import`", file)}
	case err != nil:
		return nil, "", unsent(err)
	}
	return content, etag, nil
}

func unsent(err error) *exchange.Error {
	return &exchange.Error{Status: http.StatusServiceUnavailable, Code: "pack_unavailable", Message: err.Error()}
}

// sendFile logs only failures, since a client reads hundreds of ranges a second.
func (s *Server) sendFile(w http.ResponseWriter, r *http.Request) {
	v, name := &visit{r: r, began: time.Now()}, r.PathValue("name")
	refuse := func(refusal *exchange.Error) {
		s.openai.Refuse(w, refusal)
		s.record(v, packsRoute, refusal)
	}
	if strings.Contains(r.Header.Get("Range"), ",") { // they would take memory by their number
		refuse(&exchange.Error{Status: http.StatusRequestedRangeNotSatisfiable, Field: "Range", Code: "several_ranges",
			Message: "Range: a request may have only one: send a request for each"})
		return
	}
	defer s.shares.readers.Add(-1)
	if s.shares.readers.Add(1) > maxReaders {
		w.Header().Set("Connection", "close")
		refuse(&exchange.Error{Status: http.StatusTooManyRequests, Code: "too_many_readers", Message: fmt.Sprintf(
			"%d requests for shared files are under way already: try again, with fewer at once", maxReaders)})
		return
	}
	if s.shares.senders.Acquire(r.Context(), 1) != nil {
		refuse(unsent(context.Cause(r.Context())))
		return
	}
	defer s.shares.senders.Release(1)
	content, etag, refusal := s.shares.open(name, r.PathValue("file"))
	if refusal != nil {
		refuse(refusal)
		return
	}
	defer content.Close()

	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("ETag", etag)
	t := &transfer{ResponseWriter: w, ReadSeeker: content, patience: s.patience.reader}
	http.ServeContent(t, r, "", time.Time{}, t)
	s.metrics.shared.WithLabelValues(name).Add(float64(t.sent))
	switch {
	case t.unread != nil: // the body falls short of its length, which closes the connection
		s.record(v, packsRoute, unsent(fmt.Errorf("%s could not be read (%w): run `sluice check %[1]s`", name, t.unread)))
	case t.unwritten != nil:
		s.metrics.countRequest(packsRoute, statusClientGone)
	default:
		s.metrics.countRequest(packsRoute, t.status)
	}
}

// transfer stands on both sides of [http.ServeContent], which tells nothing of how it went. The client has its time
// anew for each piece, so a file may take however long it takes.
type transfer struct {
	http.ResponseWriter
	io.ReadSeeker
	patience time.Duration

	status            int
	sent              int64
	unread, unwritten error
}

func (t *transfer) renewDeadline() {
	_ = http.NewResponseController(t.ResponseWriter).SetWriteDeadline(time.Now().Add(t.patience)) // a broken connection shows in the write
}

func (t *transfer) WriteHeader(status int) {
	t.status = status
	t.renewDeadline()
	t.ResponseWriter.WriteHeader(status)
}

func (t *transfer) Read(piece []byte) (int, error) {
	n, err := t.ReadSeeker.Read(piece)
	if !errors.Is(err, io.EOF) {
		t.unread = cmp.Or(t.unread, err)
	}
	t.renewDeadline()
	return n, err
}

// ReadFrom lets the response copy with a pooled buffer of its own.
func (t *transfer) ReadFrom(content io.Reader) (int64, error) {
	t.sent, t.unwritten = io.Copy(t.ResponseWriter, content)
	return t.sent, t.unwritten
}
