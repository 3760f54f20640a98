package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/app/backend/internal/verify"
	"sluice/app/backend/internal/wire"
	"sluice/engine/generate"
	"sluice/storage"
)

const (
	verifiedTokens = 64
	// verifiedTokensWithoutGPU keeps the wait short: MLX's CPU build takes a second or more a token.
	verifiedTokensWithoutGPU = 8
	maxVerifiedTokens        = 4096
	// verifiedWords gives each expert enough tokens for a GPU's tiled kernels.
	verifiedWords = 256
	// maxOutgrown is the longest bound for which a prompt is made up.
	maxOutgrown = 1 << 18
	// warmUpBytes of the prompt are enough to compile a GPU's kernels.
	warmUpBytes = 2 << 10
)

type (
	// Verification says whether MLX and the CPU backend agree on a model.
	Verification = verify.Verification
	// VerifiedRun is one backend's part in it.
	VerifiedRun = verify.Run
)

// VerdictFault is the verdict that says that a backend is wrong. The others are "identical" and "near_tie".
const VerdictFault = verify.Fault

// VerifyOptions say what to compare the backends on. The zero value is a fair test, and the stored window does not apply.
type VerifyOptions struct {
	Prompt    string `json:"prompt,omitempty"` // by default one that outgrows the window
	Raw       bool   `json:"raw,omitempty"`    // with no chat template
	MaxTokens int    `json:"max_tokens,omitempty"`
	Sink      int    `json:"sink,omitempty"`
	Window    int    `json:"window,omitempty"`
	Budget    int64  `json:"budget,omitempty"`
	Threads   int    `json:"threads,omitempty"`
}

func (o VerifyOptions) load(backend string) LoadOptions {
	return LoadOptions{Backend: backend, Sink: o.Sink, Window: o.Window, Budget: o.Budget, Threads: o.Threads}
}

func (o VerifyOptions) validate() error {
	if err := o.load("cpu").Validate(); err != nil {
		return err
	}
	switch {
	case o.MaxTokens < 0 || o.MaxTokens > maxVerifiedTokens:
		return fmt.Errorf("max tokens is %d: give from 1 to %d", o.MaxTokens, maxVerifiedTokens)
	case o.Prompt == "" && o.Sink+o.Window > maxOutgrown:
		return fmt.Errorf("no built-in prompt outgrows a sink and window of over %d tokens: give a smaller window, or a prompt", maxOutgrown)
	case o.Prompt == "":
		return nil
	}
	request := o.request()
	return cmp.Or(request.Validate(), checkEncoding(&request))
}

func (o VerifyOptions) withDefaults(gpu bool) VerifyOptions {
	words, tokens := verifiedWords, verifiedTokens
	if !gpu {
		words, tokens = 0, verifiedTokensWithoutGPU
	}
	if o.MaxTokens = cmp.Or(o.MaxTokens, tokens); o.Prompt != "" {
		return o
	}
	if words = max(words, o.Sink+o.Window); words > 0 {
		o.Prompt = verify.Logbook(words)
	} else {
		o.Prompt = verify.Opening
	}
	o.Raw = o.Raw || !gpu // a template's own words would take minutes
	return o
}

// request is greedy, whatever the model's defaults, and has as many steps on both sides.
func (o VerifyOptions) request() Request {
	request := Request{
		Sampling:  generate.Sampling{Temperature: new(0.0), RepetitionPenalty: new(1.0), PresencePenalty: new(0.0), FrequencyPenalty: new(0.0)},
		MaxTokens: o.MaxTokens, IgnoreEOS: true, TopLogprobs: generate.MaxTopLogprobs, Uncached: true, Timed: true,
	}
	if o.Raw {
		request.Prompt = o.Prompt
	} else {
		request.Messages = []Message{{Role: "user", Content: o.Prompt}}
	}
	return request
}

