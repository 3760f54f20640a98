// Package history keeps conversations in one SQLite database, which several processes may use at once.
//
// A conversation is a tree of messages. An edit or a regenerated reply is a sibling of what it replaces, and each set
// of siblings remembers which of them was chosen last, so following the choices from the top gives a [Thread].
//
// A reply is added empty and running, saved as it grows, and finished. Its writer holds a file lock meanwhile, which is
// how every other process tells a reply that is being written from one whose process has died.
//
// A damaged database is never repaired or written to: it is renamed aside, and an empty one takes its place. Each
// operation first checks that the file is still the one that it opened, in case another process has done that.
package history

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// connectionOptions must not read the file: the driver closes a connection whose options fail, and closing would
// checkpoint the log into a damaged database. The timeout, in milliseconds, outlasts another process's import.
const connectionOptions = "_txlock=immediate&_pragma=busy_timeout(120000)&_pragma=secure_delete(1)"

var (
	errClosed  = errors.New("the history is closed")
	errDamaged = errors.New("the history is damaged")
)

// Store is the history in one data folder. It may be used from many goroutines.
type Store struct {
	path   string
	notify func(sentence string)

	lock   sync.RWMutex // read-held by each operation; guards the three fields below
	db     *sql.DB      // nil until it is needed
	file   fs.FileInfo  // what db has open
	closed bool

	writing sync.Map // a reply's id to its *claimed, while this store writes it
}

// New returns the history of a data folder, and touches no file until it is used. Notify is given sentences for the user.
func New(folder string, notify func(sentence string)) *Store {
	return &Store{path: filepath.Join(folder, "history.db"), notify: notify}
}

// Close ends the store's use. Replies that it has not finished will read as interrupted.
func (s *Store) Close() {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.closed = true
	s.disconnect()
	for id := range s.writing.Range {
		s.release(id.(string))
	}
}

func (s *Store) disconnect() {
	if s.db != nil {
		s.db.Close()
		s.db = nil
	}
}

// current reports whether the database is open, and is still the file at its path.
func (s *Store) current() bool {
	file, err := os.Stat(s.path)
	return s.db != nil && err == nil && os.SameFile(file, s.file)
}

// read runs work on one snapshot of the database. If that proves damaged, work runs again on its replacement.
func (s *Store) read(ctx context.Context, work func(*sql.Tx) error) error {
	return s.retrying(ctx, &sql.TxOptions{ReadOnly: true}, work)
}

// write is like read, for work that changes the database wholly or not at all.
func (s *Store) write(ctx context.Context, work func(*sql.Tx) error) error {
	return s.retrying(ctx, nil, work)
}

func (s *Store) retrying(ctx context.Context, options *sql.TxOptions, work func(*sql.Tx) error) error {
	run := func(db *sql.DB) error { return transact(ctx, db, options, work) }
	err := s.use(ctx, run)
	if errors.Is(err, errDamaged) {
		err = s.use(ctx, run)
	}
	return err
}

func transact(ctx context.Context, db *sql.DB, options *sql.TxOptions, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // which does nothing after a commit
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// use runs work on the open database. It returns errDamaged if it has had to set the database aside.
func (s *Store) use(ctx context.Context, work func(*sql.DB) error) error {
	for s.lock.RLock(); !s.current(); s.lock.RLock() {
		s.lock.RUnlock()
		if err := s.alone(func() error { return s.open(context.WithoutCancel(ctx)) }); err != nil {
			return s.explain(err)
		}
	}
	db := s.db
	err := work(db)
	s.lock.RUnlock()
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if !isDamage(err) {
		return s.explain(err)
	}
	if err := s.alone(func() error {
		if s.db != db || !s.current() { // someone else found it first
			return nil
		}
		return s.setAside()
	}); err != nil {
		return err
	}
	return fmt.Errorf("%w, and has been kept aside in %s: try again", errDamaged, filepath.Dir(s.path))
}

// alone runs work while no operation of this store is running, and no other process is opening or replacing the file.
func (s *Store) alone(work func() error) error {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.closed {
		return errClosed
	}
	others := flock.New(filepath.Join(s.lockFolder(), "open"))
	defer others.Close()
	if err := errors.Join(os.MkdirAll(s.lockFolder(), 0o700), others.Lock()); err != nil {
		return fmt.Errorf("the history cannot be opened (%w): set SLUICE_HOME to a folder that you can write to", err)
	}
	return work()
}

func (s *Store) lockFolder() string { return filepath.Join(filepath.Dir(s.path), "history.locks") }

func (s *Store) open(ctx context.Context) error {
	if s.current() {
		return nil
	}
	err := s.connect(ctx)
	if isDamage(err) {
		if err = s.setAside(); err == nil {
			err = s.connect(ctx)
		}
	}
	if err != nil {
		s.disconnect()
		return err
	}
	_ = s.purge(ctx, s.db) // a full disk must not stop the history from being read
	return nil
}

func (s *Store) connect(ctx context.Context) (err error) {
	s.disconnect()
	// SQLite would let everyone read it. Only a new file is opened here, because closing one drops the process's locks on it.
	if created, err := os.OpenFile(s.path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		created.Close()
	}
	if s.file, err = os.Stat(s.path); err != nil {
		return fmt.Errorf("the history cannot be opened (%w): set SLUICE_HOME to a folder that you can write to", err)
	}
	if log, err := os.Stat(s.path + "-wal"); err == nil && log.Size() > 0 && s.file.Size() == 0 {
		return errDamaged // SQLite would delete the log, which is all that is left
	}
	address := url.URL{Scheme: "file", Path: s.path, OmitHost: true, RawQuery: connectionOptions}
	if s.db, err = sql.Open("sqlite", address.String()); err != nil {
		return err
	}
	return migrate(ctx, s.db)
}

// setAside renames the database before closing it, because SQLite writes nothing more to a file that has moved.
func (s *Store) setAside() error {
	folder, err := os.MkdirTemp(filepath.Dir(s.path), "history.damaged-"+time.Now().Format("2006-01-02")+"-")
	aside := filepath.Join(folder, filepath.Base(s.path))
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err == nil {
			if err = os.Rename(s.path+suffix, aside+suffix); errors.Is(err, fs.ErrNotExist) {
				err = nil
			}
		}
	}
	if err != nil {
		return fmt.Errorf("the history is damaged, and could not be moved aside (%w): move %s away yourself", err, s.path)
	}
	s.disconnect()
	s.notify(fmt.Sprintf("The history of conversations was damaged, so a new one was started. The old one is kept as %s.", aside))
	return nil
}

func isDamage(err error) bool {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		primary := failure.Code() & 0xff
		return primary == sqlite3.SQLITE_CORRUPT || primary == sqlite3.SQLITE_NOTADB
	}
	return errors.Is(err, errDamaged)
}

// explain gives SQLite's own errors a remedy.
func (s *Store) explain(err error) error {
	if _, ok := errors.AsType[*sqlite.Error](err); ok {
		return fmt.Errorf("the history cannot be used (%w): check that %s can be written to and that its disk has room", err, s.path)
	}
	return err
}

// each runs a query, scans every row into the same targets, and calls visit after each.
func each(ctx context.Context, tx *sql.Tx, query string, arguments, targets []any, visit func()) error {
	rows, err := tx.QueryContext(ctx, query, arguments...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		visit()
	}
	return rows.Err()
}

// column returns the values of a query that has one column.
func column[T any](ctx context.Context, tx *sql.Tx, query string, arguments ...any) (values []T, err error) {
	var value T
	err = each(ctx, tx, query, arguments, []any{&value}, func() { values = append(values, value) })
	return values, err
}
