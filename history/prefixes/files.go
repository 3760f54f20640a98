package prefixes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	sqlite3 "modernc.org/sqlite/lib"

	"sluice/history/prefixes/internal/raw"
)

// patience outlasts another process's deletion of many gigabytes, and ends the wait for one that is suspended.
const patience = time.Minute

var (
	errAbsent  = errors.New("there is no database")
	errDamaged = errors.New("the database is damaged, or of another format")
)

// files is the path of the database, from which the other names follow.
type files string

func (f files) log() string { return string(f) + "-wal" }

func (f files) all() []string {
	return []string{string(f), f.log(), string(f) + "-shm", string(f) + "-journal"}
}

// locks is the folder of what outlasts the database.
func (f files) locks() string { return strings.TrimSuffix(string(f), ".db") + ".locks" }

// lock takes the lock of that name, with flock's TryLock or TryRLock. Each write does, so its first try makes little garbage.
func (f files) lock(name string, try func(*flock.Flock) (bool, error)) (*flock.Flock, error) {
	lock := flock.New(f.locks() + "/" + name)
	for began := time.Now(); time.Since(began) < patience; time.Sleep(time.Millisecond) {
		taken, err := try(lock)
		if errors.Is(err, fs.ErrNotExist) {
			err = os.MkdirAll(f.locks(), 0o700)
		}
		if taken || err != nil {
			return lock, err
		}
	}
	return nil, fmt.Errorf("another Sluice process has held it for %v", patience)
}

// sharedCap returns the cap that some process last set.
func (f files) sharedCap() (int64, error) {
	text, err := os.ReadFile(f.locks() + "/cap")
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(string(text), 10, 64)
}

func (f files) shareCap(bytes int64) error {
	if shared, err := f.sharedCap(); err == nil && shared == bytes {
		return nil
	}
	return os.WriteFile(f.locks()+"/cap", strconv.AppendInt(nil, bytes, 10), 0o600)
}

func (f files) size() (total int64, err error) {
	for _, path := range f.all() {
		bytes, err := sizeOf(path)
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}

func sizeOf(path string) (int64, error) {
	file, err := os.Lstat(path)
	if err != nil {
		return 0, unlessAbsent(err)
	}
	return file.Size(), nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// identify returns the file that is now at the database's path.
func (f files) identify() (fs.FileInfo, error) {
	file, err := os.Lstat(string(f))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errAbsent
	case err == nil && (!file.Mode().IsRegular() || file.Size() < pageBytes):
		return nil, errDamaged
	}
	return file, err
}

// connection is open on one file, which may since have been removed.
type connection struct {
	*raw.Conn
	file fs.FileInfo
}

func (c *connection) close() {
	if c.Conn != nil {
		c.Close()
	}
	*c = connection{}
}

// connect makes sure that c is open on the file that is now at the path. The "open" lock keeps that from being replaced
// meanwhile, which would pair one database with the log of the next.
func (f files) connect(c *connection, options string) error {
	if file, err := f.identify(); err != nil || os.SameFile(file, c.file) {
		return err
	}
	c.close()
	lock, err := f.lock("open", (*flock.Flock).TryRLock)
	if err != nil {
		return err
	}
	defer lock.Close()
	if c.file, err = f.identify(); err != nil {
		return err
	}
	c.Conn = raw.Open(string(f))
	c.Script("PRAGMA busy_timeout = 10000; PRAGMA cell_size_check = ON")
	if c.Number("PRAGMA application_id") != applicationID || c.Number("PRAGMA user_version") != formatVersion ||
		c.Number("SELECT journal_mode = 'wal' FROM pragma_journal_mode") != 1 {
		c.Fail(errDamaged)
	}
	c.Script(options)
	return c.Err()
}

// remove deletes the database. The caller holds the "write" lock.
func (f files) remove() error {
	lock, err := f.lock("open", (*flock.Flock).TryLock)
	if err != nil {
		return err
	}
	defer lock.Close()
	// Another process's open descriptor would keep the bytes on disk. The shm file holds no data, and is mapped.
	for _, path := range []string{string(f), f.log()} {
		if file, err := os.Lstat(path); err == nil && file.Mode().IsRegular() {
			_ = os.Truncate(path, 0) // a read-only file can still be removed
		}
	}
	for _, path := range f.all() {
		err = errors.Join(err, unlessAbsent(os.Remove(path)))
	}
	return err
}

// create makes an empty database in place of whatever is there. The caller holds the "write" lock.
func (f files) create() error {
	if err := f.remove(); err != nil {
		return err
	}
	lock, err := f.lock("open", (*flock.Flock).TryLock)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := os.WriteFile(string(f), nil, 0o600); err != nil { // SQLite would let everyone read it
		return err
	}
	c := raw.Open(string(f))
	defer c.Close()
	c.Script("PRAGMA synchronous = OFF;" + schema)
	c.Checkpoint()
	return c.Err()
}

func isDamage(err error) bool {
	// The plain error is what a statement gets from other tables than it expects.
	return errors.Is(err, errDamaged) || hasCode(err, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR,
		sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_IOERR_SHORT_READ)
}

func isDiskFailure(err error) bool { return hasCode(err, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) }

func hasCode(err error, codes ...int) bool {
	if failure, ok := errors.AsType[*raw.Error](err); ok {
		for _, code := range codes {
			if failure.Code == code || failure.Code&0xff == code {
				return true
			}
		}
	}
	return false
}
