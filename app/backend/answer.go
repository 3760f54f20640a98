package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"sluice/engine/generate"
	"sluice/history"
)

// saveInterval, with the time that a save takes, is the most of a reply that a kill can lose.
const saveInterval = 400 * time.Millisecond

var errModelReplaced = errors.New("another model was loaded in place of this conversation's: try again")

// AnswerOptions say how to run a conversation's model.
type AnswerOptions struct {
	Load LoadOptions
	// Request has no text or tools. Its sampling, token limit and thinking choice, where set, override the conversation's.
	Request Request
}

// ReplyObserver follows a reply. Any function may be nil.
type ReplyObserver struct {
	Text, Reasoning func(delta string) // which add up to the turn's Content and Reasoning
	Progress        func(Progress)     // loading, then reading
}

// Answer writes the reply that [Backend.Ask] began, loading its model if need be, and saves it as it streams.
//
// A failure, a full context and a cancel are in the turn's status. The error is for the history itself, and may come
// with a turn that could not be saved. The result is nil if the reply failed or its prompt did not fit.
func (b *Backend) Answer(ctx context.Context, replyID string, options AnswerOptions, o ReplyObserver) (*Turn, *Result, error) {
	b.chats.answering.RLock()
	defer b.chats.answering.RUnlock()
	store, saving := b.history(), context.WithoutCancel(ctx)
	thread, err := store.Begin(saving, replyID)
	if err != nil {
		return nil, nil, err
	}
	b.revive(thread.Conversation.ID)
	last := len(thread.Turns) - 1
	a := &answer{Backend: b, options: options, conversation: thread.Conversation, earlier: thread.Turns[:last], turn: thread.Turns[last]}
	a.conversation.Model = a.turn.Model

	var d draft
	stopSaving := d.keepSaved(func(content, reasoning string) error { return store.Save(saving, replyID, content, reasoning) })
	result, err := a.run(ctx, Observer{
		Text: d.appender(&d.content, o.Text), Reasoning: d.appender(&d.reasoning, o.Reasoning), Progress: o.Progress,
	})
	stopSaving()

	a.turn.Content, a.turn.Reasoning = d.content.String(), d.reasoning.String()
	if errors.Is(err, context.Canceled) {
		result, err = cancelled(), nil
	}
	a.conclude(result, err)
	return &a.turn, result, store.Finish(saving, a.turn)
}

// answer is one reply being written.
type answer struct {
	*Backend
	options      AnswerOptions
	conversation Conversation
	earlier      []Turn
	turn         Turn
	omitted      int
	lossy        bool
}

func (a *answer) run(ctx context.Context, observer Observer) (*Result, error) {
	defer a.precedence.goFirst()()
	const attempts = 5 // each lost only to a load that someone else asked for meanwhile
	for range attempts {
		loaded, err := a.Load(ctx, a.conversation.Model, a.options.Load, observer.Progress)
		if err != nil {
			return nil, err
		}
		result, err := a.generateWith(ctx, loaded, observer)
		if !errors.Is(err, errModelReplaced) {
			return result, err
		}
	}
	return nil, errModelReplaced
}

