package storage

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"sluice/storage/internal/quantize"
	"sluice/storage/internal/uncached"
)

// A table's file is a sequence of blocks, each the least multiple of [Alignment] that holds a row and a checksum:
//
//	block: | row | row | ... | zeros | checksum, uint32 little-endian |
//	row:   | codes | scales | biases |     as the parts of a matrix of one row
//
// The checksum covers the rest of the block and starts from the block's number, so that it is right in one place only.
const blockChecksumBytes = 4

// tableBufferBytes is the memory that the reads of one table share: at the usual block size, the 16 rows of a token at once.
const tableBufferBytes = 256 << 10

func (t *Table) rowSizes() []int64 { return t.sizesOf(int64(t.Cols)) }

// block returns the size of a block, and how many rows it holds.
func (t *Table) block() (bytes, rows int64) {
	row := sum(t.rowSizes())
	bytes = Align(row + blockChecksumBytes)
	return bytes, (bytes - blockChecksumBytes) / row
}

// Bytes returns the size of the table's file.
func (t *Table) Bytes() int64 {
	bytes, rows := t.block()
	return divideUp(int64(t.Rows), rows) * bytes
}

func sum(sizes []int64) (total int64) {
	for _, size := range sizes {
		total += size
	}
	return total
}

// splitBlock returns where a block keeps its checksum, and what that must be.
func splitBlock(block []byte, number int64) (stored []byte, want uint32) {
	end := len(block) - blockChecksumBytes
	return block[end:], crc32.Update(uint32(number), castagnoli, block[:end])
}

// fillBlocks makes the blocks at an offset of the file from the parts of a matrix of their rows.
func (t *Table) fillBlocks(blocks []byte, offset int64, parts [][]byte) {
	blockBytes, blockRows := t.block()
	sizes, row := t.rowSizes(), int64(0)
	rows := int64(len(parts[0])) / sizes[0]
	for block := range slices.Chunk(blocks, int(blockBytes)) {
		rest := block
		for end := min(row+blockRows, rows); row < end; row++ {
			for i, size := range sizes {
				rest = rest[copy(rest, parts[i][row*size:][:size]):]
			}
		}
		clear(rest)
		stored, sum := splitBlock(block, offset/blockBytes)
		binary.LittleEndian.PutUint32(stored, sum)
		offset += blockBytes
	}
}

// openTable is a table of an open pack.
type openTable struct {
	*Table
	file    int
	buffers func() chan []byte // those not in use, of a block each
}

func newOpenTable(t *Table, file int) *openTable {
	return &openTable{t, file, sync.OnceValue(func() chan []byte {
		blockBytes, _ := t.block()
		buffers := make(chan []byte, max(1, tableBufferBytes/blockBytes))
		for buffer := range slices.Chunk(uncached.Make(cap(buffers)*int(blockBytes)), int(blockBytes)) {
			buffers <- buffer
		}
		return buffers
	})}
}

// TableShape returns the shape of a table, or zeros if the pack has none of that name.
func (p *Pack) TableShape(name string) (rows, cols int) {
	for _, table := range p.Tables {
		if table.Name == name {
			return table.Rows, table.Cols
		}
	}
	return 0, 0
}

// ReadRows reads rows of a table into values, one after another, as float32. It reads and verifies each block that
// has any of them once, several at a time. After an error the values hold nothing of use.
func (p *Pack) ReadRows(name string, rows []int64, values []float32) error {
	t := p.tables[name]
	if t == nil {
		return corrupt(p.Name, fmt.Errorf("it has no table %s", name))
	}
	if len(values) != len(rows)*t.Cols {
		panic(fmt.Sprintf("storage: %d rows of %d values do not fill %d", len(rows), t.Cols, len(values)))
	}
	order := make([]int32, len(rows)) // indexes of rows, by block
	for i, row := range rows {
		if row < 0 || row >= int64(t.Rows) {
			return corrupt(p.Name, fmt.Errorf("it has no row %d of %s", row, name))
		}
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Compare(rows[a], rows[b]) })

	blockBytes, blockRows := t.block()
	sizes, buffers := t.rowSizes(), t.buffers()
	blockAt := func(at int) int64 { return rows[order[at]] / blockRows }
	var next atomic.Int64
	read := func() error {
		block := [][]byte{<-buffers}
		defer func() { buffers <- block[0] }()
		for at := int(next.Add(1) - 1); at < len(order); at = int(next.Add(1) - 1) {
			number := blockAt(at)
			if at > 0 && blockAt(at-1) == number { // whoever has a block's first row does them all
				continue
			}
			err := p.readAt(t.file, number*blockBytes, block)
			if stored, want := splitBlock(block[0], number); err == nil && binary.LittleEndian.Uint32(stored) != want {
				err = errChecksum
			}
			if err != nil {
				next.Store(int64(len(order)))
				return readFailure(p.Name, fmt.Sprintf("row %d of %s", rows[order[at]], name), err)
			}
			for ; at < len(order) && blockAt(at) == number; at++ {
				i := int(order[at])
				t.decodeRow(values[i*t.Cols:][:t.Cols], block[0][rows[i]%blockRows*sum(sizes):], sizes)
			}
		}
		return nil
	}
	var readers errgroup.Group
	for range min(cap(buffers), len(rows)) {
		readers.Go(read)
	}
	err := readers.Wait()
	for i := 0; t.Scale != 0 && i < len(values); i++ {
		values[i] *= t.Scale
	}
	return err
}

func (t *Table) decodeRow(values []float32, row []byte, sizes []int64) {
	if !t.Quantized() {
		quantize.Float(t.DType).Decode(values, row)
		return
	}
	var parts [3][]byte
	for i, size := range sizes {
		parts[i], row = row[:size], row[size:]
	}
	t.packed().Decode(values, parts[:], 0)
}
