package prefixes

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gofrs/flock"
)

// Write stores one of an entry's parts, which may come in any order, or again. It makes room by evicting entries of
// lower rank, and reports false if that is not enough. The entry takes the rank, and gains the owner.
func (s *Store) Write(id string, part, parts int, rank int64, owner string, data []byte) (stored bool, err error) {
	if len(id) > maxIDBytes || len(owner) > maxOwnerBytes || part < 0 || part >= parts || parts > maxParts || len(data) > maxPieces*pieceBytes {
		return false, fmt.Errorf("part %d of %d, with an id of %d bytes and an owner of %d, cannot be cached: the limits are %d parts, %d bytes and %d",
			part, parts, len(id), len(owner), maxParts, maxIDBytes, maxOwnerBytes)
	}
	err = s.change(storing, func(w *writer) { stored = w.write(id, part, parts, rank, owner, data) })
	return stored && err == nil, err
}

// Touch gives those of the entries that exist their new ranks, and one more owner.
func (s *Store) Touch(owner string, ranks map[string]int64) error {
	if len(owner) > maxOwnerBytes {
		return fmt.Errorf("an owner of %d bytes cannot be cached: the limit is %d", len(owner), maxOwnerBytes)
	}
	return s.change(tending, func(w *writer) { w.touch(owner, slices.Sorted(maps.Keys(ranks)), ranks) })
}

// Drop deletes an entry.
func (s *Store) Drop(id string) error {
	return s.change(deleting, func(w *writer) {
		if entry, _ := w.find(id); entry != 0 {
			w.delete(entry)
			w.settle()
		}
	})
}

// Forget takes an owner from every entry, and deletes those that have no other.
func (s *Store) Forget(owner string) error {
	return s.change(deleting, func(w *writer) {
		w.forget(owner)
		w.scrub() // also of what was evicted earlier
		w.settle()
	})
}

// Rest follows a run of writes or reads. It makes the writes last, and gives back the memory and page cache that they took.
func (s *Store) Rest() error {
	s.readers.disconnect()
	return s.change(tending, (*writer).settle)
}

// SetCap changes the cap, for every process, and shrinks the files to it at once. Under [LeastCap] nothing is kept.
func (s *Store) SetCap(bytes int64) error {
	if bytes < 0 {
		return fmt.Errorf("a cap of %d bytes on cached prefixes is negative: give a size, or 0 to keep none", bytes)
	}
	s.changing.Lock()
	s.writer.cap, s.writer.capShared = bytes, false
	s.changing.Unlock()
	return s.change(tending, (*writer).settle)
}

// Clear deletes every entry, and the files.
func (s *Store) Clear() error {
	return s.inTurn(deleting, s.remove)
}

// purpose says how much a change may do besides its work.
type purpose int

const (
	deleting purpose = iota
	tending          // brings the files under the cap
	storing          // also creates the database
)

// inTurn runs work while nothing else, in any process, is changing the store.
func (s *Store) inTurn(purpose purpose, work func() error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.closed.Load() {
		return errClosed
	}
	if purpose != storing && !exists(s.files.locks()) && !slices.ContainsFunc(s.files.all(), exists) {
		return nil
	}
	lock, err := s.files.lock("write", (*flock.Flock).TryLock)
	if err != nil {
		return s.explain(err)
	}
	defer lock.Close()
	return s.explain(work())
}

// change runs work on the database, if there is one or the purpose is to store.
func (s *Store) change(purpose purpose, work func(*writer)) error {
	return s.inTurn(purpose, func() error {
		w := &s.writer
		shared, err := s.files.sharedCap()
		if w.capShared = w.capShared && err == nil; w.capShared {
			w.cap = shared
		}
		if purpose == deleting {
			w.capInForce = shared // if it is unknown, the log gets its least
			return s.recovering(purpose, work)
		}
		w.capInForce = w.cap
		err = s.recovering(purpose, work)
		if !w.capShared { // afterwards, when a full disk may have room
			w.capShared = s.files.shareCap(w.cap) == nil
		}
		return err
	})
}

// recovering removes a database on which work fails. That honours a deletion, and leaves a full disk's room to the history.
func (s *Store) recovering(purpose purpose, work func(*writer)) error {
	if purpose != deleting && s.writer.cap < LeastCap {
		return s.remove()
	}
	err := s.attempt(purpose, work)
	if errors.Is(err, errAbsent) || isDamage(err) {
		if err = s.remove(); err != nil || purpose != storing {
			return err
		}
		if room, err := s.files.roomToGrow(); err != nil || room < LeastCap {
			return err
		}
		if err = s.files.create(); err == nil {
			err = s.attempt(purpose, work)
		}
	}
	if isDiskFailure(err) {
		if removal := s.remove(); removal != nil || purpose != storing {
			return removal
		}
	}
	return err
}

func (s *Store) attempt(purpose purpose, work func(*writer)) error {
	w := &s.writer
	err := s.files.connect(&w.connection, writerOptions)
	if err == nil && s.isKnownDamaged(w.file) {
		err = errDamaged
	}
	if err == nil {
		w.begin()
		if purpose != deleting {
			w.obeyCap()
		}
		work(w)
		w.Run("COMMIT")
		err = w.Err()
	}
	if err != nil || !w.unrested {
		w.close()
	}
	return err
}

func (s *Store) remove() error {
	s.writer.close()
	s.writer.unrested = false
	return s.files.remove()
}
