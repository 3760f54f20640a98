package backend

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"sluice/app/backend/internal/wire"
	"sluice/storage"
)

// ImportRequest names a model to import.
type ImportRequest struct {
	Source   string `json:"source"`             // a folder, a file in it, owner/repo, its URL, or the URL of a pack
	Name     string `json:"name,omitempty"`     // by default the source's
	Quantize string `json:"quantize,omitempty"` // "4", "8" or "none"
	// Keep is how many percent of the experts of a pack on a server come to this disk, and Key is that server's, in place
	// of SLUICE_REMOTE_KEY. Credentials that worked are remembered.
	Keep float64 `json:"keep,omitempty"`
	Key  Secret  `json:"key,omitempty"`
	// Folder is where the pack goes, and joins the library if it is new. By default it is where an unfinished import
	// of the name is, or else the settings' ImportFolder.
	Folder string `json:"folder,omitempty"`
	// KeepNothing lets an interrupted import of a folder start again, rather than hold disk space so that it can be
	// resumed. A download is always kept.
	KeepNothing bool `json:"-"`
}

// Imported describes a new pack.
type Imported struct {
	Name  string   `json:"name"`
	Bytes int64    `json:"bytes"` // on this disk
	Notes []string `json:"notes"` // sentences for the user
}

// Unfinished is an import that was cancelled or interrupted. Importing its request resumes it, and removing the
// request's name discards it.
type Unfinished struct {
	Request ImportRequest `json:"request"`
	Bytes   int64         `json:"bytes"` // of disk that it holds
}

// Import adds a model to the library, once it has passed a trial run. The progress may be nil.
func (b *Backend) Import(ctx context.Context, request ImportRequest, progress func(Progress)) (*Imported, error) {
	job, into, err := b.planImport(request)
	if err != nil {
		return nil, err
	}
	if err := b.checkName(job.Name, into); err != nil {
		return nil, fmt.Errorf("cannot import %s: %w", storage.Shown(request.Source), err)
	}
	if err := b.AddFolder(into.path); err != nil {
		return nil, err
	}
	var imported Imported
	if job.Access != (storage.Access{}) {
		progress = b.rememberOnceAdmitted(storage.Source{URL: job.Source, Access: job.Access}, progress)
		defer b.forgetAccess(job.Source) // unless something is left that needs it
	}
	if err := b.callOnce(ctx, wire.Command{Import: job}, progress, &imported); err != nil {
		return nil, err
	}
	if job.Access != (storage.Access{}) { // a removal meanwhile did not see this import, and may have forgotten them
		b.rememberAccess(storage.Source{URL: job.Source, Access: job.Access})
	}
	_, _ = b.discard(job.Name) // an earlier attempt in another folder, which is of no use now
	_, _ = b.modelsOn(into)    // so that it is remembered
	imported.Notes = append([]string{}, imported.Notes...)
	return &imported, nil
}

// planImport settles an import's name and folder. It writes nothing.
func (b *Backend) planImport(request ImportRequest) (*wire.Import, shelf, error) {
	name, err := storage.ImportName(request.Source, request.Name)
	if err != nil {
		return nil, shelf{}, err
	}
	folder := request.Folder
	for _, earlier := range b.leftovers() {
		if earlier.Request.Name == name && earlier.Request.Source != "" {
			folder = cmp.Or(folder, earlier.Request.Folder)
		}
	}
	into, inLibrary, err := b.shelfAt(cmp.Or(folder, b.Settings().ImportFolder, b.libraryDir()))
	if err != nil {
		return nil, shelf{}, err
	}
	if err := into.Available(); inLibrary && err != nil {
		return nil, shelf{}, fmt.Errorf("%w, or import into another folder (--into)", err)
	}
	job := &wire.Import{
		Library: into.path, Chosen: into.chosen, Source: request.Source, Name: name, Quantize: request.Quantize,
		ResumeFolder: !request.KeepNothing, Threads: defaultThreads(), Keep: request.Keep,
	}
	if storage.NamesPack(request.Source) {
		sources, err := b.nameSources([]string{request.Source}, request.Key)
		if err != nil {
			return nil, shelf{}, err
		}
		job.Source, job.Access = sources[0].URL, sources[0].Access
	}
	return job, into, nil
}

// checkName refuses a name that any folder has, connected or not, or that something else has where the pack would go.
func (b *Backend) checkName(name string, into shelf) error {
	if place, found := b.place(name); found {
		if place.gone != nil {
			return fmt.Errorf("model %q is %w, in %s: choose another name (--name)", name, storage.ErrExists, place.path)
		}
		into = place.shelf
	}
	return into.CheckName(name)
}

// Unfinished lists the imports that can be resumed. Those that are running now are left out.
func (b *Backend) Unfinished() ([]Unfinished, error) {
	resumable := slices.DeleteFunc(b.leftovers(), func(u Unfinished) bool {
		_, taken := b.place(u.Request.Name) // it could not end, and discarding it by name would remove that model
		return taken || u.Request.Source == ""
	})
	return resumable, nil
}

// DiscardUnfinished deletes what an import of a name has left, if anything. Unlike Remove it never deletes a model.
func (b *Backend) DiscardUnfinished(name string) error {
	_, err := b.discard(name)
	return err
}

func (b *Backend) discard(name string) (discarded bool, err error) {
	for _, left := range b.leftovers() {
		if left.Request.Name == name && storage.NamesPack(left.Request.Source) {
			defer b.forgetAccess(left.Request.Source)
		}
	}
	for _, s := range b.shelves() {
		there, err := s.Discard(name)
		if err != nil {
			return discarded, fmt.Errorf("cannot remove %q: %w", name, err)
		}
		discarded = discarded || there
	}
	return discarded, nil
}

// leftovers also lists what cannot be resumed, with no source. A folder that cannot be read has none.
func (b *Backend) leftovers() []Unfinished {
	all := []Unfinished{}
	for _, s := range b.shelves() {
		entries, _ := s.Unfinished()
		for _, e := range entries {
			all = append(all, Unfinished{ImportRequest{Source: e.Source, Name: e.Name, Quantize: e.Quantize, Keep: e.Keep, Folder: s.path}, e.Bytes})
		}
	}
	return all
}
