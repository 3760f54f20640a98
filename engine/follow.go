package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"sluice/engine/generate"
	"sluice/engine/internal/prefix"
	"sluice/engine/internal/ring"
)

// followerIdle is how long a machine goes without a call before it takes the reply to be over, and saves its states.
const followerIdle = time.Second

// errBehind says that a machine no longer has the states that a pass follows, or the room for it.
var errBehind = errors.New("the machine must resume anew")

// follower runs the layers of a machine that is not a split's first.
type follower struct {
	*Session
	reading     reading // as far as it has been told
	request     int64
	checkpoints []prefix.Entry // that the reading should leave
}

// Follow runs this machine's layers for the first machine of its split, and obeys its [Control] meanwhile. It returns
// nil when the context or the split ends.
func (m *Model) Follow(ctx context.Context, s *Session) error {
	ctx, cancel := m.split.ring.UntilBroken(ctx)
	defer cancel()
	f := &follower{Session: s}
	s.progress = f.report
	for {
		c, values, err := f.await(ctx)
		if ctx.Err() != nil || m.split.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		turn, endTurn := context.WithCancel(m.split.ring.Turn())
		stop := context.AfterFunc(ctx, endTurn)
		m.split.ring.Pass(f.answer(turn, c, values))
		stop()
		endTurn()
		if c.Pass != nil {
			m.releaseMessages(len(c.Pass.Tokens))
		}
	}
}

// next waits for a call.
func (s *Split) next(ctx context.Context) (*call, []float32, error) {
	select {
	case message := <-s.ring.Messages():
		return decodeCall(message)
	case <-s.Lost():
		return nil, nil, s.Err()
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

// await is next, with the model idle if it is long in coming.
func (f *follower) await(ctx context.Context) (c *call, values []float32, err error) {
	m := f.model
	select {
	case message := <-m.split.ring.Messages():
		return decodeCall(message)
	case <-ctx.Done():
	case <-time.After(followerIdle):
	}
	idle, arrived := context.WithCancel(ctx)
	received := make(chan struct{})
	go func() {
		defer close(received)
		defer arrived()
		c, values, err = m.split.next(idle)
	}()
	failed := m.Idle(idle)
	arrived()
	<-received
	return c, values, cmp.Or(failed, err)
}

func (f *follower) report(progress generate.Progress) {
	if split := f.model.split; progress.Stage == "paused" {
		split.ring.Report(ring.Report{Paused: int32(split.rank)})
	}
}

// answer acts on a call, and returns the message to pass on.
func (f *follower) answer(ctx context.Context, c *call, values []float32) (message []byte) {
	m, err := f.model, error(nil)
	f.replying = c.Resume != nil || c.Pass != nil
	defer func() { f.replying = false }()
	switch {
	case c.Failure != nil:
	case c.Resume != nil:
		err = m.obeying(func() error { return f.resumeAt(ctx, c.Resume) })
		m.lowerBudgetTokens(c)
	case c.Pass != nil:
		message, err = f.pass(ctx, c, values)
	case c.Save:
		_ = m.Save(ctx) // what is not saved is only read again
	case c.ForgetAll:
		m.forgetAll()
	case c.Forget != "":
		m.forget(c.Forget)
	}
	if err != nil {
		c.Failure = &failure{Rank: m.split.rank, Message: err.Error(), Again: errors.Is(err, errBehind) || errors.Is(err, ctx.Err())}
		if isOverBudget(err) {
			c.Failure.Full = f.overBudget(len(f.reading.tokens))
		}
	}
	if message == nil {
		return c.message()
	}
	return message
}

func (f *follower) resumeAt(ctx context.Context, asked *resuming) error {
	f.reading = reading{tokens: asked.Tokens, prompt: asked.Prompt, owner: asked.Owner, uncached: asked.Uncached}
	isNew := f.request != asked.Request
	f.request = asked.Request
	f.textBytes = textRoom(len(asked.Tokens) * textBytesPerToken) // for the call, which spells them out
	longest, err := f.resume(ctx, f.reading.noFurtherThan(asked.At), isNew, 0)
	if err != nil {
		return err
	}
	asked.At, asked.Longest = len(f.tokens), min(asked.Longest, f.orPending(longest))
	f.checkpoints, f.reading.uncached = f.planCheckpoints(f.reading), false
	return nil
}

// pass takes some activations through this machine's layers, and returns the message with their results.
func (f *follower) pass(ctx context.Context, c *call, values []float32) (message []byte, err error) {
	m, how := f.model, c.Pass
	if how.Start > len(f.reading.tokens) || len(how.Tokens) == 0 || len(values) != len(how.Tokens)*m.decoder.Width() {
		return nil, errGarbled
	}
	if how.Start+len(how.Tokens) > len(f.reading.tokens) {
		f.reading.tokens = append(f.reading.tokens[:how.Start], how.Tokens...)
	}
	f.incoming = values
	defer func() { f.incoming = nil }()
	finish := func(p *pass) (err error) {
		message, err = f.results(c, p)
		return f.finishAfter(p, false, err)
	}
	err = m.obeying(func() error {
		if err := f.prepare(ctx, how); err != nil {
			return err
		}
		if how.Step {
			return f.stepThen(ctx, how.Tokens[0], finish)
		}
		return m.control.untilShrunk(ctx, func(ctx context.Context) error {
			err := f.runPending(ctx, how.Tokens, f.checkpoints, func(layers int) {
				m.reportIfDue()
				m.split.ring.Report(ring.Report{Layers: int32(m.firstLayer + layers)})
			})
			if err != nil {
				return err
			}
			p := f.pending
			f.pending = nil
			defer m.backend.ReleaseScratch()
			return finish(p)
		})
	})
	if err != nil {
		return nil, err
	}
	return message, nil
}

// prepare makes room for a pass, and restores the states that it follows if the guard has taken them.
func (f *follower) prepare(ctx context.Context, how *passing) error {
	m, r, count := f.model, f.reading, len(how.Tokens)
	if how.Step && len(f.tokens) == how.Start && f.mayStep(len(r.tokens)) {
		return nil
	}
	if how.Step || f.pendingTokens() != count {
		f.abandon()
	}
	if count > m.memory.chunkTokens && !m.mayRun(f.need(len(r.tokens), count)) {
		return errBehind // and a shorter pass will be agreed on
	}
	if _, err := f.resume(ctx, r.noFurtherThan(how.Start), false, count); err != nil {
		return err
	}
	if m.split.ring.Report(ring.Report{Layers: int32(m.firstLayer)}); len(f.tokens) != how.Start {
		return errBehind
	}
	return nil
}

// results returns the message for the next machine, from a pass that has been through this one's layers.
func (f *follower) results(c *call, p *pass) (message []byte, err error) {
	m, ops := f.model, f.model.backend
	var values []float32
	switch isLast := m.split.rank == len(m.split.hosts)-1; {
	case !isLast:
		message, values = c.encode(len(p.tokens) * m.decoder.Width())
		err = readRows(ops, values, p.hidden...)
	case c.Pass.Logits:
		message, values = (&call{}).encode(m.decoder.Width())
		ops.Scope(func() { err = ops.Read(ops.LastRow(p.hidden[len(p.hidden)-1]), values) })
	default:
		message = (&call{}).message()
	}
	if err != nil {
		return nil, &ownFailure{err}
	}
	return message, nil
}
