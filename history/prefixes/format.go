package prefixes

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"unsafe"
)

// The format is described in docs/prefix-format.md.
const (
	applicationID = 0x536c5078 // "SlPx"
	formatVersion = 1

	pageBytes  = 64 << 10
	pieceBytes = 512 << 10 // one transaction's data, which bounds both the log and the writer's memory
	sumBytes   = 4

	maxIDBytes    = 2 << 10
	maxOwnerBytes = 2 << 10
	maxParts      = 1 << 12
	maxPieces     = 1 << 16 // of one part
)

// schema sets the version last, so that a file whose making was cut short is not taken for a store.
var schema = fmt.Sprintf(`
	PRAGMA page_size = %d;
	PRAGMA journal_mode = OFF;
	PRAGMA auto_vacuum = INCREMENTAL;
	BEGIN;
	CREATE TABLE entries (
		entry   INTEGER PRIMARY KEY,
		id      BLOB NOT NULL UNIQUE,
		rank    INTEGER NOT NULL,
		missing INTEGER NOT NULL,
		sums    BLOB NOT NULL
	);
	CREATE INDEX entries_by_rank ON entries (rank);
	CREATE TABLE owners (entry INTEGER, owner BLOB, PRIMARY KEY (entry, owner)) WITHOUT ROWID;
	CREATE TABLE places (place INTEGER PRIMARY KEY, piece INTEGER NOT NULL);
	CREATE TABLE pieces (piece INTEGER PRIMARY KEY, data BLOB NOT NULL);
	COMMIT;
	PRAGMA journal_mode = WAL;
	BEGIN;
	PRAGMA application_id = %d;
	PRAGMA user_version = %d;
	COMMIT;`, pageBytes, applicationID, formatVersion)

// firstPlace returns the place of a part's first piece. The others follow it. Pieces themselves are numbered as they
// come: put in the middle of their tree, each would have the pages of its neighbours written again.
func firstPlace(entry int64, part int) int64 { return (entry*maxParts + int64(part)) * maxPieces }

// blobBytes is the size of a piece with its padding of zeros, which fills its last page and so takes no more of the file.
// SQLite would leave the end of a reused page as it was. The figures are from its file format, "Cell Payload Overflow".
func blobBytes(dataBytes int) int {
	const (
		header        = 5 // of a row of pieces that is large enough to overflow
		mostInLeaf    = pageBytes - 35
		leastInLeaf   = (pageBytes-12)*32/255 - 23
		eachOtherPage = pageBytes - 4
	)
	if rest := (header + dataBytes - leastInLeaf) % eachOtherPage; leastInLeaf+rest > mostInLeaf {
		return dataBytes + eachOtherPage - rest
	}
	return dataBytes
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers a part's id, number and length, and then the data that is added to it.
type checksum uint32

func newChecksum(id string, part, length int) checksum {
	return checksum(uint32(part)).add(unsafe.Slice(unsafe.StringData(id), len(id))).add(binary.LittleEndian.AppendUint64(nil, uint64(length)))
}

func (c checksum) add(data []byte) checksum {
	return checksum(crc32.Update(uint32(c), castagnoli, data))
}

// stored is never 0, which stands for a missing part.
func (c checksum) stored() uint32 { return max(uint32(c), 1) }

// sums holds the stored checksum of each of an entry's parts.
type sums []byte

func (s sums) parts() int               { return len(s) / sumBytes }
func (s sums) of(part int) uint32       { return binary.LittleEndian.Uint32(s[part*sumBytes:]) }
func (s sums) set(part int, sum uint32) { binary.LittleEndian.PutUint32(s[part*sumBytes:], sum) }

func (s sums) missing() (count int) {
	for part := range s.parts() {
		if s.of(part) == 0 {
			count++
		}
	}
	return count
}
