package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"

	"sluice/app/backend"
	"sluice/engine/generate"
)

const chatHelp = "Ctrl-C stops a reply. /new starts again, and /quit or Ctrl-D leaves."

// talk is the conversation that a run adds to.
type talk struct {
	*run
	conversation backend.Conversation // with no ID before its first message
	unanswered   string               // the last message, if the next is to take its place
	omitted      int                  // how many messages the last prompt left out
}

// chat holds a conversation. Its messages come from the keyboard, or one a line from a pipe.
func (r *run) chat(ctx context.Context) error {
	if r.raw {
		return errors.New("--raw needs a prompt: give one, or leave --raw out to chat")
	}
	t, loaded, err := r.startTalk(ctx)
	if err != nil {
		return err
	}
	input := &budgetedInput{Reader: os.Stdin, makeRoom: func(textBytes int) {
		// The message is then refused once its whole size is known.
		if ctx := context.WithoutCancel(ctx); r.backend.MakeRoom(ctx, textBytes) != nil {
			_ = r.backend.Unload(ctx) // which fails only after Close
		}
	}}
	interactive, next := isTerminal(os.Stdin), pipedMessages(input)
	if interactive {
		keys, restore, err := openKeyboard(input)
		if err != nil {
			return err
		}
		defer restore()
		next = keys.message
		printNotes(describeLoaded(loaded), chatHelp)
		// From here Ctrl-C belongs to each reply in turn.
		ctx = context.WithoutCancel(ctx)
	} else {
		signal.Reset(os.Interrupt) // a read from a pipe cannot be cancelled
	}

	for {
		debug.FreeOSMemory() // what the last message left, before its room goes back to the slots
		input.read = 0
		message, err := next()
		switch command := strings.TrimSpace(message); {
		case errors.Is(err, io.EOF), command == "/quit", command == "/exit", command == "/bye":
			return nil
		case err != nil:
			return err
		case command == "":
		case command == "/help":
			printNotes(chatHelp)
		case command == "/new":
			t = r.newTalk()
		case interactive:
			t.typedTurn(ctx, message)
		default:
			if _, err := t.turn(ctx, message); err != nil {
				return err
			}
		}
	}
}

// continueWith adds one message to the newest conversation.
func (r *run) continueWith(ctx context.Context, message string) error {
	t, _, err := r.startTalk(ctx)
	if err != nil {
		return err
	}
	result, err := t.turn(ctx, message)
	if err == nil && result.FinishReason == generate.FinishCancelled {
		return context.Canceled
	}
	return err
}

func (r *run) newTalk() *talk {
	return &talk{run: r, conversation: backend.Conversation{
		Model: r.name, System: r.system, Sampling: backend.Sampling(r.request.Sampling), MaxTokens: r.request.MaxTokens,
		Thinking: string(r.request.Thinking), DropOldest: r.dropOldest,
	}}
}

// startTalk reads the history before it loads the model, so that the budget counts the history's memory.
func (r *run) startTalk(ctx context.Context) (*talk, *backend.Loaded, error) {
	settings := r.request
	settings.Messages = []backend.Message{{Role: "system", Content: r.system}}
	if err := settings.Validate(); err != nil {
		return nil, nil, err
	}
	newest, err := r.backend.NewestConversation(ctx)
	if err != nil {
		return nil, nil, err
	}
	if r.resume && newest == "" {
		return nil, nil, errors.New("there is no conversation to go on with: leave --continue out to start one")
	}
	var thread *backend.Thread
	if r.resume {
		if thread, err = r.backend.Thread(ctx, newest); err != nil {
			return nil, nil, err
		}
	}
	t := r.newTalk()
	loaded, err := r.loadModel(ctx)
	if err == nil && r.resume {
		err = t.takeUp(ctx, thread)
	}
	return t, loaded, err
}

