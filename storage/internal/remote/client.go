package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// Connections is the most that a source has open. It leaves one beside a model's reads, to look at the manifest.
	Connections = 13
	// ConnectionBytes is more than one takes: TLS's record buffers, net/http's, and the stacks of two goroutines.
	ConnectionBytes = 192 << 10
)

// Patience bounds a read.
type Patience struct {
	Stall    time.Duration // the longest wait for an answer, and then for each progressBytes of it
	Attempts int           // at each source
	Wait     time.Duration // before a source's second attempt; it grows fourfold
}

// The usual patience: of a reply that someone waits for, and of a download that could take hours.
var (
	ReplyPatience    = Patience{Stall: 4 * time.Second, Attempts: 3, Wait: 250 * time.Millisecond}
	DownloadPatience = Patience{Stall: 8 * time.Second, Attempts: 3, Wait: 500 * time.Millisecond}
)

// Identity tells the client's pack from any other.
type Identity struct {
	Matches func(manifest []byte) bool
	Limit   int64 // bytes; a longer manifest does not match
}

// Client reads one pack. It is safe for concurrent use.
type Client struct {
	endpoints []*endpoint
	patience  Patience
	identity  Identity

	closed     context.Context
	close      context.CancelFunc
	background sync.WaitGroup
	examining  singleflight.Group

	lock      sync.Mutex // guards standings, which are in the order of endpoints
	standings []standing
}

// NewClient returns a client, which must be closed. It does not use the network yet.
func NewClient(sources []Source, identity Identity, patience Patience) *Client {
	c := &Client{patience: patience, identity: identity, standings: make([]standing, len(sources))}
	c.closed, c.close = context.WithCancel(context.Background())
	for _, source := range sources {
		c.endpoints = append(c.endpoints, newEndpoint(source, Connections, patience.Stall))
	}
	return c
}

// Close drops the idle connections. No read may be in flight.
func (c *Client) Close() {
	c.close()
	c.background.Wait()
	for _, e := range c.endpoints {
		e.http.CloseIdleConnections()
	}
}

// Manifest returns the manifest of a pack that is not known yet, unless it has more than limit bytes.
func Manifest(ctx context.Context, source Source, limit int64, patience Patience) (data []byte, err error) {
	c := NewClient([]Source{source}, Identity{}, patience)
	defer c.Close()
	err = c.attempt(ctx, 0, func(e *endpoint) (err error) {
		data, err = e.manifest(ctx, limit)
		return err
	})
	return data, err
}

// Read passes a range to take. If that fails, as with [ErrWrongBytes], it is the source's fault,
// and take is called again with the range from its start. The last error names each source's fault and its remedy.
func (c *Client) Read(ctx context.Context, r Range, take func(io.Reader) error) error {
	return c.attempt(ctx, r.Length, func(e *endpoint) error { return e.get(ctx, r, take) })
}

// attempt makes a request of one source after another, in rounds, until it succeeds or none has an attempt left.
func (c *Client) attempt(ctx context.Context, bytes int64, request func(*endpoint) error) error {
	tries, faults := make([]int, len(c.endpoints)), make([]error, len(c.endpoints))
	for round := 1; ; round++ {
		for i, began := c.begin(tries, round, bytes); i >= 0; i, began = c.begin(tries, round, bytes) {
			err := request(c.endpoints[i])
			failure, blamed := errors.AsType[*fault](err)
			if c.end(i, began, bytes, err, blamed); !blamed {
				return err
			}
			if tries[i], faults[i] = round, failure; failure.lasting {
				tries[i] = c.patience.Attempts
			}
		}
		if !slices.ContainsFunc(tries, func(n int) bool { return n < c.patience.Attempts }) {
			return c.explain(ctx, faults)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(c.patience.Wait << (2 * (round - 1))):
		}
	}
}

// begin returns the source that is next in a round, or -1. It also looks whether those that have failed are back.
func (c *Client) begin(tries []int, round int, bytes int64) (chosen int, began float64) {
	c.lock.Lock()
	defer c.lock.Unlock()
	now := time.Now()
	if chosen = choose(c.standings, tries, round, now, bytes); chosen < 0 {
		return chosen, 0
	}
	for i := range c.standings {
		if s := &c.standings[i]; i != chosen && s.fault != nil && !s.looking && now.After(s.restEnds) {
			s.looking, s.rest = true, min(2*s.rest, mostRest)
			c.background.Go(func() { _ = c.look(c.closed, i) }) // so that no read waits for a source that is still down
		}
	}
	return chosen, c.standings[chosen].begin(now)
}

