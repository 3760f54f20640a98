package backend

import (
	"cmp"
	"context"

	"sluice/app/backend/internal/tuning"
	"sluice/app/backend/internal/wire"
)

type (
	// Tuning is the record of one tuning of a model on a backend.
	Tuning = tuning.Result
	// Tuned is the values that a tuning kept.
	Tuned = tuning.Tuned
	// TuneChoice is one thing that a tuning tried values of.
	TuneChoice = tuning.Choice
	// TuneTrial is one value against the default.
	TuneTrial = tuning.Trial
)

// TuneOptions say how to tune a model. The first three are as in [LoadOptions].
type TuneOptions struct {
	Backend string `json:"backend,omitempty"`
	Budget  int64  `json:"budget,omitempty"`
	Guard   string `json:"guard,omitempty"`
	Inexact bool   `json:"inexact,omitempty"` // also keep a faster value that changes the last bits
}

// Tune times a model's choices on this machine, and stores the result for later loads. After a cancel or a failure the
// earlier result stands. The progress may be nil.
func (b *Backend) Tune(ctx context.Context, name string, o TuneOptions, progress func(Progress)) (*Tuning, error) {
	options := LoadOptions{Backend: o.Backend, Budget: o.Budget, Guard: o.Guard, PrefixCache: PrefixCacheOff}
	pack, err := b.identify(name)
	if err = cmp.Or(options.Validate(), err); err != nil {
		return nil, err
	}
	info, err := b.Info(name)
	if err == nil {
		err = info.NeedLocal("a tuning")
	}
	if err != nil {
		return nil, err
	}
	var result Tuning
	err = b.Measuring(ctx, func(ctx context.Context, _ Rig) error {
		b.steer(func(o *LoadOptions) { *o = options })
		if err := b.load(ctx, loadRequest{pack: pack, name: name, options: options, untuned: true}, progress); err != nil {
			return err
		}
		err := b.model.call(ctx, wire.Command{Tune: &wire.Tune{Inexact: o.Inexact}}, Observer{Progress: progress}, &result)
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		return b.storeTuning(pack, &result)
	})
	if err != nil {
		return nil, err
	}
	return &result, nil
}

// Tunings returns the results that loads of a model would use, at most one for each backend.
func (b *Backend) Tunings(name string) ([]Tuning, error) {
	pack, err := b.identify(name)
	if err != nil {
		return nil, err
	}
	results := []Tuning{}
	for _, backend := range tunedBackends {
		if result := b.storedTuning(pack, backend); result != nil {
			results = append(results, *result)
		}
	}
	return results, nil
}

// ForgetTuning returns a model to the defaults on both backends. If it is loaded with other values, it rests.
func (b *Backend) ForgetTuning(ctx context.Context, name string) error {
	pack, err := b.identify(name)
	if err == nil {
		err = b.removeTunings(pack)
	}
	if loaded := b.Status().Loaded; err != nil || loaded == nil || loaded.Name != name || loaded.Tuned == nil {
		return err
	}
	return b.Measuring(ctx, func(context.Context, Rig) error { return nil })
}

// tuned returns the values for a load, or nil if the model is untuned. Threads that the user has given win.
func (b *Backend) tuned(pack packID, mode *wire.MLXMode, threads int) *Tuned {
	backend := "cpu"
	if mode != nil {
		backend = "mlx"
	}
	result := b.storedTuning(pack, backend)
	if result == nil {
		return nil
	}
	if threads != 0 {
		result.Kept.Threads = 0
	}
	return &result.Kept
}