// takeUp goes on with a stored conversation. The flags that were given become its settings.
func (t *talk) takeUp(ctx context.Context, thread *backend.Thread) error {
	c := thread.Conversation
	c.Model, c.MaxTokens = t.name, cmp.Or(t.request.MaxTokens, c.MaxTokens)
	c.Sampling = backend.Sampling(t.request.Or(generate.Sampling(c.Sampling)))
	if t.given("system") {
		c.System = t.system
	}
	if t.given("think") {
		c.Thinking = string(t.request.Thinking)
	}
	if t.given("drop-oldest") {
		c.DropOldest = t.dropOldest
	}
	if last := len(thread.Turns) - 1; last > 0 && thread.Turns[last].Status == "full" && !c.DropOldest {
		t.unanswered = thread.Turns[last-1].ID
	}
	t.conversation = c
	printNotes(fmt.Sprintf("Going on with %q.", c.Title))
	return t.backend.UpdateConversation(ctx, c)
}

func (t *talk) typedTurn(ctx context.Context, message string) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	if result, err := t.turn(ctx, message); err != nil {
		printNotes("sluice: " + err.Error())
	} else {
		printNotes(describeResult(result) + "\n")
	}
}

// turn stores a message and prints its reply. One that gets no reply stays in the history, as a branch that ends there.
func (t *talk) turn(ctx context.Context, message string) (*backend.Result, error) {
	if t.backend.Status().Loaded == nil { // it is resting, its process died, or it made way for the message
		debug.FreeOSMemory()
		if _, err := t.loadModel(ctx); err != nil {
			return nil, err
		}
	}
	if err := t.backend.MakeRoom(ctx, len(message)); err != nil {
		return nil, err
	}
	thread, err := t.backend.Ask(ctx, backend.Question{Conversation: t.conversation, Replace: t.unanswered, Text: message})
	if err != nil {
		return nil, err
	}
	last := len(thread.Turns) - 1
	ctx, out := t.newPrinter(ctx)
	t.conversation, t.unanswered = thread.Conversation, thread.Turns[last-1].ID
	reply, result, err := t.backend.Answer(ctx, thread.Turns[last].ID, backend.AnswerOptions{Load: t.load, Request: t.request},
		backend.ReplyObserver{Text: out.text, Reasoning: out.reasoning, Progress: out.progress.show})
	switch err = cmp.Or(err, out.finish(ctx, result)); {
	case err != nil:
		return nil, err
	case reply.Status == "full" && last > 1 && !t.conversation.DropOldest && t.load.Window == 0:
		return nil, fmt.Errorf("%s\nTo leave the oldest messages out instead, run with --continue --drop-oldest", reply.Error)
	case reply.Content != "", reply.Status == "finished":
		t.unanswered = ""
	}
	if result == nil {
		return nil, errors.New(reply.Error)
	}
	if f := reply.Figures; f != nil && f.Omitted != t.omitted {
		if t.omitted = f.Omitted; f.Omitted > 0 {
			printNotes(fmt.Sprintf("The first %d messages no longer fit, and are left out.", f.Omitted))
		}
	}
	return result, nil
}

func describeLoaded(loaded *backend.Loaded) string {
	text := fmt.Sprintf("%s on %s, within %s", loaded.Name, strings.ToUpper(loaded.Backend), size(loaded.Budget))
	if loaded.ResidentShare != nil {
		text += fmt.Sprintf(", with %.0f%% of its experts in memory", 100**loaded.ResidentShare)
	}
	return text + "."
}

func describeResult(result *backend.Result) string {
	facts := []string{fmt.Sprintf("%d tokens", len(result.TokenIDs))}
	for _, figure := range []struct {
		value  *float64
		factor float64
		format string
	}{
		{result.DecodeTPS, 1, "%.1f tokens/s"},
		{result.TTFTMillis, 0.001, "first after %.2f s"},
		{result.CacheHitRate, 100, "%.0f%% hits"},
	} {
		if figure.value != nil {
			facts = append(facts, fmt.Sprintf(figure.format, *figure.value*figure.factor))
		}
	}
	if result.FinishReason == generate.FinishCancelled {
		facts = append(facts, "stopped")
	}
	return "[" + strings.Join(facts, ", ") + "]"
}
