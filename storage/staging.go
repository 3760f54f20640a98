package storage

import (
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
//	    .journal               of a download only
//
// The lock is on the folder itself, so it leaves no file behind, and it ends with its process. An unlocked folder
// that lacks the pack or the journal cannot be resumed, and any import may delete it.
const (
	stagingPrefix = ".unfinished-"
	journalFile   = ".journal"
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

// claimStaging creates or takes over the staging folder of a name.
func (l *Library) claimStaging(name string) (*staging, error) {
	if err := l.beforeWrite("create staging"); err != nil {
		return nil, err
	}
	for {
		if err := os.MkdirAll(l.stagingDir(name), 0o755); err != nil {
			return nil, err
		}
		lock, err := waitForLock(l.stagingDir(name))
		if err == nil {
			return &staging{library: l, name: name, lock: lock}, nil
		}
		if !errors.Is(err, fs.ErrNotExist) { // else another import swept the new folder away
			return nil, err
		}
	}
}

// discardStaging deletes the staging folder of a name, and reports whether there was one.
func (l *Library) discardStaging(name string) (bool, error) {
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

// sweep deletes what killed imports and removals left, apart from downloads that can be resumed.
func (l *Library) sweep() {
	names, _ := l.names(stagingPrefix)
	for _, name := range names {
		if lock, err := tryLock(l.stagingDir(name)); err == nil {
			(&staging{library: l, name: name, lock: lock}).release()
		}
	}
}

// resumable reports whether the folder holds downloaded weights that a later import can go on from.
func (s *staging) resumable() bool {
	journal, journalErr := os.Stat(s.journalPath())
	_, packErr := os.Stat(s.packDir())
	return journalErr == nil && packErr == nil && journal.Size() >= journalHeaderBytes+journalEntryBytes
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
	if err := s.library.beforeWrite("write " + name); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(s.packDir(), name))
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
