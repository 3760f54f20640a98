package storage

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// An import works in a hidden folder of the library:
//
//	.unfinished-NAME/          locked by whoever works in it or deletes it
//	    NAME/                  the pack, which one rename publishes
//	    .journal               of a checkpoint's import that can be resumed
//	    .request.json          what resumes an import
//
// The lock is on the folder itself, so it leaves no file behind, and it ends with its process. An unlocked folder
// that is not resumable may be deleted by any import.
const (
	stagingPrefix = ".unfinished-"
	journalFile   = ".journal"
	requestFile   = ".request.json"
)

var errBusy = errors.New("another Sluice is importing or removing a model of that name: wait for it, or stop it")

// staging is a locked staging folder.
type staging struct {
	library *Library
	name    string
	lock    *flock.Flock
}

func (l *Library) stagingDir(name string) string { return filepath.Join(l.dir, stagingPrefix+name) }

func (s *staging) dir() string         { return s.library.stagingDir(s.name) }
func (s *staging) packDir() string     { return filepath.Join(s.dir(), s.name) }
func (s *staging) journalPath() string { return filepath.Join(s.dir(), journalFile) }

// tryLock locks a folder. It fails with errBusy, or with [fs.ErrNotExist] if the folder has gone.
func tryLock(dir string) (*flock.Flock, error) {
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, errBusy
	}
	// The last holder may have deleted the folder between our opening it and locking it.
	held, heldErr := lock.Stat()
	current, currentErr := os.Stat(dir)
	if heldErr != nil || currentErr != nil || !os.SameFile(held, current) {
		lock.Close()
		return nil, fs.ErrNotExist
	}
	return lock, nil
}

// waitForLock outlasts a process that only looks at the folder, but not one that works in it.
func waitForLock(dir string) (*flock.Flock, error) {
	for attempt := 0; ; attempt++ {
		lock, err := tryLock(dir)
		if !errors.Is(err, errBusy) || attempt == 10 {
			return lock, err
		}
		time.Sleep(25 * time.Millisecond)
	}
}

// lockPack keeps other processes from changing or removing a published pack.
func lockPack(dir string) (*flock.Flock, error) {
	lock, err := waitForLock(dir)
	if errors.Is(err, errBusy) {
		return nil, errors.New("another Sluice is fetching, changing or removing that model: wait for it, or stop it")
	}
	return lock, err
}

// claimStaging creates or takes over the staging folder of a name.
func (l *Library) claimStaging(name string) (*staging, error) {
	if err := l.beforeWrite("create staging"); err != nil {
		return nil, err
	}
	create := os.MkdirAll
	if l.chosen { // whose disk may have gone since it was last seen
		if err := l.Available(); err != nil {
			return nil, err
		}
		create = os.Mkdir
	}
	for {
		if err := create(l.stagingDir(name), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		if _, err := os.Stat(l.stagingDir(name)); err != nil && isLink(l.stagingDir(name)) {
			return nil, l.inTheWay(stagingPrefix + name)
		}
		lock, err := waitForLock(l.stagingDir(name))
		if err == nil && !l.isStaging(name) {
			lock.Close()
			return nil, l.inTheWay(stagingPrefix + name)
		}
		if err == nil {
			return &staging{library: l, name: name, lock: lock}, nil
		}
		if !errors.Is(err, fs.ErrNotExist) { // else another import swept the new folder away
			return nil, err
		}
	}
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// Discard deletes an unfinished import, and reports whether there was one of that name.
func (l *Library) Discard(name string) (bool, error) {
	if !validName(name) || !l.isStaging(name) {
		return false, nil
	}
	lock, err := waitForLock(l.stagingDir(name))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer lock.Close()
	return true, os.RemoveAll(l.stagingDir(name))
}

// sweep deletes what killed imports and removals left, apart from imports that can be resumed.
func (l *Library) sweep() {
	names, _ := l.stagingNames()
	for _, name := range names {
		if lock, err := tryLock(l.stagingDir(name)); err == nil {
			(&staging{library: l, name: name, lock: lock}).release()
		}
	}
}

// resumable reports whether the folder holds weights that a later import can go on from.
func (s *staging) resumable() bool {
	if _, err := os.Stat(s.packDir()); err != nil {
		return false
	}
	journal, err := os.Stat(s.journalPath())
	return err == nil && journal.Size() >= journalHeaderBytes+journalEntryBytes || s.storedRequest().Pack != ""
}

// request is what an import was asked for, with a source that means the same in any working folder.
type request struct {
	Version  int    `json:"version"`
	Source   string `json:"source"`
	Quantize string `json:"quantize"`

	// Of a source that is a pack, whose records vouch for themselves and so need no journal.
	Pack string  `json:"pack,omitempty"` // its digest
	Keep float64 `json:"keep,omitempty"`
}

const requestVersion = 1

func (s *staging) writeRequest(r request) error {
	r.Version = requestVersion
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir(), requestFile), encoded, 0o644)
}

// readRequest returns the zero request unless the import can be resumed.
func (s *staging) readRequest() request {
	if !s.resumable() {
		return request{}
	}
	return s.storedRequest()
}

func (s *staging) storedRequest() (r request) {
	data, err := readAtMost(filepath.Join(s.dir(), requestFile), 1<<20)
	if err != nil || json.Unmarshal(data, &r) != nil || r.Version != requestVersion {
		return request{}
	}
	return r
}

// release unlocks the folder, after deleting it unless it is resumable. What cannot be deleted waits for a sweep.
func (s *staging) release() {
	if !s.resumable() {
		_ = os.RemoveAll(s.dir())
	}
	s.lock.Close()
}

// empty deletes the folder's contents and keeps its lock.
func (s *staging) empty() error {
	entries, err := os.ReadDir(s.dir())
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir(), entry.Name())))
	}
	return err
}

// writeFile durably writes a small file of the pack.
func (s *staging) writeFile(name string, data []byte) error {
	return s.library.writeFile(filepath.Join(s.packDir(), name), data)
}

func (l *Library) writeFile(path string, data []byte) error {
	if err := l.beforeWrite("write " + filepath.Base(path)); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// publish moves the pack, whose files have been synced, into the library.
func (s *staging) publish() error {
	library, published := s.library, filepath.Join(s.library.dir, s.name)
	if err := library.step("sync pack", func() error { return syncDir(s.packDir()) }); err != nil {
		return err
	}
	if err := library.step("rename", func() error { return os.Rename(s.packDir(), published) }); err != nil {
		return err
	}
	if err := library.step("sync library", func() error { return syncDir(library.dir) }); err != nil {
		return errors.Join(err, os.Rename(published, s.packDir()))
	}
	return nil
}

// step runs one named change to the disk.
func (l *Library) step(name string, change func() error) error {
	if err := l.beforeWrite(name); err != nil {
		return err
	}
	return change()
}

func syncDir(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
