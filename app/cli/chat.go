package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"

	"sluice/app/backend"
	"sluice/engine/generate"
)

const chatHelp = "Ctrl-C stops a reply. /new starts again, and /quit or Ctrl-D leaves."

// chat holds a conversation. Its messages come from the keyboard, or one a line from a pipe.
func (r *run) chat(ctx context.Context) error {
	if r.raw {
		return errors.New("--raw needs a prompt: give one, or leave --raw out to chat")
	}
	if err := r.request.Sampling.Validate(); err != nil {
		return err
	}
	loaded, err := r.loadModel(ctx)
	if err != nil {
		return err
	}
	interactive, next := isTerminal(os.Stdin), pipedMessages()
	if interactive {
		next = typedMessages()
		printNotes(describeLoaded(loaded), chatHelp)
		// From here Ctrl-C belongs to each reply in turn.
		ctx = context.WithoutCancel(ctx)
	} else {
		signal.Reset(os.Interrupt) // a read from a pipe cannot be cancelled
	}

	conversation := r.opening()
	for {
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
			conversation = r.opening()
		default:
			// A turn that fails leaves the conversation as it was.
			if conversation, err = r.turn(ctx, conversation, message, interactive); err != nil && !interactive {
				return err
			} else if err != nil {
				printNotes("sluice: " + err.Error())
			}
		}
	}
}

func (r *run) turn(ctx context.Context, conversation []backend.Message, message string, interactive bool) ([]backend.Message, error) {
	if interactive {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, os.Interrupt)
		defer stop()
	}
	if r.backend.Status().Loaded == nil { // its process died
		if _, err := r.loadModel(ctx); err != nil {
			return conversation, err
		}
	}
	request := r.request
	request.Messages = append(slices.Clip(conversation), backend.Message{Role: "user", Content: message})
	result, err := r.reply(ctx, request)
	if err != nil {
		return conversation, err
	}
	if interactive {
		printNotes(describeResult(result) + "\n")
	}
	if result.Text == "" && result.FinishReason == generate.FinishCancelled {
		return conversation, nil
	}
	return append(request.Messages, backend.Message{Role: "assistant", Content: result.Text}), nil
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
