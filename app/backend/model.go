package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
	"unicode/utf8"

	"sluice/app/backend/internal/wire"
	"sluice/engine/generate"
)

// savePatience is how long an unload waits for prefixes to be saved: some gigabytes, on a slow disk.
const savePatience = time.Minute

type loadRequest struct {
	pack    packID
	name    string      // that it was asked for by
	options LoadOptions // only those that cannot change while it is loaded
	stacked string      // a file to read the experts from instead
	untuned bool
	part    part
}

// Load brings a model into memory. Any other is gone before it starts, so the two never add up. A model that is there
// already takes a new budget, guard or prefix cache as it is. The progress may be nil.
func (b *Backend) Load(ctx context.Context, name string, options LoadOptions, progress func(Progress)) (loaded *Loaded, err error) {
	asked, err := b.loadRequest(name, options) // a mistyped name should not cost the model that is loaded
	if err != nil {
		return nil, err
	}
	defer b.precedence.goFirst()()
	err = b.inTurn(ctx, "loading", func(ctx context.Context) (err error) {
		loaded, err = b.ensureLoaded(ctx, asked, options, progress)
		return err
	})
	return loaded, err
}

func (b *Backend) loadRequest(name string, options LoadOptions) (loadRequest, error) {
	if err := options.Validate(); err != nil {
		return loadRequest{}, err
	}
	pack, err := b.identify(name)
	if err != nil {
		return loadRequest{}, err
	}
	part, err := b.firstPart(name)
	return loadRequest{pack: pack, name: name, options: b.fixedOptions(options), part: part}, err
}

// ensureLoaded needs the turn.
func (b *Backend) ensureLoaded(ctx context.Context, asked loadRequest, options LoadOptions, progress func(Progress)) (*Loaded, error) {
	if b.asked != asked {
		b.unload()
	}
	b.steer(func(o *LoadOptions) { *o = options })
	if !b.modelAnswers() || b.outgrown() || b.reachChanged() {
		b.unload()
		if err := b.load(ctx, asked, progress); err != nil {
			return nil, err
		}
	}
	return b.Status().Loaded, nil
}

// modelAnswers reports whether there is a worker that lives and can read its pack.
func (b *Backend) modelAnswers() bool {
	var loaded *Loaded
	if b.model == nil || b.model.call(b.closing, wire.Command{Ping: true}, Observer{}, &loaded) != nil || loaded == nil {
		return false
	}
	b.describe(loaded)
	return true
}

// describe takes the worker's word on the model, with the notes of its loading and the budget that was last ordered.
func (b *Backend) describe(loaded *Loaded) {
	b.changeStatus(func(s *Status) {
		if s.Loaded != nil {
			loaded.Notes = s.Loaded.Notes
		}
		loaded.Budget, s.Loaded = b.story.allowed.Budget, loaded
	})
}

// outgrown reports whether the budget has been lowered below the least that the model runs in.
func (b *Backend) outgrown() bool {
	b.statusLock.Lock()
	defer b.statusLock.Unlock()
	return b.status.Loaded != nil && b.standing.Least > b.story.allowed.Budget
}