// Verify runs one prompt on the CPU backend and then on MLX, each alone in memory, and compares the replies. A fault is a
// verdict; an error means that there is none. The progress may be nil, and its stages are words to show.
func (b *Backend) Verify(ctx context.Context, name string, options VerifyOptions, progress func(Progress)) (v *Verification, err error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	quantized, routed, err := b.packKind(name)
	if err != nil {
		return nil, err
	}
	if progress == nil {
		progress = func(Progress) {}
	}
	err = b.Measuring(ctx, func(ctx context.Context, rig Rig) error {
		device, err := b.usableMLX(ctx, progress)
		if err != nil {
			return err
		}
		gpu := device != "cpu"
		c := &comparison{rig: rig, name: name, options: options.withDefaults(gpu), warmUp: gpu, progress: progress}
		if v, err = c.run(ctx, verify.ToleranceFor(quantized, routed, gpu)); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if v.MLXDevice = device; !gpu {
			v.Notes = append(v.Notes, "MLX has no GPU here, so its times say nothing of a Mac's.")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (b *Backend) packKind(name string) (quantized, routed bool, err error) {
	pack, _, err := b.openPack(name)
	if err != nil {
		return false, false, err
	}
	defer pack.Close()
	quantized = slices.ContainsFunc(pack.Dense, func(r storage.DenseRecord) bool { return r.Quantized() }) ||
		slices.ContainsFunc(pack.Experts, func(l storage.ExpertLayer) bool { return l.Gate.Quantized() || l.Up.Quantized() || l.Down.Quantized() })
	return quantized, len(pack.Experts) > 0, nil
}

// usableMLX returns MLX's device, or says before anything is loaded why there is no MLX to compare with.
func (b *Backend) usableMLX(ctx context.Context, progress func(Progress)) (device string, err error) {
	machine, err := b.probe(ctx)
	if err != nil {
		return "", err
	}
	if machine.MLXProblem != "" {
		return "", fmt.Errorf("there is nothing to compare the CPU backend with, because MLX cannot be used here (%s): "+
			"see `sluice doctor`", machine.MLXProblem)
	}
	check, err := b.selfCheck(ctx, machine, progress)
	if err == nil && check.Mode == nil {
		err = fmt.Errorf("MLX failed its self-check, so models run on the CPU backend alone (%s): `sluice doctor` repeats the check", check.Problem)
	}
	return machine.MLXDevice, err
}

// comparison is one Verify under way.
type comparison struct {
	rig      Rig
	name     string
	options  VerifyOptions // with their defaults
	warmUp   bool
	progress func(Progress)
	notes    []string
}

func (c *comparison) run(ctx context.Context, tolerance verify.Tolerance) (*Verification, error) {
	cpu, err := c.reply(ctx, "cpu")
	if err != nil {
		return nil, err
	}
	mlx, err := c.reply(ctx, "mlx")
	var followed [][]generate.Logprob
	if err == nil {
		followed, err = c.follow(ctx, cpu, mlx)
	}
	if err != nil {
		return nil, fmt.Errorf("the model ran on the CPU backend, but not on MLX: %w", err)
	}
	v, err := verify.Judge(cpu, mlx, followed, tolerance)
	if err != nil {
		return nil, err
	}
	o := c.options
	v.Model, v.Sink, v.Window, v.Notes = c.name, o.Sink, o.Window, append(v.Notes, c.notes...)
	if read := cpu.PromptTokens + len(cpu.TokenIDs) - 1; o.Window > 0 && read <= o.Sink+o.Window {
		v.Notes = append(v.Notes, fmt.Sprintf("The %d tokens that were read fit the sink and window, so none was forgotten. "+
			"Leave the prompt out to test that.", read))
	}
	return v, nil
}

// reply loads the model on a backend, in place of the other, and runs the prompt.
func (c *comparison) reply(ctx context.Context, backend string) (*Result, error) {
	loading := c.stage(backend, "loading")
	loading(Progress{})
	loaded, err := c.rig.Load(ctx, c.name, c.options.load(backend), loading)
	if err != nil {
		return nil, err
	}
	if loaded.Backend != backend {
		return nil, fmt.Errorf("the model was loaded on %s, and not on %s", loaded.Backend, backend)
	}
	if c.notes = append(c.notes, loaded.Notes...); c.warmUp {
		short := c.options
		short.Prompt = strings.ToValidUTF8(short.Prompt[:min(len(short.Prompt), warmUpBytes)], "")
		short.MaxTokens = min(short.MaxTokens, 2)
		warming := c.stage(backend, "warming up")
		warming(Progress{})
		if _, err := c.generate(ctx, short, Observer{Progress: warming}); err != nil {
			return nil, err
		}
	}
	generating, pieces := c.stage(backend, "generating"), Progress{Total: int64(c.options.MaxTokens)}
	count := func(string) { // most tokens show as one piece of text
		pieces.Done = min(pieces.Done+1, pieces.Total)
		generating(pieces)
	}
	return c.generate(ctx, c.options, Observer{Progress: c.stage(backend, "reading the prompt"), Text: count, Reasoning: count})
}

// generate takes a reply that is cut short for a failure.
func (c *comparison) generate(ctx context.Context, options VerifyOptions, observer Observer) (*Result, error) {
	result, err := c.rig.Generate(ctx, options.request(), observer)
	if err == nil && len(result.TokenIDs) < options.MaxTokens {
		err = cmp.Or(ctx.Err(), fmt.Errorf("only %d of %d tokens fit the context and the budget: "+
			"ask for fewer (--max-tokens), shorten the prompt, or raise the budget", len(result.TokenIDs), options.MaxTokens))
	}
	return result, err
}

// follow returns MLX's log-probabilities along the CPU backend's reply, so that steps past a parting can be compared too.
func (c *comparison) follow(ctx context.Context, cpu, mlx *Result) (steps [][]generate.Logprob, err error) {
	if cpu.PromptTokens != mlx.PromptTokens {
		return nil, errors.New("the chat template gave another prompt the second time: try again, or leave it out (--raw)")
	}
	if last := len(cpu.TokenIDs) - 1; slices.Equal(cpu.TokenIDs[:last], mlx.TokenIDs[:last]) {
		return mlx.TopLogprobs, nil
	}
	score := &wire.Score{Request: c.options.request(), Reply: cpu.TokenIDs}
	observer := Observer{Progress: c.stage("mlx", "following the CPU's reply")}
	err = c.rig.b.model.callWithText(ctx, wire.Command{Score: score}, &score.Request, observer, &steps)
	return steps, err
}

// stage returns a function that reports progress under a backend's name and these words.
func (c *comparison) stage(backend, words string) func(Progress) {
	return func(p Progress) {
		if p.Stage != "paused" {
			p.Stage = strings.ToUpper(backend) + ": " + words
		}
		c.progress(p)
	}
}
