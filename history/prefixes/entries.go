package prefixes

import (
	"math"
	"slices"

	"sluice/history/prefixes/internal/raw"
)

// A part's sum is cleared before its first piece goes and set with its last, and an entry's row outlasts its pieces. So
// between any two transactions every piece belongs to an entry, which can be evicted or forgotten.

// find returns an entry's number, or 0.
func (w *writer) find(id string) (entry int64, parts sums) {
	w.Each("SELECT entry, sums FROM entries WHERE id = ?", func(row raw.Row) {
		entry, parts = row.Int(0), slices.Clone(row.Bytes(1))
	}, raw.Blob(id))
	return entry, parts
}

func (w *writer) write(id string, part, parts int, rank int64, owner string, data []byte) bool {
	limit := w.limit()
	if footprint(len(data)) > limit-splitBytes {
		return false
	}
	w.unrested = true
	entry, held := w.find(id)
	if entry != 0 && len(held) != parts*sumBytes {
		w.delete(entry)
		entry = 0
	}
	if entry != 0 {
		if held.of(part) != 0 {
			w.setSum(entry, held, part, 0)
		}
		w.deletePieces(firstPlace(entry, part), firstPlace(entry, part+1))
	}
	if !w.evict(limit-footprint(len(data)), rank, entry) {
		return false
	}
	if entry == 0 {
		held = make(sums, parts*sumBytes)
		w.Run("INSERT INTO entries (id, rank, missing, sums) VALUES (?, ?, ?, ?)", raw.Blob(id), raw.Int(rank), raw.Int(parts), raw.Blob(string(held)))
		entry = w.Number("SELECT last_insert_rowid()")
	}
	w.claim(entry, rank, owner)
	sum, place := newChecksum(id, part, len(data)), firstPlace(entry, part)
	for piece := range slices.Chunk(data, pieceBytes) {
		w.pace()
		w.Run("INSERT INTO pieces (data) VALUES (zeroblob(?))", raw.Int(blobBytes(len(piece))))
		row := w.Number("SELECT last_insert_rowid()")
		w.Run("INSERT INTO places VALUES (?, ?)", raw.Int(place), raw.Int(row))
		if !w.WriteBlob("pieces", "data", row, piece) {
			w.Fail(errDamaged)
		}
		sum = sum.add(piece)
		place++
	}
	w.setSum(entry, held, part, sum.stored())
	return true
}

// footprint is the most that a part adds to the database.
func footprint(dataBytes int) int64 { return int64(dataBytes+dataBytes/16) + pageBytes + splitBytes }

func (w *writer) setSum(entry int64, held sums, part int, sum uint32) {
	held.set(part, sum)
	w.Run("UPDATE entries SET sums = ?, missing = ? WHERE entry = ?", raw.Blob(string(held)), raw.Int(held.missing()), raw.Int(entry))
}

func (w *writer) claim(entry, rank int64, owner string) {
	w.Run("UPDATE entries SET rank = ?1 WHERE entry = ?2 AND rank != ?1", raw.Int(rank), raw.Int(entry))
	w.Run("INSERT OR IGNORE INTO owners VALUES (?, ?)", raw.Int(entry), raw.Blob(owner))
}

func (w *writer) touch(owner string, ids []string, ranks map[string]int64) {
	for _, id := range ids {
		if entry, _ := w.find(id); entry != 0 && w.evict(w.capLimit()-splitBytes, math.MaxInt64, entry) {
			w.unrested = true
			w.claim(entry, ranks[id], owner)
			w.pace()
		}
	}
}

func (w *writer) forget(owner string) {
	var found bool
	for entry := int64(0); ; w.pace() {
		if entry, found = w.Run("SELECT entry FROM owners WHERE entry > ? AND owner = ? ORDER BY entry LIMIT 1", raw.Int(entry), raw.Blob(owner)); !found {
			return
		}
		if _, shared := w.Run("SELECT 1 FROM owners WHERE entry = ? AND owner != ? LIMIT 1", raw.Int(entry), raw.Blob(owner)); shared {
			w.Run("DELETE FROM owners WHERE entry = ? AND owner = ?", raw.Int(entry), raw.Blob(owner))
		} else {
			w.delete(entry)
		}
	}
}

func (w *writer) delete(entry int64) {
	w.Run("UPDATE entries SET sums = zeroblob(length(sums)), missing = length(sums) / ? WHERE entry = ?", raw.Int(sumBytes), raw.Int(entry))
	w.deletePieces(firstPlace(entry, 0), firstPlace(entry+1, 0))
	for w.Number("SELECT count(*) FROM (SELECT 1 FROM owners WHERE entry = ? LIMIT 2)", raw.Int(entry)) > 1 {
		w.Run("DELETE FROM owners WHERE entry = ?1 AND owner = (SELECT min(owner) FROM owners WHERE entry = ?1)", raw.Int(entry))
		w.pace()
	}
	w.Run("DELETE FROM owners WHERE entry = ?", raw.Int(entry))
	if _, found := w.Run("DELETE FROM entries WHERE entry = ? RETURNING 1", raw.Int(entry)); !found {
		w.Fail(errDamaged) // an index names what the table lacks, so eviction would never end
	}
	w.pace()
}

func (w *writer) deletePieces(from, to int64) {
	for ; ; w.pace() {
		place, found := w.Run("SELECT place FROM places WHERE place >= ? AND place < ? LIMIT 1", raw.Int(from), raw.Int(to))
		if !found {
			return
		}
		w.Run("DELETE FROM pieces WHERE piece = (SELECT piece FROM places WHERE place = ?)", raw.Int(place))
		w.Run("DELETE FROM places WHERE place = ?", raw.Int(place))
		from = place + 1
	}
}
