// Package prefixes keeps the saved states of prompts in one SQLite database, which several processes may use at once.
//
// An entry has an id, a rank, owners and a fixed number of parts, and is listed once it has them all. The store is only a
// cache: whatever is wrong with a part makes it a miss, and a database that is damaged, foreign or cannot be written is
// removed by the next change.
//
// Readers take no lock that a writer holds. Changes take turns, under a file lock, and each is a run of small
// transactions, so that the log stays inside the cap and a kill leaves at worst an entry that lacks parts. Every
// operation first checks that its connection is to the file that is now at the path.
package prefixes

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
)

// LeastCap is the smallest cap under which anything is stored.
const LeastCap = 4_000_000

var errClosed = errors.New("the store is closed")

// Store is the cached prefixes of one data folder. It may be used from many goroutines.
type Store struct {
	files   files
	closed  atomic.Bool
	damaged atomic.Pointer[connection] // to a file that a reader found damaged

	index   pool // for List and TopRank, so that they do not queue behind reads
	readers pool

	changing sync.Mutex // guards the writer
	writer   writer
}

// New returns the store of a data folder, and touches no file until it is used. Its cap comes into force, for every
// process, with its first Write, Touch or Rest. A store that only reads, measures or deletes does not use it.
func New(home string, capBytes int64) *Store {
	path := files(filepath.Join(home, "prefixes.db"))
	return &Store{files: path, index: newPool(1), readers: newPool(4), writer: writer{files: path, cap: capBytes}}
}

// Size returns the bytes on disk of the database, its log and the log's index.
func (s *Store) Size() (int64, error) {
	bytes, err := s.files.size()
	return bytes, s.explain(err)
}

// Close waits for the operations under way, rests if anything was written since the last Rest, and ends the store's use.
func (s *Store) Close() {
	s.changing.Lock()
	unrested := s.writer.unrested
	s.changing.Unlock()
	if unrested {
		_ = s.Rest() // what is left undone, the next Rest of any process does
	}
	s.closed.Store(true)
	s.index.disconnect()
	s.readers.disconnect()
	s.setDamaged(connection{})
	s.changing.Lock()
	defer s.changing.Unlock()
	s.writer.close()
}

func (s *Store) explain(err error) error {
	if err == nil || errors.Is(err, errClosed) {
		return err
	}
	return fmt.Errorf("cached prefixes cannot be used (%w): check that %s can be written to and that its disk has room", err, s.files)
}
