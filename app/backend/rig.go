package backend

import (
	"cmp"
	"context"
)

// Rig is the model's place, lent to a measurement. It loads under the guard, and keeps no prefixes on disk.
type Rig struct{ b *Backend }

// Measuring runs work with no model loaded, while all other use of a model waits. A model that was loaded before is
// resting afterwards, so the next request loads it again.
func (b *Backend) Measuring(ctx context.Context, work func(context.Context, Rig) error) error {
	return b.inTurn(ctx, "measuring", func(ctx context.Context) error {
		asked, status := b.asked, b.Status()
		var options LoadOptions
		b.steer(func(o *LoadOptions) { options = *o })
		b.unload()
		defer func() {
			b.unload()
			b.asked = asked
			b.steer(func(o *LoadOptions) { *o = options })
			b.changeStatus(func(s *Status) {
				if s.Resting = status.Resting; status.Loaded != nil {
					s.Resting = status.Loaded.Name
				}
			})
		}()
		return work(ctx, Rig{b})
	})
}

// Load starts a model in a new process, in place of any other. The stored sink and window do not apply.
func (r Rig) Load(ctx context.Context, name string, options LoadOptions, progress func(Progress)) (*Loaded, error) {
	return r.LoadStacked(ctx, name, "", options, progress)
}

// LoadStacked is Load with the experts read from the stacked copy in a folder, unless that is "".
func (r Rig) LoadStacked(ctx context.Context, name, folder string, options LoadOptions, progress func(Progress)) (*Loaded, error) {
	b := r.b
	pack, err := b.identify(name)
	if err = cmp.Or(options.Validate(), err); err != nil {
		return nil, err
	}
	b.unload()
	options.PrefixCache = PrefixCacheOff
	b.steer(func(o *LoadOptions) { *o = options })
	if err := b.load(ctx, loadRequest{pack: pack, name: name, options: options, stacked: folder}, progress); err != nil {
		return nil, err
	}
	return b.Status().Loaded, nil
}

// Generate is [Backend.Generate] for the rig's model.
func (r Rig) Generate(ctx context.Context, request Request, observer Observer) (*Result, error) {
	if err := cmp.Or(request.Validate(), checkEncoding(&request)); err != nil {
		return nil, err
	}
	return r.b.askModel(ctx, request, observer)
}

// Unload ends the model's process.
func (r Rig) Unload() { r.b.unload() }
