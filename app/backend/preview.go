package backend

import (
	"context"

	"sluice/app/backend/internal/wire"
)

type (
	// Fit says what a model takes of a budget.
	Fit = wire.Fit
	// Preview describes a model before it is imported.
	Preview = wire.Preview
)

// Preview says what importing would give, or refuses as importing would. It reads only headers and small files, and
// leaves the library as it is.
func (b *Backend) Preview(ctx context.Context, request ImportRequest) (*Preview, error) {
	job, into, err := b.planImport(request)
	if err != nil {
		return nil, err
	}
	measure, err := b.measurement(ctx, "auto")
	if err != nil {
		return nil, err
	}
	measure.Import = job
	var preview Preview
	if err := b.callOnce(ctx, wire.Command{Measure: measure}, nil, &preview); err != nil {
		return nil, err
	}
	preview.Source, preview.Folder, preview.FreeBytes = request.Source, into.path, into.FreeBytes()
	preview.NameTaken, preview.Notes = b.checkName(job.Name, into) != nil, append([]string{}, preview.Notes...)
	return &preview, nil
}

// Fit measures a model of the library, on the backend that would be chosen for it. It does not wait for the loaded model.
func (b *Backend) Fit(ctx context.Context, name string) (*Fit, error) {
	return b.fit(ctx, name, "auto")
}

func (b *Backend) fit(ctx context.Context, name, backend string) (*Fit, error) {
	pack, err := b.identify(name)
	if err != nil {
		return nil, err
	}
	key := loadRequest{pack: pack, options: LoadOptions{Backend: backend}}
	if fit, known := b.fits.Load(key); known {
		return new(fit.(Fit)), nil
	}
	measure, err := b.measurement(ctx, backend)
	if err != nil {
		return nil, err
	}
	measure.Library, measure.Name = pack.library, pack.name
	measure.Tuned = b.tuned(pack, measure.MLX, 0)
	var preview Preview
	if err := b.callOnce(ctx, wire.Command{Measure: measure}, nil, &preview); err != nil {
		return nil, err
	}
	b.fits.Store(key, preview.Fit)
	return &preview.Fit, nil
}

// measurement asks for the backend and threads that a load would have.
func (b *Backend) measurement(ctx context.Context, backend string) (*wire.Measure, error) {
	mode, _, err := b.chooseBackend(ctx, backend, nil)
	load := wire.Load{MLX: mode, CountParent: b.config.InBudget, Threads: defaultThreads(), Remote: b.cacheOptions(LoadOptions{})}
	return &wire.Measure{Load: load}, err
}
