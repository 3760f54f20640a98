package backend

import (
	"cmp"
	"fmt"
	"slices"

	"sluice/engine/guard"
	"sluice/experts"
	"sluice/history/prefixes"
)

const (
	// maxDefaultThreads is past the point where memory bandwidth, not arithmetic, limits decoding.
	maxDefaultThreads = 16
	maxThreads        = 256
)

// Sizes of the prefix cache on disk, in bytes.
const (
	// DefaultPrefixCache holds several long documents for a large model, and is small beside such a model's pack.
	DefaultPrefixCache = 4 << 30
	MinPrefixCache     = prefixes.LeastCap
	// PrefixCacheOff stands for a size in [LoadOptions].
	PrefixCacheOff = -1
)

// Limits of bounded KV, in tokens.
const (
	DefaultSink = 4
	MaxSink     = 1024
	MinWindow   = 16
	MaxWindow   = 1 << 20
)

// LoadOptions say how to run a model. The zero value follows the settings, and chooses the rest.
type LoadOptions struct {
	Backend string `json:"backend,omitempty"` // "auto", "mlx" or "cpu"
	Slots   int    `json:"slots,omitempty"`   // for each layer; by default as many as the budget holds
	Policy  string `json:"policy,omitempty"`  // "decay" or "lru"
	Threads int    `json:"threads,omitempty"` // of the CPU backend
	Sink    int    `json:"sink,omitempty"`    // only with a window
	Window  int    `json:"window,omitempty"`  // tokens of bounded KV, which is lossy

	Predictor string `json:"predictor,omitempty"` // one of experts.Predictors

	// These concern only a remote model.
	Remote      Secret `json:"-"`                      // more sources: see [LoadOptions.AddRemote]
	RemoteCache int64  `json:"remote_cache,omitempty"` // bytes on disk, or RemoteCacheOff

	// These can change while the model is loaded.
	Budget      int64  `json:"budget,omitempty"`       // bytes
	Guard       string `json:"guard,omitempty"`        // a preset
	PrefixCache int64  `json:"prefix_cache,omitempty"` // bytes on disk, or PrefixCacheOff
}

// Validate refuses options that no model could take.
func (o LoadOptions) Validate() error {
	switch {
	case o.Backend != "" && o.Backend != "auto" && o.Backend != "mlx" && o.Backend != "cpu":
		return fmt.Errorf("there is no backend %q: choose auto, mlx or cpu", o.Backend)
	case o.Budget < 0:
		return fmt.Errorf("the budget is %d bytes: give a size such as 8GB", o.Budget)
	case o.Slots < 0:
		return fmt.Errorf("the slot count is %d: give at least 1", o.Slots)
	case o.Threads < 0 || o.Threads > maxThreads:
		return fmt.Errorf("the thread count is %d: give a number from 1 to %d", o.Threads, maxThreads)
	case o.Guard != "" && !slices.Contains(guard.Presets(), o.Guard):
		return fmt.Errorf("there is no guard %q: choose shared, balanced or dedicated", o.Guard)
	case o.Sink != 0 && o.Window == 0:
		return fmt.Errorf("a sink of %d tokens needs a window: give one (--window), or leave the sink out", o.Sink)
	}
	_, noPolicy := experts.ParsePolicy(o.Policy)
	_, noPredictor := experts.ParsePredictor(o.Predictor)
	err := cmp.Or(noPolicy, noPredictor)
	if o.PrefixCache != 0 && o.PrefixCache != PrefixCacheOff {
		err = cmp.Or(err, checkPrefixCache(o.PrefixCache))
	}
	if o.RemoteCache != 0 && o.RemoteCache != RemoteCacheOff {
		err = cmp.Or(err, checkRemoteCache(o.RemoteCache))
	}
	return cmp.Or(err, checkBound(o.Sink, o.Window))
}

func checkPrefixCache(bytes int64) error {
	if bytes < MinPrefixCache {
		return fmt.Errorf("the prefix cache is %d bytes: give at least %d MB, or turn it off", bytes, MinPrefixCache/1_000_000)
	}
	return nil
}

func checkBound(sink, window int) error {
	switch {
	case sink < 0 || sink > MaxSink:
		return fmt.Errorf("the sink is %d tokens: give from 0 to %d", sink, MaxSink)
	case window != 0 && (window < MinWindow || window > MaxWindow):
		return fmt.Errorf("the window is %d tokens: give from %d to %d, or none", window, MinWindow, MaxWindow)
	}
	return nil
}

// fixedOptions returns the options whose change needs a new load.
func (b *Backend) fixedOptions(o LoadOptions) LoadOptions {
	o.Budget, o.Guard, o.PrefixCache = 0, "", 0
	if settings := b.Settings(); o.Window == 0 && settings.Window > 0 && !b.config.FlagsOnly {
		o.Sink, o.Window = settings.Sink, settings.Window
	}
	return o
}

// prefixCap returns the most that prefixes may take on disk, or 0 if they are not kept there.
func (o LoadOptions) prefixCap(settings Settings) int64 {
	return max(cmp.Or(o.PrefixCache, settings.PrefixCap()), 0)
}

// rules returns the guard's rules and their name, which is "" for a budget alone. The budget is 0 if it is automatic and
// the memory is not known.
func (b *Backend) rules(o LoadOptions, settings Settings, memory guard.Memory) (rules guard.Rules, name string) {
	if !b.config.FlagsOnly {
		o.Budget, o.Guard = cmp.Or(o.Budget, settings.Budget), cmp.Or(o.Guard, settings.Guard)
	}
	if memory.Total > 0 { // or what can never fit would wait for ever, and not be refused
		o.Budget = min(o.Budget, memory.Total)
	}
	if o.Guard == "" && o.Budget > 0 {
		return guard.Rules{Budget: o.Budget}, ""
	}
	name = cmp.Or(o.Guard, guard.Balanced)
	if rules = guard.Preset(name, memory); name == customGuard {
		rules.LeaveFree, rules.SwapAllowed = settings.LeaveFree, settings.SwapAllowed
	}
	rules.Budget = cmp.Or(o.Budget, rules.Budget)
	return rules, name
}

// Preset is one of the guard's presets on this machine. The sizes are bytes.
type Preset struct {
	Name        string `json:"name"`
	Budget      int64  `json:"budget"` // the automatic one
	LeaveFree   int64  `json:"leave_free"`
	SwapAllowed int64  `json:"swap_allowed"`
}

// Presets lists the presets, from the one that takes least. There are none if memory cannot be measured.
func (b *Backend) Presets() []Preset {
	presets := []Preset{}
	if r, err := b.config.Probe(); err == nil {
		for _, name := range guard.Presets() {
			rules := guard.Preset(name, r.Memory)
			presets = append(presets, Preset{name, rules.Budget, rules.LeaveFree, rules.SwapAllowed})
		}
	}
	return presets
}