func (c *Client) end(i int, began float64, bytes int64, err error, blamed bool) {
	c.lock.Lock()
	defer c.lock.Unlock()
	s, now := &c.standings[i], time.Now()
	if err == nil {
		s.succeed(now, began, bytes)
	} else if s.advance(now, -1); blamed {
		s.fail(now, err)
	}
}

// look asks whether a source has the pack, and notes the answer in its standing.
func (c *Client) look(ctx context.Context, i int) error {
	_, err, _ := c.examining.Do(c.endpoints[i].URL, func() (any, error) { // reads tend to fail together
		data, err := c.endpoints[i].manifest(ctx, c.identity.Limit)
		if errors.Is(err, errTooLarge) || err == nil && !c.identity.Matches(data) {
			err = errReplaced
		}
		return nil, err
	})
	c.lock.Lock()
	defer c.lock.Unlock()
	s := &c.standings[i]
	if _, blamed := errors.AsType[*fault](err); blamed {
		s.fail(time.Now(), err)
	} else if err == nil {
		s.fault = nil
	}
	s.looking = false
	return err
}

// explain words the faults that ended a read. Bytes that do not belong are told from a pack that has been replaced.
func (c *Client) explain(ctx context.Context, faults []error) error {
	if len(faults) == 0 {
		return errors.New("it has no source: add one (`sluice remote NAME --add URL`)")
	}
	sentences := make([]string, len(faults))
	for i, err := range faults {
		if failure, _ := errors.AsType[*fault](err); failure.mismatch {
			if errors.Is(c.look(ctx, i), errReplaced) {
				err = errReplaced
			}
			c.lock.Lock()
			c.standings[i].fail(time.Now(), err)
			c.lock.Unlock()
		}
		sentences[i] = c.describe(i, err)
	}
	return cmp.Or(ctx.Err(), errors.New(strings.Join(sentences, "; and ")))
}

func (c *Client) describe(i int, fault error) string {
	return fmt.Sprintf("%s %v", c.endpoints[i].URL, fault)
}

// WrongBytes returns the error for a record of several ranges that does not match its checksum.
func (c *Client) WrongBytes(ctx context.Context, file string) error {
	return c.explain(ctx, slices.Repeat([]error{wrongBytes(file)}, len(c.endpoints)))
}

// Examine asks each source once whether it has the pack. One that has not answered when the context ends has stalled.
func (c *Client) Examine(ctx context.Context) {
	var looks sync.WaitGroup
	for i := range c.endpoints {
		looks.Go(func() {
			if err := c.look(ctx, i); err != nil && errors.Is(err, ctx.Err()) {
				c.lock.Lock()
				defer c.lock.Unlock()
				c.standings[i].fail(time.Now(), errStalled)
			}
		})
	}
	looks.Wait()
}

// Status is how a source has done since the client was made.
type Status struct {
	URL              string   `json:"url"`
	State            string   `json:"state"`             // "ok", or "failing" if its last request failed
	Problem          string   `json:"problem,omitempty"` // why it did, with the remedy
	BytesPerSecond   *float64 `json:"bytes_per_second"`  // lately, while it was being read; nil until it has been
	Reads            int64    `json:"reads"`
	TransferredBytes int64    `json:"transferred_bytes"` // by those reads, which are of whole records, padding included
}

// Statuses describes the sources, in their order.
func (c *Client) Statuses() []Status {
	c.lock.Lock()
	defer c.lock.Unlock()
	statuses := make([]Status, len(c.standings))
	for i, s := range c.standings {
		statuses[i] = Status{URL: c.endpoints[i].URL, State: "ok", Reads: s.reads, TransferredBytes: s.served}
		if s.seconds > 0 {
			statuses[i].BytesPerSecond = new(s.bytes / s.seconds)
		}
		if s.fault != nil {
			statuses[i].State, statuses[i].Problem = "failing", c.describe(i, s.fault)
		}
	}
	return statuses
}