// unloadWhenEnded unloads the model if its worker ends by itself.
func (b *Backend) unloadWhenEnded(p *process) {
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

// load leaves nothing behind if it fails.
func (b *Backend) load(ctx context.Context, asked loadRequest, progress func(Progress)) error {
	options := asked.options
	mode, notes, err := b.chooseBackend(ctx, options.Backend, progress)
	if err != nil {
		return err
	}
	build, err := b.buildKey(wire.Machine{})
	if err != nil {
		return fmt.Errorf("the model's process did not start (%w): keep the sluice command beside this program", err)
	}
	if b.reach, err = b.planReach(asked); err != nil {
		return err
	}
	place, err := b.startSplit(ctx, asked, progress)
	if err != nil {
		return err
	}
	if b.model, err = b.startWorker(b.stands); err != nil {
		return err
	}
	b.unloadWhenEnded(b.model)
	request := wire.Load{
		Library: asked.pack.library, Name: asked.pack.name, Title: asked.name, Lock: cmp.Or(b.workerLock, b.lockFile()),
		Holder: describeHolder("has " + asked.name + " loaded"),
		MLX:    mode, Home: b.config.Home, Build: build, Sink: options.Sink, Window: options.Window,
		Slots: options.Slots, Threads: cmp.Or(options.Threads, defaultThreads()), Stacked: asked.stacked,
		Policy: options.Policy, Predictor: options.Predictor, CountParent: b.config.InBudget, ParentSpare: b.config.Spare,
		Split: place,
	}
	if b.reach != nil {
		request.Remote = b.reach.options
	}
	if !asked.untuned && place == nil { // a split's machines must cut a prompt alike
		request.Tuned = b.tuned(asked.pack, mode, options.Threads)
	}
	var loaded Loaded
	if err = b.startGuarding(b.model, &request); err == nil {
		err = b.model.call(ctx, wire.Command{Load: &request}, Observer{Progress: progress}, &loaded)
	}
	if err != nil {
		b.dismiss()
		return err
	}
	b.asked, loaded.Notes = asked, append(append([]string{}, notes...), b.reachNotes(asked)...)
	loaded.Notes = append(loaded.Notes, splitNotes(&loaded)...)
	b.changeStatus(func(s *Status) { s.Resting, b.story.restingShort = "", false })
	b.describe(&loaded)
	b.steer(nil)
	return nil
}

func describeHolder(doing string) string {
	return fmt.Sprintf("%s (process %d) %s", filepath.Base(os.Args[0]), os.Getpid(), doing)
}

// Unload gives back all of the model's memory, once any reply has ended and its prefixes are saved.
func (b *Backend) Unload(ctx context.Context) error {
	defer b.precedence.goFirst()()
	return b.inTurn(ctx, "idle", func(context.Context) error {
		b.unload()
		return nil
	})
}

func (b *Backend) unload() {
	b.dismiss()
	b.changeStatus(func(s *Status) { s.Resting, b.story.restingShort = "", false })
}

// dismiss ends the model's worker, which saves its prefixes first.
func (b *Backend) dismiss() {
	if b.model == nil {
		return
	}
	if !b.model.dead && b.Status().Loaded != nil {
		ctx, cancel := context.WithTimeout(context.Background(), savePatience)
		defer cancel()
		_, _ = b.save(ctx) // what is not saved is only read again
	}
	unconfirmed := b.stopGuarding()
	b.model.stop()
	b.forgetLate(unconfirmed)
	b.model = nil
	b.changeStatus(func(s *Status) {
		s.Loaded, b.workerID, b.standing = nil, 0, wire.Standing{}
		b.story.endModel()
	})
}

// wake loads the resting model again, if there is one.
func (b *Backend) wake(ctx context.Context, progress func(Progress)) error {
	if b.Status().Resting == "" {
		return nil
	}
	pack, err := b.identify(b.asked.name)
	if err != nil {
		return err
	}
	return b.load(ctx, loadRequest{pack: pack, name: b.asked.name, options: b.asked.options, part: b.asked.part}, progress)
}

// Generate asks the loaded model for a reply, reusing what it shares with the last request. A cancel is no error: the
// result has the reply so far. A prompt that does not fit gets a [*FullError]. If the worker dies, the
// model is no longer loaded. A model that is resting is loaded again.
func (b *Backend) Generate(ctx context.Context, request Request, observer Observer) (*Result, error) {
	return b.generate(ctx, "", request, observer)
}

// generate refuses unless the loaded model is the one that is named, if one is.
func (b *Backend) generate(ctx context.Context, model string, request Request, observer Observer) (*Result, error) {
	if err := cmp.Or(request.Validate(), checkEncoding(&request)); err != nil {
		return nil, err
	}
	defer b.precedence.goFirst()()
	var result *Result
	err := b.inTurn(ctx, "generating", func(ctx context.Context) (err error) {
		if model != "" && b.asked.name != model {
			return errModelReplaced
		}
		switch err := b.wake(ctx, observer.Progress); {
		case err != nil:
			return err
		case b.model == nil && model != "":
			return errModelReplaced
		}
		result, err = b.askModel(ctx, request, observer)
		return err
	})
	if errors.Is(err, context.Canceled) {
		return cancelled(), nil
	}
	return result, err
}

// askModel needs the turn.
func (b *Backend) askModel(ctx context.Context, request Request, observer Observer) (*Result, error) {
	if b.model == nil {
		return nil, errors.New("no model is loaded: choose one first")
	}
	b.beforeReply()
	defer b.afterReply(request.Conversation)
	var generated wire.Generated
	err := b.model.callWithText(ctx, wire.Command{Generate: &request}, &request, observer, &generated)
	if b.model.dead {
		b.unload()
	} else if err == nil {
		b.describe(generated.Loaded)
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
	return b.expect(ctx, wire.Expect{TextBytes: textBytes, Storing: true})
}

func (b *Backend) expect(ctx context.Context, expected wire.Expect) error {
	return b.inTurn(ctx, "idle", func(ctx context.Context) error {
		if b.model == nil {
			return nil
		}
		return b.model.call(ctx, wire.Command{Expect: &expected}, Observer{}, new(bool))
	})
}

// CountTokens returns how many tokens a model would read for a request's messages, or for its raw prompt. The loaded
// model counts within its budget, once any reply but a guest's has ended, and refuses a text that has no room there with a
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
		done := b.precedence.goFirst()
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
		done()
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
		return generate.Blame(request.TextField(), errors.New("the text is not valid UTF-8: save it as UTF-8 and try again"))
	}
	return nil
}
