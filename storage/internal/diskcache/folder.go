package diskcache

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"sluice/storage/internal/uncached"
)

const (
	// folderFormat has the version of the layout. A folder of any other version is evicted as another pack's is.
	folderFormat = "v1-%.32s"
	nameFormat   = "%d-%d"
	// batchFiles are listed at a time, since a whole listing could take megabytes of the budget.
	batchFiles = 256
)

// Records is one pack's part of a cache's folder, as any process may use it.
type Records struct{ dir string }

// In returns the part of a folder that is for the pack with this digest.
func In(folder, digest string) Records {
	return Records{filepath.Join(folder, fmt.Sprintf(folderFormat, digest))}
}

func (r Records) path(key Key) string {
	return filepath.Join(r.dir, fmt.Sprintf(nameFormat, key.Layer, key.Expert))
}

// Read fills parts with a record, past the page cache, and reports whether it was there and is intact.
func (r Records) Read(reader *uncached.Reader, key Key, parts [][]byte, intact func() bool) bool {
	file, err := uncached.Open(r.path(key), os.O_RDONLY)
	if err != nil {
		return false
	}
	defer file.Close()
	return reader.Read(file, 0, parts) == nil && intact()
}

// Bytes returns the disk space that the records take.
func (r Records) Bytes() (total int64) {
	eachFile(r.dir, func(_ string, size int64) bool {
		total += size
		return true
	})
	return total
}

// Remove deletes the records.
func (r Records) Remove() error { return os.RemoveAll(r.dir) }

// touch marks the records as the most recently used.
func (r Records) touch() { _ = os.Chtimes(r.dir, time.Time{}, time.Now()) } // there may be none yet

// Bytes returns the disk space that all the records in a folder take.
func Bytes(folder string) (total int64) {
	for _, dir := range packFolders(folder) {
		total += Records{dir}.Bytes()
	}
	return total
}

// Trim deletes records, of the least recently used packs first, until at most so many bytes are left.
func Trim(folder string, most int64) {
	excess := Bytes(folder) - most
	for _, dir := range packFolders(folder) {
		if excess > 0 {
			freed, _ := shrink(dir, excess)
			excess -= freed
		}
	}
}

// packFolders lists each pack's folder, the least recently used first.
func packFolders(folder string) (dirs []string) {
	entries, _ := os.ReadDir(folder) // a folder that cannot be read holds nothing of use
	used := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.IsDir() {
			dir := filepath.Join(folder, entry.Name())
			dirs, used[dir] = append(dirs, dir), info.ModTime()
		}
	}
	slices.SortFunc(dirs, func(a, b string) int { return used[a].Compare(used[b]) })
	return dirs
}

// shrink deletes files until it has freed so many bytes, or else the whole folder.
func shrink(dir string, bytes int64) (freed int64, emptied bool) {
	if info, err := os.Stat(dir); err == nil { // losing records is not being used
		defer func() { _ = os.Chtimes(dir, time.Time{}, info.ModTime()) }()
	}
	eachFile(dir, func(name string, size int64) bool {
		if os.Remove(filepath.Join(dir, name)) == nil {
			freed += size
		}
		return freed < bytes
	})
	return freed, os.Remove(dir) == nil || freed < bytes
}

// eachFile visits the files in a folder until visit returns false.
func eachFile(dir string, visit func(name string, size int64) bool) {
	folder, err := os.Open(dir)
	if err != nil {
		return
	}
	defer folder.Close()
	for err == nil {
		var entries []os.DirEntry
		entries, err = folder.ReadDir(batchFiles)
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && !visit(entry.Name(), info.Size()) {
				return
			}
		}
	}
}
