package prefixes

import (
	"math"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sluice/history/prefixes/internal/raw"
)

const (
	// otherBytes covers the shm file, the headers in the log and the shared cap.
	otherBytes = pageBytes
	// splitBytes is as much as a row adds to the trees, by splitting their pages.
	splitBytes = 6 * pageBytes
	// The store leaves a tenth of the disk free, or this much if that is less.
	spareDiskBytes = 2 << 30
)

var statfs = unix.Statfs // replaced in tests

// roomToGrow returns how much more of the disk the files may take. It is negative if the disk is fuller than that.
func (f files) roomToGrow() (int64, error) {
	var disk unix.Statfs_t
	err := statfs(filepath.Dir(string(f)), &disk)
	block := uint64(disk.Bsize)
	return int64(disk.Bavail*block) - int64(min(disk.Blocks*block/10, spareDiskBytes)), err
}

func (w *writer) fileBytes() int64 { return w.Number("PRAGMA page_count") * pageBytes }
func (w *writer) usedBytes() int64 {
	return w.fileBytes() - w.Number("PRAGMA freelist_count")*pageBytes
}

// capLimit is the size that the cap allows the database itself.
func (w *writer) capLimit() int64 { return w.capInForce - w.logShare() - otherBytes }

// limit is the size that the database may grow to. On a disk that is nearly full, it only reuses its own pages.
func (w *writer) limit() int64 {
	room, err := w.files.roomToGrow()
	w.Fail(err)
	return min(w.capLimit(), w.fileBytes()+max(room-w.logShare(), 0))
}

// evict deletes entries below a rank, lowest first, until no more than some bytes are in use. It reports whether they are.
func (w *writer) evict(bytes, belowRank, except int64) bool {
	for w.usedBytes() > bytes {
		entry, found := w.Run("SELECT entry FROM entries WHERE rank < ? AND entry != ? ORDER BY rank LIMIT 1", raw.Int(belowRank), raw.Int(except))
		if !found {
			return false
		}
		w.delete(entry)
	}
	return w.Err() == nil
}

// obeyCap shrinks a file that was filled under a higher cap.
func (w *writer) obeyCap() {
	if w.fileBytes() <= w.capLimit() {
		return
	}
	if !w.evict(w.capLimit()-splitBytes, math.MaxInt64, 0) {
		w.Fail(errDamaged) // pages that belong to nothing
	}
	w.settle()
}
