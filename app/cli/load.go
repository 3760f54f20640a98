package main

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"sluice/app/backend"
)

const predictorUsage = "how to guess which experts to read early: none, transition, probe, lookahead, or auto for lookahead while that is faster"

// loadFlags say how to run a model.
type loadFlags struct {
	load        backend.LoadOptions
	budget      string
	prefixCache string
	remotes     []string
	remoteCache string
	given       func(flag string) bool
}

func (l *loadFlags) define(flags *pflag.FlagSet) {
	l.given = flags.Changed
	flags.StringVar(&l.load.Backend, "backend", "auto", "auto, mlx or cpu")
	flags.StringVar(&l.budget, "budget", "", "the most memory to use, as a `SIZE` such as 8GB, 512MiB or 25% (default: the guard's share of the machine)")
	flags.StringVar(&l.load.Guard, "guard", "", "how much to leave to other programs: a `PRESET`, shared, balanced or dedicated (default: balanced, or nothing with --budget)")
	flags.StringVar(&l.prefixCache, "prefix-cache", "", "the most that cached prefixes take on disk, as a `SIZE`, or off (default: see sluice prefixes)")
	flags.StringArrayVar(&l.remotes, "remote", nil, "also read a remote model's experts from the copy of its pack at this `URL`; may be repeated")
	flags.StringVar(&l.remoteCache, "remote-cache", "", "the most that remote experts take in the disk cache, as a `SIZE`, or off (default: see sluice remote)")
	flags.IntVar(&l.load.Window, "window", 0, "lossy: keep only this many latest tokens, and the sink, so that a chat never fills (default: off)")
	flags.IntVar(&l.load.Sink, "sink", backend.DefaultSink, "lossy: with --window, also keep this many first tokens")
	flags.IntVar(&l.load.Slots, "slots", 0, "expert slots for each layer (default: as many as the budget holds)")
	flags.StringVar(&l.load.Policy, "policy", "decay", "which expert leaves its slot: decay or lru")
	flags.StringVar(&l.load.Predictor, "predictor", "auto", predictorUsage)
	flags.IntVar(&l.load.Threads, "threads", 0, "threads of the CPU backend (default: the fast cores)")
}

// read completes the options, once the flags have been parsed.
func (l *loadFlags) read() (err error) {
	if l.given("budget") {
		if l.load.Budget, err = backend.ParseSize(l.budget); err != nil {
			return fmt.Errorf("--budget: %w", err)
		}
	}
	if l.given("prefix-cache") {
		if l.load.PrefixCache, err = parseCap(l.prefixCache); err != nil {
			return fmt.Errorf("--prefix-cache: %w", err)
		}
	}
	if l.given("remote-cache") {
		if l.load.RemoteCache, err = parseCap(l.remoteCache); err != nil {
			return fmt.Errorf("--remote-cache: %w", err)
		}
	}
	for _, url := range l.remotes {
		if err := l.load.AddRemote(url); err != nil {
			return fmt.Errorf("--remote: %w", err)
		}
	}
	switch {
	case l.given("guard") && l.load.Guard == "":
		return errors.New("--guard is empty: choose shared, balanced or dedicated")
	case l.given("window") && l.load.Window == 0:
		return fmt.Errorf("--window is 0: give at least %d, or leave it out", backend.MinWindow)
	case l.given("sink") && !l.given("window"):
		return errors.New("--sink needs --window: give both, or neither")
	case !l.given("window"):
		l.load.Sink = 0
	}
	if err = l.load.Validate(); err == nil && l.load.Window > 0 {
		printNotes(fmt.Sprintf("Bounded KV is lossy: the model sees only the first %d tokens and the latest %d.", l.load.Sink, l.load.Window))
	}
	return err
}

func checkPositive(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if value, _ := flags.GetInt(name); flags.Changed(name) && value < 1 {
			return fmt.Errorf("--%s is %d: give at least 1, or leave it out", name, value)
		}
	}
	return nil
}
