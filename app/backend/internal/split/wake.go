package split

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// MLX waits for a neighbour for ever, takes whoever connects first for one, and cannot say who is missing. So until it is
// needed a machine listens on its port by itself, and is asked in two steps, in lines of JSON:
//
//	Terms  ->
//	       <-  its verdict, and then that of each later machine
//	true   ->  once every machine has agreed
//	       <-  a verdict, once its port and each later machine's are free for MLX
//	       ->  the end of the connection, once the first machine no longer waits for the split to start
//
// Each machine asks the next, since in a ring of cables that is the only one whose address it can reach.
// Builds that differ must be able to say so, so the terms and the verdict only ever gain keys.

const (
	// answerPatience is for each step of a machine that is there.
	answerPatience = 5 * time.Second
	// returnPatience is for one that is still unloading the model from last time.
	returnPatience = 8 * time.Second
	// relayPatience is longer than a machine takes to give up on the next.
	relayPatience = returnPatience + 3*answerPatience
	retryInterval = 100 * time.Millisecond
	maxHeardBytes = 64 << 10
)

// Terms are what a split's machines must agree on, and what the first decides for all.
type Terms struct {
	Hosts Hosts  `json:"hosts"`
	Pack  string `json:"pack"`  // a digest of its contents
	Build string `json:"build"` // of Sluice

	Sink   int `json:"sink"`
	Window int `json:"window"`
}

type verdict struct {
	Refusal string `json:"refusal"` // empty if it agrees
	Failure string `json:"failure"` // of a later machine, which it names
}

// Differences returns why a machine with these terms cannot work with one that has others, or nil.
func (t Terms) Differences(other Terms) error {
	switch {
	case t.Build != other.Build:
		return fmt.Errorf("the machines have different builds of Sluice (%.40q and %.40q): install the same one on each", other.Build, t.Build)
	case t.Pack != other.Pack:
		return errors.New("the machines have different packs of the model: import the same one on each, as from `sluice serve --share`")
	case t.Hosts.Backend != other.Hosts.Backend || !slices.Equal(t.Hosts.Addresses, other.Hosts.Addresses):
		return errors.New("the machines have different lists of hosts: give each the same list, in the same order")
	}
	return nil
}

// Wake returns once every other machine has agreed to the terms, and is about to connect through MLX. They are told
// when the context ends, which it must.
func Wake(ctx context.Context, terms Terms) error {
	start, err := ask(ctx, terms, terms.Hosts.Addresses[1:], func() {})
	if err != nil {
		return err
	}
	return start()
}

// ask offers terms to these machines through the first of them, and calls agreed for each that does. Unless one
// fails, the line stays open until the context ends.
func ask(ctx context.Context, terms Terms, addresses []string, agreed func()) (start func() error, err error) {
	if len(addresses) == 0 {
		return func() error { return nil }, nil
	}
	next := addresses[0]
	connection, err := dial(ctx, next)
	if err != nil {
		return nil, absent(ctx, next, err)
	}
	context.AfterFunc(ctx, func() { connection.Close() })
	l := newLine(connection)
	await := func(patience time.Duration) (err error) {
		var answer verdict
		switch err = l.hear(patience, &answer); {
		case err != nil:
			err = absent(ctx, next, err)
		case answer.Refusal != "":
			err = fmt.Errorf("%s refuses the split: %s", next, answer.Refusal)
		case answer.Failure != "":
			err = errors.New(answer.Failure)
		default:
			return nil
		}
		l.Close()
		return err
	}
	l.say(terms)
	for patience, left := answerPatience, len(addresses); left > 0; patience, left = relayPatience, left-1 {
		if err := await(patience); err != nil {
			return nil, err
		}
		agreed()
	}
	return func() error {
		l.say(true)
		return await(time.Duration(len(addresses)) * answerPatience)
	}, nil
}

func absent(ctx context.Context, address string, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%s, which has part of this model, does not answer (%w): run `sluice split` there, "+
		"or run the model on this machine alone (`sluice split NAME --off`)", address, cause)
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: answerPatience}
	for deadline := time.Now().Add(returnPatience); ; time.Sleep(retryInterval) {
		connection, err := dialer.DialContext(ctx, "tcp4", address)
		if !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(deadline) {
			return connection, err
		}
	}
}

// Start is the first machine's word that the split starts.
type Start struct {
	Terms
	Awaited context.Context // ends once that machine has loaded, given up or died
}

// Await listens on an address until the first machine offers terms that judge and the later machines accept, and starts
// the split. It calls listening once it does.
func Await(ctx context.Context, address string, listening func(), judge func(Terms) error) (Start, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", address)
	if err != nil {
		return Start{}, fmt.Errorf("cannot listen (%w): list one of this machine's addresses, with a free port", err)
	}
	freePort := sync.OnceFunc(func() { listener.Close() })
	defer freePort()
	defer context.AfterFunc(ctx, freePort)()
	for listening(); ; {
		connection, err := listener.Accept()
		if ctx.Err() != nil {
			return Start{}, ctx.Err()
		} else if err != nil {
			return Start{}, fmt.Errorf("waiting for the first machine: %w", err)
		}
		awaited, hangUp := context.WithCancel(ctx)
		context.AfterFunc(awaited, func() { connection.Close() })
		l := newLine(connection)
		if terms, starts := answer(awaited, l, address, judge, freePort); starts {
			go func() { l.awaitEnd(); hangUp() }()
			return Start{terms, awaited}, nil
		}
		hangUp()
	}
}

func answer(ctx context.Context, l line, address string, judge func(Terms) error, freePort func()) (terms Terms, starts bool) {
	if l.hear(answerPatience, &terms) != nil {
		return terms, false
	}
	if refusal := judge(terms); refusal != nil {
		l.say(verdict{Refusal: refusal.Error()})
		return terms, false
	}
	agreed, all := func() { l.say(verdict{}) }, terms.Hosts.Addresses
	agreed()
	start, err := ask(ctx, terms, all[slices.Index(all, address)+1:], agreed)
	if err == nil {
		if l.hear(relayPatience, &starts) != nil || !starts {
			return terms, false
		}
		err = start()
	}
	if err != nil {
		l.say(verdict{Failure: err.Error()})
		return terms, false
	}
	freePort()
	agreed()
	return terms, true
}

// line is a connection between two machines that are waking.
type line struct {
	net.Conn
	heard *bufio.Reader
}

func newLine(connection net.Conn) line {
	return line{connection, bufio.NewReader(io.LimitReader(connection, maxHeardBytes))}
}

// say leaves a broken line to show when it is next heard.
func (l line) say(value any) {
	if l.SetWriteDeadline(time.Now().Add(answerPatience)) == nil {
		_ = json.NewEncoder(l).Encode(value)
	}
}

func (l line) awaitEnd() {
	if l.SetReadDeadline(time.Time{}) == nil {
		_, _ = l.heard.ReadByte() // nothing more is said
	}
}

func (l line) hear(patience time.Duration, value any) error {
	if err := l.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	text, err := l.heard.ReadBytes('\n')
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}
