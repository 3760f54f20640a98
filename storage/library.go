package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/unicode/norm"

	"sluice/storage/internal/hub"
	"sluice/storage/internal/remote"
)

var (
	// ErrNotFound marks a name that the library does not hold.
	ErrNotFound = errors.New("not in the library")
	// ErrExists marks an import under a name that is taken.
	ErrExists = errors.New("already in the library")
)

// Library is a folder with one folder a pack. It is safe for concurrent use, by several processes too.
type Library struct {
	dir    string
	chosen bool // see [ChosenLibrary]

	// Tests replace these.
	beforeWrite func(step string) error
	freeBytes   func(dir string) (uint64, error)
	hubSettings func() hub.Settings

	replyPatience, downloadPatience remote.Patience
}

// Entry is a pack, or an unfinished import, and the disk space that it takes.
type Entry struct {
	Name     string
	Manifest *Manifest // nil if Err is set, and for an unfinished import
	Remote   *Remote   // nil unless it is a remote pack
	Bytes    int64
	Err      error // why the pack cannot be opened

	// Sources are a remote pack's, even one that cannot be opened, unless its list of them is what is damaged.
	Sources []string

	// Source, Quantize and Keep resume an unfinished import. Source is empty if it cannot be resumed.
	Source, Quantize string
	Keep             float64
}

// NewLibrary returns the library in dir, which the first import creates.
func NewLibrary(dir string) *Library {
	return &Library{
		dir:         dir,
		beforeWrite: func(string) error { return nil },
		freeBytes:   freeBytes,
		hubSettings: hub.SettingsFromEnvironment,

		replyPatience: remote.ReplyPatience, downloadPatience: remote.DownloadPatience,
	}
}

// Open opens a pack, after checking its manifest and the sizes of its files.
func (l *Library) Open(name string) (*Pack, error) {
	if !l.Holds(name) {
		return nil, l.notFound(name)
	}
	return l.openPack(filepath.Join(l.dir, name))
}

// List returns the packs in order of name, damaged ones included.
func (l *Library) List() ([]Entry, error) {
	names, err := l.Names()
	var entries []Entry
	for _, name := range names {
		entry, dir := Entry{Name: name}, filepath.Join(l.dir, name)
		if entry.Manifest, entry.Remote, entry.Err = inspectPack(dir); entry.Err == nil {
			entry.Bytes = entry.Manifest.bytes() - entry.Remote.absentBytes()
		} else {
			entry.Bytes = diskUsage(dir)
		}
		entry.Sources, _, _ = readSources(dir) // Err has the reason
		entries = append(entries, entry)
	}
	return entries, err
}

// Unfinished returns what interrupted imports have left on disk. Imports that are running now are left out.
func (l *Library) Unfinished() ([]Entry, error) {
	names, err := l.stagingNames()
	var entries []Entry
	for _, name := range names {
		if lock, err := tryLock(l.stagingDir(name)); err == nil {
			request := (&staging{library: l, name: name}).readRequest()
			entries = append(entries, Entry{
				Name: name, Bytes: diskUsage(l.stagingDir(name)), Source: request.Source, Quantize: request.Quantize, Keep: request.Keep,
			})
			lock.Close()
		}
	}
	return entries, err
}

// Remove deletes a pack, however damaged, and any unfinished import of that name. It deletes no other folder.
// A process that has the pack open can go on reading its weights.
func (l *Library) Remove(name string) error {
	unfinished, err := l.Discard(name)
	switch {
	case err != nil:
	case l.Holds(name):
		err = l.retire(name)
	case !unfinished:
		return l.notFound(name)
	}
	if err != nil {
		return fmt.Errorf("cannot remove %q: %w", name, err)
	}
	return nil
}

// retire turns a pack into a staging folder, which a later import sweeps away if the deletion is cut short.
// It creates nothing, so it works on a full disk.
func (l *Library) retire(name string) error {
	dir := filepath.Join(l.dir, name)
	if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
		return os.Remove(dir) // a link to a pack elsewhere, which is not the library's to delete
	}
	lock, err := lockPack(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := os.Rename(dir, l.stagingDir(name)); err != nil {
		return err
	}
	return errors.Join(syncDir(l.dir), os.RemoveAll(l.stagingDir(name)))
}

// Holds reports whether the library has a pack of this name. In a folder that is not chosen, a link that leads nowhere
// and a folder that cannot be read count too, so that their trouble is reported.
func (l *Library) Holds(name string) bool {
	if !validName(name) {
		return false
	}
	dir := filepath.Join(l.dir, name)
	info, err := os.Lstat(dir)
	if err != nil || info.Mode().IsRegular() {
		return false
	}
	if isPack(dir) {
		return true
	}
	_, err = os.ReadDir(dir)
	return !l.chosen && (errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist))
}

// Names returns the names of the packs, in order.
func (l *Library) Names() ([]string, error) { return l.names("", l.Holds) }

func (l *Library) stagingNames() ([]string, error) { return l.names(stagingPrefix, l.isStaging) }

// names returns the valid names that follow prefix in the library's folder, if they are wanted.
func (l *Library) names(prefix string, wanted func(name string) bool) ([]string, error) {
	entries, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the library's folder cannot be read (%w): check its disk and its permissions", err)
	}
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), prefix); ok && validName(name) && wanted(name) {
			names = append(names, name)
		}
	}
	return names, nil
}

func (l *Library) notFound(name string) error {
	names, err := l.Names()
	if err != nil {
		return err
	}
	return NotFound(name, names)
}

// NotFound returns the [ErrNotFound] of a library that has these names.
func NotFound(name string, names []string) error {
	if shown := Shown(name); shown != name || remote.IsURL(name) {
		return fmt.Errorf("%s is %w: import it (`sluice import URL`), and then give the model's name", shown, ErrNotFound)
	}
	if len(names) == 0 {
		return fmt.Errorf("model %q is %w, which is empty: import one (`sluice import`)", name, ErrNotFound)
	}
	return fmt.Errorf("model %q is %w, which has: %s", name, ErrNotFound, strings.Join(names, ", "))
}

// maxNameBytes leaves room for stagingPrefix within a file name's 255 bytes.
const maxNameBytes = 200

var (
	namePattern = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._+-]*$`)
	notInName   = regexp.MustCompile(`[^\pL\pM\pN._+-]+`)
)

// validName reports whether a name is safe as a folder's name and as a word on a command line.
func validName(name string) bool {
	return len(name) <= maxNameBytes && namePattern.MatchString(name)
}

// defaultName makes a name of a folder's or a repository's.
func defaultName(base string) string {
	return strings.Trim(notInName.ReplaceAllString(strings.ToLower(norm.NFC.String(base)), "-"), "._+-")
}

// diskUsage adds up the files under dir that can be seen.
func diskUsage(dir string) int64 {
	var total int64
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
		return nil
	})
	return total
}

const unknownFreeBytes = math.MaxInt64 / 2

func freeBytes(dir string) (uint64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	if stat.Blocks == 0 { // a file system that does not say, as some network ones
		return unknownFreeBytes, nil
	}
	return stat.Bavail * uint64(stat.Bsize), nil
}
