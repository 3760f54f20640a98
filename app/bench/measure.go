package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"sluice/app/backend"
	"sluice/app/bench/report"
	"sluice/engine/generate"
	"sluice/experts"
)

// pausePatience is how long a reply may wait for the guard to find room before its case is skipped.
const pausePatience = time.Minute

// placement says where a model keeps its experts. The zero value leaves it to the budget and the run's options.
type placement struct {
	slots     int
	policy    experts.Policy
	predictor experts.Predictor
	stacked   *os.File
}

// load starts the model cold, and returns the milliseconds that it took.
func (r *run) load(ctx context.Context, at placement) (millis *float64, err error) {
	r.rig.Unload()
	if err := r.evictPack(at.stacked); err != nil {
		return nil, fmt.Errorf("the pack could not be put out of the page cache: %w", err)
	}
	options, first, began := r.options.Load, r.loaded == nil, time.Now()
	options.Slots, options.Policy = at.slots, string(at.policy)
	options.Predictor = cmp.Or(string(at.predictor), options.Predictor)
	var loaded *backend.Loaded
	if at.stacked == nil {
		loaded, err = r.rig.Load(ctx, r.options.Model, options, nil)
	} else {
		loaded, err = r.rig.LoadStacked(ctx, r.options.Model, at.stacked, options, nil)
	}
	if err != nil {
		return nil, err
	}
	took := time.Since(began)
	if !first && !reflect.DeepEqual(loaded.Tuned, r.loaded.Tuned) {
		return nil, errors.New("the model's tuning changed during the run: start it again")
	}
	r.loaded, r.options.Load.Backend = loaded, loaded.Backend // so that no later load steps down to another
	if r.pace.load.add(1, took.Seconds()); first {
		err = r.prompts.chooseForm(ctx)
		r.report.Settings = append(r.report.Settings, loadFacts(loaded, r.rig.Guard(), r.prompts.form())...)
	}
	return new(inMillis(took)), err
}

func (r *run) evictPack(stacked *os.File) error {
	entries, err := os.ReadDir(r.pack.Dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || entry.IsDir() {
			continue
		}
		file, err := os.Open(filepath.Join(r.pack.Dir, entry.Name()))
		if err != nil {
			return err
		}
		if err := errors.Join(evict(file), file.Close()); err != nil {
			return err
		}
	}
	if stacked != nil {
		return evict(stacked)
	}
	return nil
}

// fits refuses a context that the loaded model cannot hold.
func (r *run) fits(tokens int) error {
	switch l := r.loaded; {
	case tokens > l.ContextTokens:
		return misfit(fmt.Sprintf("it takes %d tokens, and the model's context is %d", tokens, l.ContextTokens))
	case tokens > l.BudgetTokens:
		return misfit(fmt.Sprintf("it takes %d tokens, and the budget of %d MiB holds %d", tokens, l.Budget>>20, l.BudgetTokens))
	}
	return nil
}

// question is all that a reply's tokens may depend on.
type question struct {
	prompt
	tokens, seed int
	day          string // which some chat templates put in the prompt
}

func (q question) work() work { return asking(q.length, q.tokens) }

// reply is the answer to a question, and what was measured of it.
type reply struct {
	*backend.Result
	question question
	wall     float64  // in milliseconds from the request, as the caller saw it
	shown    *float64 // likewise, of the first visible text
	values   values   // those that the suite reports
}

// manner says how to ask. The zero value reads the whole prompt.
type manner struct {
	cached bool
	shown  func() // called when the first text is visible; may be nil
}

// ask has the loaded model answer. A reply that is cancelled has its tokens so far.
func (r *run) ask(ctx context.Context, q question, how manner) (*reply, error) {
	request, err := r.prompts.request(ctx, q.prompt)
	if err != nil {
		return nil, err
	}
	request.MaxTokens, request.IgnoreEOS, request.Timed, request.Uncached = q.tokens, true, true, !how.cached
	request.Sampling = generate.Sampling{ // every field, so that no default of the model's applies
		Seed: new(int64(q.seed)), Temperature: new(1.0), TopK: new(0), TopP: new(1.0), MinP: new(0.0),
		RepetitionPenalty: new(1.0), PresencePenalty: new(0.0), FrequencyPenalty: new(0.0),
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go r.giveUpIfPaused(ctx, stop)

	began := time.Now()
	q.day = began.Format(time.DateOnly)
	a := &reply{question: q, values: values{}}
	show := func(delta string) {
		if a.shown == nil && strings.TrimSpace(delta) != "" {
			if a.shown = new(inMillis(time.Since(began))); how.shown != nil {
				how.shown()
			}
		}
	}
	a.Result, err = r.rig.Generate(ctx, request, backend.Observer{Text: show, Reasoning: show})
	a.wall = inMillis(time.Since(began))
	if gaveUp, paused := errors.AsType[misfit](context.Cause(ctx)); paused {
		return nil, gaveUp
	}
	switch {
	case err != nil:
		return nil, err
	case a.Full:
		return nil, misfit(a.Notice)
	case len(a.TokenIDs) == 0:
		return nil, cmp.Or(ctx.Err(), context.Canceled)
	}
	r.pace.follow(a)
	return a, nil
}

// giveUpIfPaused stops a reply that has waited too long for memory.
func (r *run) giveUpIfPaused(ctx context.Context, stop context.CancelCauseFunc) {
	for ran, ticks := time.Now(), time.Tick(watchInterval); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-ticks:
			state := r.backend.Status().Guard.State
			paused := state == "paused" || state == "unloaded"
			if r.progress.waiting.Store(paused); !paused {
				ran = now
			} else if now.Sub(ran) > r.patience {
				stop(misfit(fmt.Sprintf("the guard paused the model, and found no room for it in %.0f s", r.patience.Seconds())))
			}
		}
	}
}

