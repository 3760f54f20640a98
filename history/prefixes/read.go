package prefixes

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"sluice/history/prefixes/internal/raw"
)

// A part's own pages bypass SQLite's cache, which needs to hold only the ways down the trees.
const readerOptions = "PRAGMA query_only = ON; PRAGMA cache_size = 7"

var errMiss = errors.New("the cached state is missing or damaged")

// List returns the ids that start with group, of the entries that have all their parts, in order.
func (s *Store) List(group string) ([]string, error) {
	var ids []string
	_, err := s.read(s.index, func(c *connection) {
		c.Each("SELECT id FROM entries WHERE id >= ? AND id < ? AND missing = 0 ORDER BY id",
			func(row raw.Row) { ids = append(ids, string(row.Bytes(0))) }, raw.Blob(group), raw.Blob(after(group)))
		if c.Err() != nil {
			ids = nil
		}
	})
	return ids, err
}

// after returns a bound above exactly the ids that start with group.
func after(group string) string {
	for last := len(group) - 1; last >= 0; last-- {
		if group[last] != 0xff {
			return group[:last] + string([]byte{group[last] + 1})
		}
	}
	return strings.Repeat("\xff", maxIDBytes+1)
}

// TopRank returns the highest rank of any entry, or 0.
func (s *Store) TopRank() (rank int64, err error) {
	_, err = s.read(s.index, func(c *connection) { rank = c.Number("SELECT max(rank) FROM entries") })
	return rank, err
}

// Read fills into with a part. It fails unless that is exactly what was written under this id.
func (s *Store) Read(id string, part int, into []byte) error {
	var intact bool
	done, err := s.read(s.readers, func(c *connection) {
		c.Run("BEGIN")
		intact = readPart(c, id, part, into)
		c.Run("COMMIT")
	})
	if err == nil && (!done || !intact) {
		return errMiss
	}
	return err
}

func readPart(c *connection, id string, part int, into []byte) bool {
	var place int64
	var written uint32
	c.Each("SELECT entry, sums FROM entries WHERE id = ?", func(found raw.Row) {
		if all := sums(found.Bytes(1)); part >= 0 && part < all.parts() {
			place, written = firstPlace(found.Int(0), part), all.of(part)
		}
	}, raw.Blob(id))
	if written == 0 {
		return false
	}
	sum := newChecksum(id, part, len(into))
	for piece := range slices.Chunk(into, pieceBytes) {
		row, found := c.Run("SELECT piece FROM places WHERE place = ?", raw.Int(place))
		if !found || !c.ReadBlob("pieces", "data", row, piece) {
			return false
		}
		sum = sum.add(piece) // while it is in the processor's cache
		place++
	}
	return sum.stored() == written
}

// read runs work on a connection from the pool. With no database, or a damaged one, it is not done, and that is no error.
func (s *Store) read(from pool, work func(*connection)) (done bool, err error) {
	c := <-from.idle
	defer func() { from.idle <- c }()
	if s.closed.Load() {
		return false, errClosed
	}
	if err = s.files.connect(c, readerOptions); err == nil {
		if s.isKnownDamaged(c.file) {
			return false, nil
		}
		work(c)
		if err = c.Err(); err == nil {
			return true, nil
		}
	}
	if isDamage(err) && c.Conn != nil {
		s.setDamaged(*c)
		*c = connection{}
	}
	c.close()
	if isDamage(err) || errors.Is(err, errAbsent) {
		return false, nil
	}
	return false, s.explain(err)
}

// setDamaged keeps a connection that met damage. While it is open, no new file can be given its file's identity.
func (s *Store) setDamaged(c connection) {
	if earlier := s.damaged.Swap(&c); earlier != nil && earlier.Conn != nil {
		earlier.Close()
	}
}

func (s *Store) isKnownDamaged(file fs.FileInfo) bool {
	damaged := s.damaged.Load()
	return damaged != nil && os.SameFile(damaged.file, file)
}

// pool is a fixed number of connections, each opened when it is first needed.
type pool struct {
	idle     chan *connection
	draining chan struct{}
}

func newPool(size int) pool {
	p := pool{make(chan *connection, size), make(chan struct{}, 1)}
	for range size {
		p.idle <- &connection{}
	}
	return p
}

// disconnect waits for every connection, and closes it.
func (p pool) disconnect() {
	p.draining <- struct{}{}
	defer func() { <-p.draining }()
	for range cap(p.idle) {
		c := <-p.idle
		c.close()
		defer func() { p.idle <- c }()
	}
}
