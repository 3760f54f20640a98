package prefixes

import (
	"bytes"
	"encoding/binary"

	"sluice/history/prefixes/internal/raw"
)

// scrub clears the unused middle of each page of each tree. When SQLite repacks a page it leaves old copies of rows
// there, even with secure_delete, and they outlast the rows. These pages are about a sixtieth of the file.
func (w *writer) scrub() {
	var pending []int64
	w.Each("SELECT rootpage FROM sqlite_schema", func(row raw.Row) { pending = append(pending, row.Int(0)) })
	for budget := w.Number("PRAGMA page_count"); len(pending) > 0 && w.Err() == nil; budget-- {
		number, cleared, sound := pending[0], "", false
		pending = pending[1:]
		w.Each("SELECT data FROM sqlite_dbpage WHERE pgno = ?", func(row raw.Row) {
			page := row.Bytes(0) // the row's own copy
			var unused []byte
			if unused, pending, sound = parseTreePage(page, pending); bytes.Count(unused, []byte{0}) < len(unused) {
				clear(unused)
				cleared = string(page)
			}
		}, raw.Int(number))
		if !sound || budget == 0 {
			w.Fail(errDamaged)
		}
		if cleared != "" {
			w.Run("UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?", raw.Blob(cleared), raw.Int(number))
			w.pace()
		}
	}
}

// parseTreePage returns a page's unused middle, and appends the numbers of its children. The layout is SQLite's:
//
//	kind (1) | first free block (2) | cells (2) | start of content (2) | fragments (1) | last child (4, interior only)
//	offset of each cell (2) | unused | content, where an interior cell starts with its child (4)
func parseTreePage(page []byte, pages []int64) (unused []byte, withChildren []int64, sound bool) {
	if len(page) != pageBytes {
		return nil, nil, false
	}
	short := func(at int) int { return int(binary.BigEndian.Uint16(page[at:])) }
	child := func(at int) int64 { return int64(binary.BigEndian.Uint32(page[at:])) }
	const leafBit = 8
	interior, offsets := page[0]&leafBit == 0, 8
	if interior {
		offsets, pages = 12, append(pages, child(8))
	}
	start, end := offsets+2*short(3), short(5)
	if end == 0 {
		end = pageBytes
	}
	if start > end {
		return nil, nil, false
	}
	for at := offsets; interior && at < start; at += 2 {
		if short(at)+4 > pageBytes {
			return nil, nil, false
		}
		pages = append(pages, child(short(at)))
	}
	return page[start:end], pages, true
}
