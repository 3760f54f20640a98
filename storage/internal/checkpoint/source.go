// Package checkpoint reads a model as its publisher saved it: a flat set of files, in a folder or on a hub.
//
// It finds the weight files, lists their tensors and returns the config, tokenizer and template in one normal form.
// It never changes a source. Its errors are for the user: they name the file and say what to do.
package checkpoint

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"sluice/storage/internal/uncached"
)

// Source is the top level of a model's folder or repository. It is safe for concurrent use.
type Source interface {
	// Files returns each file's size by name.
	Files() map[string]int64
	// OpenRange streams part of a file.
	OpenRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)
}

// Folder is a [Source] on disk. Reading it leaves the page cache alone.
type Folder struct {
	dir      string
	files    map[string]int64
	modified map[string]time.Time

	brokenLink error // to weights, which explains their absence best
}

// OpenFolder lists a folder. It follows symbolic links, and a dangling one counts as a file that is not there.
func OpenFolder(dir string) (*Folder, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	folder := &Folder{dir: dir, files: map[string]int64{}, modified: map[string]time.Time{}}
	for _, entry := range entries {
		name, file := entry.Name(), filepath.Join(dir, entry.Name())
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			folder.files[name], folder.modified[name] = info.Size(), info.ModTime()
		} else if target, notLink := os.Readlink(file); err != nil && notLink == nil && filepath.Ext(name) == ".safetensors" {
			folder.brokenLink = fmt.Errorf("%s is a link to %s, which is not there: connect its disk, or download the model again",
				name, target)
		}
	}
	return folder, nil
}

// Files implements [Source].
func (f *Folder) Files() map[string]int64 { return f.files }

// Revision returns a text that changes when one of these files is changed or replaced.
func (f *Folder) Revision(names []string) string {
	revision := f.dir
	for _, name := range names {
		revision += fmt.Sprintf(" %q %d %d", name, f.files[name], f.modified[name].UnixNano())
	}
	return revision
}

// OpenRange implements [Source].
func (f *Folder) OpenRange(_ context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	return uncached.OpenRange(filepath.Join(f.dir, name), offset, length)
}

func readRange(ctx context.Context, source Source, name string, offset, length int64) ([]byte, error) {
	if length == 0 {
		return nil, nil
	}
	stream, err := source.OpenRange(ctx, name, offset, length)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	data := make([]byte, length)
	if _, err := io.ReadFull(stream, data); err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	return data, nil
}

// lfsPointer starts the text that Git leaves in place of a large file that it has not fetched.
const lfsPointer = "version https://git-lfs"

func refuseLFSPointer(name string, start []byte) error {
	if bytes.HasPrefix(start, []byte(lfsPointer)) {
		return fmt.Errorf("%s is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder, "+
			"or import the model by its owner/repo name", name)
	}
	return nil
}
