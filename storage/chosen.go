package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sluice/storage/internal/checkpoint"
)

// markerFile tells a chosen folder from the empty mount point that its disk leaves behind. Only its presence counts.
const markerFile = ".sluice-library"

// ErrUnavailable marks a chosen library whose disk is not there.
var ErrUnavailable = errors.New("unavailable")

// ChosenLibrary returns the library in a folder of the user's, which may be on a disk that comes and goes. The folder
// is never created, and is not written to until [Library.Adopt] has marked it or it holds a pack.
func ChosenLibrary(dir string) *Library {
	l := NewLibrary(dir)
	l.chosen = true
	return l
}

// Adopt marks an existing folder as a library. One that is read-only will do if it holds a pack.
func (l *Library) Adopt() error {
	switch info, err := os.Stat(l.dir); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no folder %s: create it, or connect its disk", l.dir)
	case err != nil:
		return fmt.Errorf("the folder cannot be read (%w): check its disk and its permissions", err)
	case !info.IsDir():
		return fmt.Errorf("%s is a file: choose a folder", l.dir)
	case isPack(l.dir):
		return fmt.Errorf("%s is one model: choose the folder that holds it", l.dir)
	}
	const explanation = "Sluice keeps models in this folder, and knows by this file that its disk is connected.\n"
	if err := os.WriteFile(filepath.Join(l.dir, markerFile), []byte(explanation), 0o644); err != nil && l.Available() != nil {
		return fmt.Errorf("the folder holds no model and cannot be written to (%w): choose another", err)
	}
	return nil
}

// Available returns an [ErrUnavailable] for a chosen library that is not there now.
func (l *Library) Available() error {
	if !l.chosen {
		return nil
	}
	_, err := os.Stat(filepath.Join(l.dir, markerFile))
	if err == nil {
		return nil
	}
	if names, _ := l.Names(); len(names) > 0 {
		return nil
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("the folder %s is %w: allow Sluice to read it", l.dir, ErrUnavailable)
	}
	return fmt.Errorf("the folder %s is %w: connect its disk", l.dir, ErrUnavailable)
}

// FreeBytes returns the space that an import could take, or nil if that is not known.
func (l *Library) FreeBytes() *int64 {
	free, err := l.freeBytes(l.dir)
	if errors.Is(err, fs.ErrNotExist) && !l.chosen { // the first import creates it
		free, err = l.freeBytes(filepath.Dir(l.dir))
	}
	if err != nil || free == unknownFreeBytes {
		return nil
	}
	return new(int64(free))
}

var weightFilePattern = regexp.MustCompile(`^(dense|(experts|table|kept|fetching)-\d{3,})\.bin$`)

// isPackFile reports whether a pack may have a file of this name, counting those that macOS leaves in any folder.
func isPackFile(name string) bool {
	return name == manifestFile || strings.TrimSuffix(name, freshSuffix) == remoteFile || weightFilePattern.MatchString(name) ||
		name == ".DS_Store" || strings.HasPrefix(name, "._") ||
		slices.ContainsFunc(checkpoint.Documents, func(d checkpoint.Document) bool { return d.Name == name })
}

func isForeign(entry fs.DirEntry) bool { return entry.IsDir() || !isPackFile(entry.Name()) }

// isPack tells a pack, however damaged, from any other folder. Nothing else is listed or deleted. A pack has a manifest
// of ours, or else a weight file and nothing that a pack would not have.
func isPack(dir string) bool {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false
	}
	hasWeights := slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return weightFilePattern.MatchString(entry.Name()) })
	if hasWeights && !slices.ContainsFunc(entries, isForeign) {
		return true
	}
	data, err := readAtMost(filepath.Join(dir, manifestFile), maxManifestBytes)
	if err == nil {
		_, err = parseManifest(data)
	}
	return err == nil || hasWeights && errors.Is(err, errNewerFormat)
}

// isStaging reports whether a name's staging folder holds only what an import or a removal leaves.
func (l *Library) isStaging(name string) bool {
	dir := l.stagingDir(name)
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return false
	}
	entries, _ := os.ReadDir(dir) // a folder that has gone meanwhile held nothing of the user's
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		return entry.Name() == journalFile || entry.Name() == requestFile || entry.Name() == name && entry.IsDir()
	})
	staged, _ := os.ReadDir(filepath.Join(dir, name))
	return !slices.ContainsFunc(append(entries, staged...), isForeign) || isPack(dir)
}
