package backend

import (
	"context"
	"slices"
	"time"

	"sluice/app/backend/internal/wire"
	"sluice/storage"
)

// Model is one entry of the library.
type Model struct {
	Name      string `json:"name"`
	ModelType string `json:"model_type"`
	Bytes     int64  `json:"bytes"`
	Problem   string `json:"problem,omitempty"` // why it cannot be opened
}

// ModelInfo describes a pack.
type ModelInfo struct {
	Model
	Source        string    `json:"source"`
	Imported      time.Time `json:"imported"`
	Folder        string    `json:"folder"`
	FormatVersion int       `json:"format_version"`

	DenseBytes   int64    `json:"dense_bytes"`
	DenseFormats []string `json:"dense_formats"`

	ExpertLayers    int      `json:"expert_layers"`
	ExpertsPerLayer int      `json:"experts_per_layer"`
	ExpertBytes     int64    `json:"expert_bytes"` // of them all
	ExpertFormats   []string `json:"expert_formats"`
}

// ImportRequest names a model to import.
type ImportRequest struct {
	Source   string `json:"source"`             // a folder, a file in it, owner/repo or its URL
	Name     string `json:"name,omitempty"`     // by default the source's
	Quantize string `json:"quantize,omitempty"` // "4", "8" or "none"
}

// Imported describes a new pack.
type Imported struct {
	Name  string   `json:"name"`
	Bytes int64    `json:"bytes"`
	Notes []string `json:"notes"` // sentences for the user
}

// Import adds a model to the library, once it has passed a trial run. The progress may be nil.
func (b *Backend) Import(ctx context.Context, request ImportRequest, progress func(Progress)) (*Imported, error) {
	var imported Imported
	command := wire.Command{Import: &wire.Import{
		Library: b.libraryDir(), Source: request.Source, Name: request.Name, Quantize: request.Quantize,
		Threads: defaultThreads(),
	}}
	if err := b.callOnce(ctx, command, progress, &imported); err != nil {
		return nil, err
	}
	return &imported, nil
}

// Models lists the library, by name. A damaged pack is listed with its problem.
func (b *Backend) Models() ([]Model, error) { return listed(b.library.List()) }

func listed(entries []storage.Entry, err error) ([]Model, error) {
	models := make([]Model, len(entries))
	for i, entry := range entries {
		models[i] = Model{Name: entry.Name, Bytes: entry.Bytes}
		if entry.Manifest != nil {
			models[i].ModelType = entry.Manifest.ModelType
		}
		if entry.Err != nil {
			models[i].Problem = entry.Err.Error()
		}
	}
	return models, err
}

// Info describes one model.
func (b *Backend) Info(name string) (*ModelInfo, error) {
	pack, err := b.library.Open(name)
	if err != nil {
		return nil, err
	}
	defer pack.Close()
	info := &ModelInfo{
		Model:  Model{Name: pack.Name, ModelType: pack.ModelType, Bytes: pack.Bytes()},
		Source: pack.Source, Imported: pack.Imported, Folder: pack.Dir, FormatVersion: pack.Version,
		ExpertLayers: len(pack.Experts), DenseFormats: []string{}, ExpertFormats: []string{},
	}
	note := func(formats *[]string, m storage.Matrix) {
		if m.Rows > 1 && !slices.Contains(*formats, m.String()) {
			*formats = append(*formats, m.String())
		}
	}
	for _, record := range pack.Dense {
		info.DenseBytes += storage.RecordSize(record.PartSizes())
		note(&info.DenseFormats, record.Matrix)
	}
	for _, layer := range pack.Experts {
		info.ExpertsPerLayer = max(info.ExpertsPerLayer, len(layer.Checksums))
		info.ExpertBytes += int64(len(layer.Checksums)) * storage.RecordSize(layer.PartSizes())
		for _, m := range []storage.Matrix{layer.Gate, layer.Up, layer.Down} {
			note(&info.ExpertFormats, m)
		}
	}
	return info, nil
}

// Check reads a whole pack against its checksums. The progress may be nil.
func (b *Backend) Check(ctx context.Context, name string, progress func(Progress)) error {
	pack, err := b.library.Open(name)
	if err != nil {
		return err
	}
	defer pack.Close()
	return pack.Check(ctx, progress)
}

// Remove deletes a model, or what an unfinished import of it left. A worker that has it loaded keeps its open files.
func (b *Backend) Remove(name string) error { return b.library.Remove(name) }
