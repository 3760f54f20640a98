package backend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/storage"
)

// Model is one entry of the library.
type Model struct {
	Name      string `json:"name"`
	ModelType string `json:"model_type"`
	Bytes     int64  `json:"bytes"`             // on this disk
	Problem   string `json:"problem,omitempty"` // why it cannot be opened

	RemoteBytes int64 `json:"remote_bytes"` // of experts that are on a server; 0 unless the model is remote

	Folder      string `json:"folder"`      // of the library, that holds it
	Unavailable bool   `json:"unavailable"` // its disk is unplugged

	source  string   // as in its manifest
	sources []string // of a remote model
}

// ModelInfo describes a pack.
type ModelInfo struct {
	Model
	Source        string    `json:"source"`
	Imported      time.Time `json:"imported"`
	Folder        string    `json:"folder"` // the pack's own
	FormatVersion int       `json:"format_version"`

	DenseBytes   int64    `json:"dense_bytes"`
	DenseFormats []string `json:"dense_formats"`

	ExpertLayers    int      `json:"expert_layers"`
	ExpertsPerLayer int      `json:"experts_per_layer"`
	ExpertBytes     int64    `json:"expert_bytes"` // of them all
	ExpertFormats   []string `json:"expert_formats"`

	TableBytes   int64    `json:"table_bytes"` // of embeddings that stay on disk
	TableFormats []string `json:"table_formats"`

	Remote *RemoteInfo `json:"remote,omitempty"` // nil for an ordinary model
	Split  *Hosts      `json:"split,omitempty"`  // nil if it loads on this machine alone

	origin string // as in its manifest
}

// Models lists the library, by name. A pack that is damaged or unavailable is listed with its problem. If two folders
// have one name, the later folder's model is called NAME@FOLDER.
func (b *Backend) Models() ([]Model, error) {
	all, taken := []Model{}, map[string]bool{}
	for _, s := range b.shelves() {
		models, err := b.modelsOn(s)
		if err != nil {
			return all, err
		}
		for _, model := range models {
			if taken[model.Name] {
				model.Name += s.tag
			}
			all, taken[model.Name] = append(all, model), true
		}
	}
	slices.SortFunc(all, func(a, b Model) int { return strings.Compare(a.Name, b.Name) })
	return all, nil
}

// place is where a model is.
type place struct {
	shelf
	name string // on that shelf
	gone error  // why it is unavailable, if it is
}

// place finds the model that [Backend.Models] lists under a name. It does not wake the disks of later folders.
func (b *Backend) place(name string) (place, bool) {
	bare, _, tagged := strings.Cut(name, "@")
	for _, s := range b.shelves() {
		if tagged && name != bare+s.tag {
			continue
		}
		if s.Holds(bare) {
			return place{shelf: s, name: bare}, true
		}
		if err := s.Available(); err != nil {
			for _, model := range b.recall(s.path, err) {
				if model.Name == bare {
					return place{s, bare, errors.New(model.Problem)}, true
				}
			}
		}
	}
	return place{}, false
}

func (b *Backend) notFound(name string) error {
	models, err := b.Models()
	if err != nil {
		return err
	}
	var names []string
	for _, model := range models {
		names = append(names, model.Name)
	}
	return storage.NotFound(name, names)
}

// find is place for a model that must be there now.
func (b *Backend) find(name string) (place, error) {
	at, found := b.place(name)
	if !found {
		return at, b.notFound(name)
	}
	return at, at.gone
}

// openPack also returns the library folder that holds the pack.
func (b *Backend) openPack(name string) (*storage.Pack, string, error) {
	at, err := b.find(name)
	if err != nil {
		return nil, "", err
	}
	pack, err := at.Open(at.name)
	return pack, at.path, err
}

// packID tells a pack from every other, and from an earlier one of its name.
type packID struct {
	library, name string
	imported      int64
	checksum      uint32 // of its first weight, for two imports within a second
	bytes         int64
}

func (b *Backend) identify(name string) (packID, error) {
	pack, library, err := b.openPack(name)
	if err != nil {
		return packID{}, err
	}
	defer pack.Close()
	return packID{library, pack.Name, pack.Imported.Unix(), pack.Dense[0].Checksum, pack.Bytes()}, nil
}

// Info describes one model.
func (b *Backend) Info(name string) (*ModelInfo, error) {
	pack, library, err := b.openPack(name)
	if err != nil {
		return nil, err
	}
	defer pack.Close()
	info := &ModelInfo{
		Model:  Model{Name: name, ModelType: pack.ModelType, Bytes: pack.Bytes() - pack.RemoteBytes(), RemoteBytes: pack.RemoteBytes(), Folder: library},
		Source: pack.Source, Imported: pack.Imported, Folder: pack.Dir, FormatVersion: pack.Version,
		ExpertLayers: len(pack.Experts), DenseFormats: []string{}, ExpertFormats: []string{}, TableFormats: []string{},
		origin: pack.Origin,
	}
	info.Split, _ = b.Split(name) // a load says what is wrong with one that cannot be read
	if pack.Remote != nil {
		info.Remote = b.describeRemote(name, pack)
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
	for _, table := range pack.Tables {
		info.TableBytes += table.Bytes()
		note(&info.TableFormats, table.Matrix)
	}
	return info, nil
}

// ImportedFrom returns a usable model that came from a source, however that is written, or nil. It uses no network.
func (b *Backend) ImportedFrom(source string) (*ModelInfo, error) {
	origin, err := storage.Origin(source)
	if err != nil {
		return nil, err
	}
	models, err := b.Models()
	for _, model := range models {
		if info, err := b.Info(model.Name); err == nil && info.origin == origin {
			return info, nil
		}
	}
	return nil, err
}

// Check reads all that this disk has of a pack against its checksums, and asks a remote one's sources whether they still
// have it. The progress may be nil.
func (b *Backend) Check(ctx context.Context, name string, progress func(Progress)) error {
	pack, _, err := b.openPack(name)
	if err != nil {
		return err
	}
	defer pack.Close()
	if err := pack.Check(ctx, progress); err != nil || pack.Remote == nil {
		return err
	}
	return b.checkSources(ctx, name, pack)
}

// Remove deletes a model, or what an unfinished import of it left. A worker that has it loaded keeps its open files.
func (b *Backend) Remove(name string) error {
	if at, found := b.place(name); found {
		if at.gone != nil {
			return fmt.Errorf("%w, or take that folder out of the library (`sluice folders remove`)", at.gone)
		}
		if pack, err := b.identify(name); err == nil {
			_ = b.removeTunings(pack) // one that stays is stale
		}
		_ = b.SetSplit(name, nil) // one that stays shows at the next load, with its remedy
		remote := at.Remains(at.name)
		err := at.Remove(at.name)
		if err == nil && remote != nil {
			b.dropRemote(remote)
		}
		_, _ = b.modelsOn(at.shelf) // so that it is not remembered
		return err
	}
	if discarded, err := b.discard(name); discarded || err != nil {
		return err
	}
	return b.notFound(name)
}
