package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"sluice/app/backend/internal/wire"
	"sluice/engine/generate"
	"sluice/experts"
)

const (
	// maxDefaultThreads is past the point where memory bandwidth, not arithmetic, limits decoding.
	maxDefaultThreads = 16
	maxThreads        = 256
)

// LoadOptions say how to run a model. The zero value chooses everything.
type LoadOptions struct {
	Backend string `json:"backend,omitempty"` // "auto", "mlx" or "cpu"
	Budget  int64  `json:"budget,omitempty"`  // bytes; by default from the memory that is available now
	Slots   int    `json:"slots,omitempty"`   // for each layer; by default as many as the budget holds
	Policy  string `json:"policy,omitempty"`  // "decay" or "lru"
	Threads int    `json:"threads,omitempty"` // of the CPU backend
}

func (o LoadOptions) validate() error {
	switch {
	case o.Backend != "" && o.Backend != "auto" && o.Backend != "mlx" && o.Backend != "cpu":
		return fmt.Errorf("there is no backend %q: choose auto, mlx or cpu", o.Backend)
	case o.Budget < 0:
		return fmt.Errorf("the budget is %d bytes: give a size such as 8GB", o.Budget)
	case o.Slots < 0:
		return fmt.Errorf("the slot count is %d: give at least 1", o.Slots)
	case o.Threads < 0 || o.Threads > maxThreads:
		return fmt.Errorf("the thread count is %d: give a number from 1 to %d", o.Threads, maxThreads)
	}
	_, err := experts.ParsePolicy(o.Policy)
	return err
}

type loadRequest struct {
	pack    packID
	name    string // that it was asked for by
	options LoadOptions
}

// Load brings a model into memory. Any other is gone before it starts, so the two never add up. The progress may be nil.
func (b *Backend) Load(ctx context.Context, name string, options LoadOptions, progress func(Progress)) (loaded *Loaded, err error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	pack, err := b.identify(name) // a mistyped name should not cost the model that is loaded
	if err != nil {
		return nil, err
	}
	asked := loadRequest{pack, name, options}
	err = b.inTurn(ctx, "loading", func(ctx context.Context) error {
		if b.asked != asked || !b.modelAnswers() {
			b.unload()
			if err := b.load(ctx, asked, progress); err != nil {
				b.unload()
				return err
			}
		}
		loaded = b.Status().Loaded
		return nil
	})
	return loaded, err
}

// modelAnswers reports whether there is a worker that lives and can read its pack.
func (b *Backend) modelAnswers() (well bool) {
	return b.model != nil && b.model.call(b.closing, wire.Command{Ping: true}, Observer{}, &well) == nil && well
}

// watch lets the gauge follow the model's worker, and unloads the model if the worker ends by itself.
func (b *Backend) watch(p *process) {
	b.changeStatus(func(*Status) { b.workerID = p.command.Process.Pid })
	p.divided = func(division wire.Division) { b.changeStatus(func(*Status) { b.division = division }) }
	go func() {
		<-p.ended
		_ = b.inTurn(context.Background(), "idle", func(context.Context) error { // which fails only after Close
			if b.model == p {
				b.unload()
			}
			return nil
		})
	}()
}

func (b *Backend) load(ctx context.Context, asked loadRequest, progress func(Progress)) error {
	options := asked.options
	mode, notes, err := b.chooseBackend(ctx, options.Backend, progress)
	if err != nil {
		return err
	}
	if b.model, err = b.startWorker(); err != nil {
		return err
	}
	b.watch(b.model)
	var loaded Loaded
	err = b.model.call(ctx, wire.Command{Load: &wire.Load{
		Library: asked.pack.library, Name: asked.pack.name, Title: asked.name, Lock: b.lockFile(),
		Holder: fmt.Sprintf("%s (process %d) has %s loaded", filepath.Base(os.Args[0]), os.Getpid(), asked.name),
		MLX:    mode, Budget: options.Budget, CountParent: b.config.InBudget,
		Slots: options.Slots, Threads: cmp.Or(options.Threads, defaultThreads()), Policy: options.Policy,
	}}, Observer{Progress: progress}, &loaded)
	if err != nil {
		return err
	}
	b.asked, loaded.Notes = asked, append([]string{}, notes...)
	b.changeStatus(func(s *Status) { s.Loaded = &loaded })
	return nil
}

// Unload gives back all of the model's memory, once any reply has ended.
func (b *Backend) Unload(ctx context.Context) error {
	return b.inTurn(ctx, "idle", func(context.Context) error {
		b.unload()
		return nil
	})
}

