package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sluice/app/backend"
	"sluice/engine/generate"
)

// run is one `sluice run`, as its flags describe it.
type run struct {
	backend *backend.Backend
	name    string

	loadFlags
	request    backend.Request // without its text
	promptFile string
	system     string
	toolsFile  string
	raw, json  bool

	resume, dropOldest bool
}

func runCommand() *cobra.Command {
	var r run
	command := &cobra.Command{
		Use:   "run NAME [PROMPT]",
		Short: "Answer a prompt, or chat if there is none",
		Example: `  sluice run granite-3.1-1b-a400m-instruct
  sluice run granite-3.1-1b-a400m-instruct --continue
  sluice run granite-3.1-1b-a400m-instruct "Why is the sky blue?" --budget 400MiB`,
		Args: arguments(1, 2),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&r.promptFile, "prompt-file", "", "read the prompt from this `FILE`, or - for standard input; PROMPT, if given, follows it")
	flags.StringVar(&r.system, "system", "", "the system prompt")
	flags.StringVar((*string)(&r.request.Thinking), "think", "", "on, off, low, medium or high, as far as the model allows, or default")
	flags.StringVar(&r.toolsFile, "tools", "", "offer the model the tools in this `FILE`, a JSON list in OpenAI's form")
	flags.BoolVar(&r.resume, "continue", false, "go on with the newest conversation in the history")
	flags.BoolVar(&r.dropOldest, "drop-oldest", false, "when a conversation fills the context, leave its oldest messages out")
	flags.BoolVar(&r.raw, "raw", false, "continue the prompt as it is, with no chat template")
	flags.BoolVar(&r.json, "json", false, "print the reply and its measurements as one JSON object")
	flags.IntVar(&r.request.TopLogprobs, "top-logprobs", 0, "with --json, list this many likeliest tokens at each step")
	flags.IntVar(&r.request.MaxTokens, "max-tokens", 0, "end the reply after this many tokens")
	flags.StringArrayVar(&r.request.Stop, "stop", nil, "end the reply before this `TEXT`; may be repeated")
	flags.BoolVar(&r.request.IgnoreEOS, "ignore-eos", false, "go on past end tokens")

	sampling := &r.request.Sampling
	settings := []func(){
		optional(flags, flags.Float64, &sampling.Temperature, "temperature", "0 is greedy (default: the model's, as for the next six)"),
		optional(flags, flags.Int, &sampling.TopK, "top-k", "draw from this many likeliest tokens; 0 for all"),
		optional(flags, flags.Float64, &sampling.TopP, "top-p", "draw from the likeliest tokens that add up to this probability"),
		optional(flags, flags.Float64, &sampling.MinP, "min-p", "draw from tokens at least this likely, relative to the best"),
		optional(flags, flags.Float64, &sampling.RepetitionPenalty, "repetition-penalty", "above 1 discourages tokens of the prompt and reply"),
		optional(flags, flags.Float64, &sampling.PresencePenalty, "presence-penalty", "subtract this from tokens that the reply has"),
		optional(flags, flags.Float64, &sampling.FrequencyPenalty, "frequency-penalty", "subtract this for each time that the reply has a token"),
		optional(flags, flags.Int64, &sampling.Seed, "seed", "make the draws repeatable"),
	}

	r.define(flags)

	command.RunE = withBackend(func(ctx context.Context, b *backend.Backend, args []string) (err error) {
		r.backend, r.name = b, args[0]
		for _, set := range settings {
			set()
		}
		if err := r.read(); err != nil {
			return err
		}
		if err := checkPositive(flags, "max-tokens", "slots", "threads"); err != nil {
			return err
		}
		for _, name := range []string{"system", "continue", "think", "tools"} {
			if r.raw && flags.Changed(name) {
				return fmt.Errorf("--%s needs the chat template, which --raw skips: leave one of them out", name)
			}
		}
		if flags.Changed("prompt-file") && r.promptFile == "" {
			return errors.New("--prompt-file is empty: name a text file, or - for standard input")
		}
		if r.request.Thinking == "default" {
			r.request.Thinking = ""
		}
		chats := len(args) == 1 && r.promptFile == ""
		if flags.Changed("tools") {
			if chats || r.resume {
				return errors.New("--tools is for a single prompt, since a chat cannot run them: give a prompt, without --continue")
			}
			if r.request.Tools, err = readTools(r.toolsFile); err != nil {
				return err
			}
		}
		if chats {
			return r.chat(ctx)
		}
		return r.answer(ctx, args[1:])
	})
	return command
}

// optional defines a flag, and returns a function that points target at its value if the user gave one.
func optional[T any](flags *pflag.FlagSet, define func(string, T, string) *T, target **T, name, usage string) func() {
	value := define(name, *new(T), usage)
	return func() {
		if flags.Changed(name) {
			*target = value
		}
	}
}

// answer replies to one prompt, which is kept in the history only if it continues a conversation.
func (r *run) answer(ctx context.Context, pieces []string) error {
	if r.promptFile != "" {
		text, err := readPromptFile(r.promptFile)
		if err != nil {
			return fmt.Errorf("--prompt-file: %w", err)
		}
		pieces = append([]string{text}, pieces...)
	}
	prompt, request := strings.Join(pieces, "\n\n"), r.request
	switch {
	case prompt == "":
		return errors.New("the prompt is empty: give some text, or none at all to chat")
	case r.resume:
		return r.continueWith(ctx, prompt)
	case r.raw:
		request.Prompt = prompt
	case r.system != "":
		request.Messages = []backend.Message{{Role: "system", Content: r.system}, {Role: "user", Content: prompt}}
	default:
		request.Messages = []backend.Message{{Role: "user", Content: prompt}}
	}
	if err := request.Validate(); err != nil {
		return err
	}
	if _, err := r.loadModel(ctx); err != nil {
		return err
	}
	ctx, out := r.newPrinter(ctx)
	result, err := r.backend.Generate(ctx, request, backend.Observer{Text: out.text, Reasoning: out.reasoning, Progress: out.progress.show})
	if err = cmp.Or(err, out.finish(ctx, result)); err == nil && result.FinishReason == generate.FinishCancelled {
		return context.Canceled
	}
	return err
}

func (r *run) loadModel(ctx context.Context) (*backend.Loaded, error) {
	if r.request.Thinking != "" { // checked first, since a load may take minutes
		allowed, err := r.backend.ThinkingChoices(ctx, r.name)
		if err = cmp.Or(err, r.request.Thinking.CheckAmong(allowed)); err != nil {
			return nil, err
		}
	}
	var progress meter
	loaded, err := r.backend.Load(ctx, r.name, r.load, progress.show)
	progress.clear()
	if err != nil {
		return nil, err
	}
	printNotes(loaded.Notes...)
	return loaded, nil
}
