package backend

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sluice/storage"
)

// Folder is one of the folders that the library spans.
type Folder struct {
	Path      string `json:"path"`
	Default   bool   `json:"default"`    // the one in the data folder, which cannot be removed
	Available bool   `json:"available"`  // its disk is there
	FreeBytes *int64 `json:"free_bytes"` // nil if it is not known
}

// shelf is a library folder. Earlier shelves have the first claim to a name.
type shelf struct {
	*storage.Library
	path   string
	chosen bool   // by the user, unlike the default
	tag    string // follows the name of a model that an earlier shelf has too, as in "olmoe@backup"
}

var notInTag = regexp.MustCompile(`[^\pL\pM\pN._+-]+`)

// shelves returns the default folder, then the others in the order in which they were added.
func (b *Backend) shelves() []shelf {
	all := []shelf{{Library: storage.NewLibrary(b.libraryDir()), path: b.libraryDir()}}
	for _, path := range b.Settings().Folders {
		if path = filepath.Clean(path); slices.ContainsFunc(all, func(s shelf) bool { return s.path == path }) {
			continue
		}
		tag := "@" + notInTag.ReplaceAllString(strings.ToLower(filepath.Base(path)), "-")
		for slices.ContainsFunc(all, func(s shelf) bool { return s.tag == tag }) {
			tag += fmt.Sprint("-", len(all))
		}
		all = append(all, shelf{storage.ChosenLibrary(path), path, true, tag})
	}
	return all
}

// shelfAt returns the shelf that a path leads to, or else one that is not in the library yet.
func (b *Backend) shelfAt(path string) (s shelf, inLibrary bool, err error) {
	if path == "" {
		return s, false, errors.New("the folder's name is empty: give a folder")
	}
	if path, err = filepath.Abs(path); err != nil {
		return s, false, err
	}
	all := b.shelves()
	i := slices.IndexFunc(all, func(s shelf) bool { return s.path == path })
	if i < 0 {
		i = slices.IndexFunc(all, func(s shelf) bool { return sameFolder(s.path, path) })
	}
	if i < 0 {
		return shelf{Library: storage.ChosenLibrary(path), path: path, chosen: true}, false, nil
	}
	return all[i], true, nil
}

func sameFolder(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// Folders lists the library's folders, the default first.
func (b *Backend) Folders() []Folder {
	var folders []Folder
	for _, s := range b.shelves() {
		folder := Folder{Path: s.path, Default: !s.chosen, Available: s.Available() == nil}
		if folder.Available {
			folder.FreeBytes = s.FreeBytes()
		}
		folders = append(folders, folder)
	}
	return folders
}

// AddFolder makes an existing folder part of the library, with any packs that it holds. Its other contents are left alone.
func (b *Backend) AddFolder(path string) error {
	s, inLibrary, err := b.shelfAt(path)
	if err != nil {
		return err
	}
	if inLibrary {
		if err := s.Available(); err != nil { // marking it now might mark an empty mount point
			return fmt.Errorf("%w, or remove the folder from the library and add it again", err)
		}
		return nil
	}
	if err := s.Adopt(); err != nil {
		return err
	}
	_, err = b.ChangeSettings(func(settings *Settings) {
		if !slices.Contains(settings.Folders, s.path) {
			settings.Folders = append(settings.Folders, s.path)
		}
	})
	_, _ = b.modelsOn(s) // so that they are remembered
	return err
}

// RemoveFolder takes a folder out of the library. It deletes nothing.
func (b *Backend) RemoveFolder(path string) error {
	s, inLibrary, err := b.shelfAt(path)
	switch {
	case err != nil:
		return err
	case !inLibrary:
		return fmt.Errorf("the folder %s is not in the library: choose one that is (`sluice folders`)", s.path)
	case !s.chosen:
		return errors.New("the default folder is always in the library: remove its models instead")
	}
	_, err = b.ChangeSettings(func(settings *Settings) {
		isIt := func(folder string) bool { return filepath.Clean(folder) == s.path || sameFolder(folder, s.path) }
		if settings.Folders = slices.DeleteFunc(settings.Folders, isIt); isIt(settings.ImportFolder) {
			settings.ImportFolder = ""
		}
	})
	if err == nil {
		b.remember(s.path, nil)
	}
	return err
}

// modelsOn lists a shelf: what is there, or what was there when it was last seen. Only the default one can fail.
func (b *Backend) modelsOn(s shelf) ([]Model, error) {
	entries, err := s.List()
	if s.chosen {
		if gone := s.Available(); gone != nil || err != nil { // asked afterwards, so that a disk pulled meanwhile is noticed
			if gone == nil {
				gone = err
			}
			return b.recall(s.path, gone), nil
		}
	}
	models, seen := make([]Model, len(entries)), make([]seenModel, len(entries))
	for i, entry := range entries {
		models[i] = Model{Name: entry.Name, Bytes: entry.Bytes, Folder: s.path, sources: entry.Sources}
		if entry.Manifest != nil {
			models[i].ModelType, models[i].source = entry.Manifest.ModelType, entry.Manifest.Source
		}
		if entry.Remote != nil {
			models[i].RemoteBytes = entry.Remote.Bytes
		}
		if entry.Err != nil {
			models[i].Problem = entry.Err.Error()
		}
		seen[i] = seenModel{entry.Name, models[i].ModelType, models[i].source, entry.Bytes, models[i].RemoteBytes}
	}
	if s.chosen {
		b.remember(s.path, seen)
	}
	return models, err
}

// seenVersion is the version of folders.json. The file is a cache: each folder's part is rebuilt when its disk is seen.
const seenVersion = 1

type seenFolders struct {
	Version int                    `json:"version"`
	Folders map[string][]seenModel `json:"folders"`
}

type seenModel struct {
	Name      string `json:"name"`
	ModelType string `json:"model_type"`
	Source    string `json:"source"`
	Bytes     int64  `json:"bytes"`

	RemoteBytes int64 `json:"remote_bytes,omitempty"`
}

func (b *Backend) seenFile() string { return filepath.Join(b.config.Home, "folders.json") }

func (b *Backend) readSeen() map[string][]seenModel {
	var seen seenFolders
	if data, err := os.ReadFile(b.seenFile()); err != nil || json.Unmarshal(data, &seen) != nil || seen.Version != seenVersion {
		return nil
	}
	return seen.Folders
}

func (b *Backend) remember(folder string, models []seenModel) {
	if slices.Equal(b.readSeen()[folder], models) {
		return
	}
	_ = b.withDataLock(func() error { // a full disk must not stop a listing
		folders := map[string][]seenModel{}
		maps.Copy(folders, b.readSeen())
		if folders[folder] = models; len(models) == 0 {
			delete(folders, folder)
		}
		return saveJSON(b.seenFile(), seenFolders{seenVersion, folders})
	})
}

func (b *Backend) recall(folder string, cause error) (models []Model) {
	for _, seen := range b.readSeen()[folder] {
		models = append(models, Model{
			Name: seen.Name, ModelType: seen.ModelType, Bytes: seen.Bytes, RemoteBytes: seen.RemoteBytes, Folder: folder, source: seen.Source,
			Unavailable: true, Problem: fmt.Sprintf("model %q cannot be used while %v", seen.Name, cause),
		})
	}
	return models
}