// generateWith leaves out as many old turns as it must and may.
func (a *answer) generateWith(ctx context.Context, model *Loaded, observer Observer) (result *Result, err error) {
	c, request := a.conversation, a.options.Request
	request.Sampling, request.MaxTokens = request.Or(generate.Sampling(c.Sampling)), cmp.Or(request.MaxTokens, c.MaxTokens)
	request.Conversation, a.lossy = c.ID, model.Lossy
	// The stored choice may have been made for another model.
	if stored := generate.Thinking(c.Thinking); slices.Contains(model.Thinking, stored) {
		request.Thinking = cmp.Or(request.Thinking, stored)
	}
	if model.Window > 0 {
		a.omitted = turnsPastWindow(a.earlier, model.Window)
	} else if c.DropOldest {
		if a.omitted, err = a.turnsToOmit(ctx, c, a.earlier, request, model.BudgetTokens); err != nil {
			return nil, err
		}
	}
	// A long text takes room of its own, so the limit can prove lower than it was said to be.
	for {
		result, err = a.generateFrom(ctx, model, request, observer)
		full, ok := errors.AsType[*FullError](err)
		if !ok || model.Window == 0 && !c.DropOldest {
			return result, err
		}
		var more int
		if model.Window > 0 {
			more = newestTurns(a.earlier, min(textBytes(a.earlier[a.omitted:])/2, keptBytes(model.Window)))
		} else if more, err = a.turnsToOmit(ctx, c, a.earlier, request, min(full.Limit, full.Tokens)); err != nil {
			return nil, err
		}
		if more <= a.omitted {
			return nil, full
		}
		a.omitted = more
	}
}

func (a *answer) generateFrom(ctx context.Context, model *Loaded, request Request, observer Observer) (*Result, error) {
	request.Messages = messagesOf(a.conversation.System, a.earlier[a.omitted:])
	if request.TextBytes() > generate.MaxTextBytes {
		const bytesPerToken = 4
		return nil, &FullError{Tokens: request.TextBytes() / bytesPerToken, Limit: model.BudgetTokens, Message: fmt.Sprintf(
			"the conversation has more than the %d MiB of text that a prompt may have: start a new one", generate.MaxTextBytes>>20)}
	}
	return a.generate(ctx, model.Name, request, observer)
}

// conclude gives the turn its status and figures.
func (a *answer) conclude(result *Result, err error) {
	t := &a.turn
	if full, ok := errors.AsType[*FullError](err); ok {
		t.Status, t.Error = history.Full, full.Message
		t.Figures = &Figures{PromptTokens: full.Tokens, Omitted: a.omitted, Full: true, LeastBudget: full.LeastBudget}
		return
	}
	if err != nil {
		t.Status, t.Error = history.Failed, err.Error()
		return
	}
	if t.Status = history.Finished; result.FinishReason == generate.FinishCancelled {
		t.Status = history.Stopped
	}
	if result.PromptTokens > 0 {
		t.Figures = &Figures{
			PromptTokens: result.PromptTokens, ReplyTokens: len(result.TokenIDs), Omitted: a.omitted,
			ReusedTokens: result.ReusedPrefixTokens, Lossy: a.lossy,
			DecodeTPS: result.DecodeTPS, TTFTMillis: result.TTFTMillis, CacheHitRate: result.CacheHitRate,
			Notice: result.Notice, Full: result.Full, LeastBudget: result.LeastBudget,
		}
		if result.FinishReason == generate.FinishLength && !result.Full {
			t.Figures.Notice = "Cut at this chat's token limit"
		}
	}
}

// draft is the text of a reply so far.
type draft struct {
	lock               sync.Mutex
	content, reasoning strings.Builder
}

func (d *draft) appender(part *strings.Builder, show func(string)) func(string) {
	return func(delta string) {
		d.lock.Lock()
		part.WriteString(delta)
		d.lock.Unlock()
		if show != nil {
			show(delta)
		}
	}
}

// keepSaved saves the draft by the clock, so that neither stalled tokens nor a slow observer can hold text back, nor a
// slow disk the tokens. A save that fails is made good by the next.
func (d *draft) keepSaved(save func(content, reasoning string) error) (stop func()) {
	stopped := make(chan struct{})
	var saver sync.WaitGroup
	saver.Go(func() {
		ticks, saved := time.Tick(saveInterval), 0
		for {
			select {
			case <-stopped:
				return
			case <-ticks:
			}
			d.lock.Lock()
			content, reasoning := d.content.String(), d.reasoning.String()
			d.lock.Unlock()
			if size := len(content) + len(reasoning); size > saved && save(content, reasoning) == nil {
				saved = size
			}
		}
	})
	return func() { close(stopped); saver.Wait() }
}