// askCold starts the model anew for one question.
func (r *run) askCold(ctx context.Context, at placement, q question) (*reply, error) {
	millis, err := r.load(ctx, at)
	if err != nil {
		return nil, err
	}
	a, err := r.ask(ctx, q, manner{})
	if err == nil {
		a.values[loadTime] = millis
	}
	return a, err
}

// gaps returns the milliseconds between consecutive tokens, to the microsecond.
func (a *reply) gaps() (gaps []float64) {
	for i, at := range a.Timing.TokenMillis[1:] {
		gaps = append(gaps, math.Round((at-a.Timing.TokenMillis[i])*1000)/1000)
	}
	return gaps
}

// tokensAfterShown counts the tokens that followed the first visible text. A token may show nothing, so that text is
// matched with the token nearest in time. The two processes' clocks are lined up at the reply's end.
func (a *reply) tokensAfterShown() int {
	if a.shown == nil {
		return 0
	}
	times := a.Timing.TokenMillis
	shown, nearest := *a.shown-(a.wall-times[len(times)-1]), 0
	for i, at := range times {
		if math.Abs(at-shown) < math.Abs(times[nearest]-shown) {
			nearest = i
		}
	}
	return len(times) - 1 - nearest
}

// with adds metrics to those that the reply's sample reports.
func (a *reply) with(ids ...string) *reply {
	if a != nil {
		all := a.measured()
		for _, id := range ids {
			a.values[id] = all[id]
		}
	}
	return a
}

func (a *reply) measured() values {
	perToken := func(total float64) *float64 { return report.Value(total / float64(len(a.TokenIDs)-1)) }
	host, guessed := a.Timing.DecodeTime, a.Timing.Prefetch
	all := values{
		decodeSpeed: a.DecodeTPS, prefillSpeed: a.PromptTPS, firstToken: a.TTFTMillis, firstText: a.shown, wallTime: &a.wall,
		reusedTokens: count(a.ReusedPrefixTokens), restoreTime: a.RestoreMillis, hitRate: a.CacheHitRate,
		bytesRead: count(a.SSDBytes), bytesPerToken: perToken(float64(a.Timing.DecodeBytes)),
		stallTime: perToken(1000 * host.Stall), layersTime: perToken(1000 * host.Layers), routingTime: perToken(1000 * host.Routing),
		expertsTime: perToken(1000 * host.Experts), logitsTime: perToken(1000 * host.Logits), samplingTime: perToken(1000 * host.Sampling),
		waits: perToken(float64(a.Timing.DecodeWaits)), operations: perToken(float64(a.Timing.DecodeOperations)),
		recall:      report.Value(float64(guessed.Foreseen) / float64(guessed.Choices)), // unavailable if nothing was guessed
		wastedBytes: perToken(float64(guessed.WastedBytes)), guessingShare: perToken(float64(guessed.Tokens)),
	}
	if a.PeakMemoryBytes != nil {
		all[peakMemory] = count(*a.PeakMemoryBytes)
	}
	if tokens := a.tokensAfterShown(); tokens > 0 {
		all[readerSpeed] = report.Value(1000 * float64(tokens) / (a.wall - *a.shown))
	}
	return all
}

// breakdown lists the metrics that explain a token's time. Only MLX has a device to give work to and wait for.
func (r *run) breakdown() []string {
	if r.loaded.Backend == "mlx" {
		return append([]string{waits, operations}, hostTimes...)
	}
	return hostTimes
}

func inMillis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func count[T int | int64](n T) *float64 { return new(float64(n)) }