func (b *Backend) unload() {
	if b.model != nil {
		b.model.stop()
		b.model = nil
	}
	b.changeStatus(func(s *Status) { s.Loaded, b.workerID, b.division = nil, 0, wire.Division{} })
}

// Generate asks the loaded model for a reply, reusing what it shares with the last request. A cancel is no error: the
// result has the reply so far. A prompt that does not fit gets a [*FullError]. If the worker dies, the
// model is no longer loaded.
func (b *Backend) Generate(ctx context.Context, request Request, observer Observer) (*Result, error) {
	return b.generate(ctx, "", request, observer)
}

// generate refuses unless the loaded model is the one that is named, if one is.
func (b *Backend) generate(ctx context.Context, model string, request Request, observer Observer) (*Result, error) {
	if err := cmp.Or(request.Validate(), checkEncoding(&request)); err != nil {
		return nil, err
	}
	var generated wire.Generated
	err := b.inTurn(ctx, "generating", func(ctx context.Context) error {
		switch {
		case model != "" && (b.model == nil || b.asked.name != model):
			return errModelReplaced
		case b.model == nil:
			return errors.New("no model is loaded: choose one first")
		}
		err := b.model.callWithText(ctx, wire.Command{Generate: &request}, &request, observer, &generated)
		if b.model.dead {
			b.unload()
		} else if err == nil {
			generated.Loaded.Notes = b.Status().Loaded.Notes
			b.changeStatus(func(s *Status) { s.Loaded = generated.Loaded })
		}
		return err
	})
	if errors.Is(err, context.Canceled) {
		return cancelled(), nil
	}
	return generated.Result, err
}

// cancelled is the result of a reply that was stopped before it began.
func cancelled() *Result {
	return &Result{FinishReason: generate.FinishCancelled, ToolCalls: []generate.ToolCall{}, TokenIDs: []int32{}}
}

// MakeRoom takes room from the loaded model, if there is one, for a message that this process is about to read and to
// pass to [Backend.Ask]. The room is kept until the next reply. A message that has none gets a [*FullError].
func (b *Backend) MakeRoom(ctx context.Context, textBytes int) error {
	return b.inTurn(ctx, "idle", func(ctx context.Context) error {
		if b.model == nil {
			return nil
		}
		return b.model.call(ctx, wire.Command{Expect: &wire.Expect{TextBytes: textBytes, Storing: true}}, Observer{}, new(bool))
	})
}

// CountTokens returns how many tokens a model would read for a request's messages, or for its raw prompt. The loaded
// model counts within its budget, once any reply has ended, and refuses a text that has no room there with a
// [*FullError]. For any other a worker loads the tokenizer alone.
func (b *Backend) CountTokens(ctx context.Context, model string, request Request) (tokens int, err error) {
	if len(request.Messages) == 0 && request.Prompt == "" {
		return 0, nil
	}
	if err := cmp.Or(request.Validate(), checkEncoding(&request)); err != nil {
		return 0, err
	}
	pack, err := b.identify(model)
	if err != nil {
		return 0, err
	}
	command, counted := wire.Command{Count: &wire.Count{Library: pack.library, Name: pack.name, Request: request}}, false
	if loaded := b.Status().Loaded; loaded != nil && loaded.Name == model {
		err = b.inTurn(ctx, "idle", func(ctx context.Context) error {
			if b.model == nil || b.asked.pack != pack {
				return nil
			}
			err := b.model.callWithText(ctx, command, &request, Observer{}, &tokens)
			if counted = !b.model.dead; !counted {
				return nil
			}
			return err
		})
	}
	if err == nil && !counted {
		err = b.callOnce(ctx, command, nil, &tokens)
	}
	return tokens, err
}

// ThinkingChoices returns the thinking choices that a model allows beside its default. It need not be loaded.
func (b *Backend) ThinkingChoices(ctx context.Context, model string) (choices []generate.Thinking, err error) {
	if loaded := b.Status().Loaded; loaded != nil && loaded.Name == model {
		return loaded.Thinking, nil
	}
	pack, err := b.identify(model)
	if err == nil {
		err = b.callOnce(ctx, wire.Command{Thinking: &wire.Pack{Library: pack.library, Name: pack.name}}, nil, &choices)
	}
	return choices, err
}

// checkEncoding refuses bytes that JSON would silently replace on their way to the worker.
func checkEncoding(request *Request) error {
	if slices.ContainsFunc(request.Texts(), func(text *string) bool { return !utf8.ValidString(*text) }) {
		return errors.New("the text is not valid UTF-8: save it as UTF-8 and try again")
	}
	return nil
}
