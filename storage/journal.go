package storage

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"sluice/storage/internal/uncached"
)

// A journal lists the pieces of an import that have been written:
//
//	| fingerprint, 32 bytes | entry | entry | ...
//	entry: | index of the piece, uint32 | checksums of its outputs, 6 x uint32 |     little-endian
//
// Neither the journal nor the weights are synced on the way. An entry is only a claim, believed once the outputs
// have been read back, so a crash that loses or tears either costs just those pieces.
const (
	journalHeaderBytes = sha256.Size
	journalEntryBytes  = 4 + 4*maxOutputs
)

type fingerprint [journalHeaderBytes]byte

// conversionVersion changes whenever the same piece would give other bytes, so that no pack mixes two quantizers.
const conversionVersion = 1

// fingerprint identifies the work of converting one revision into this layout.
func (l *layout) fingerprint(revision string) fingerprint {
	hash := sha256.New()
	fmt.Fprintln(hash, FormatVersion, conversionVersion, revision)
	for _, p := range l.pieces {
		for _, input := range p.inputs {
			fmt.Fprintln(hash, input.tensor.File, input.offset, input.length)
		}
		if p.conversion != nil {
			for _, target := range p.conversion.targets {
				fmt.Fprintln(hash, target.format, p.conversion.source.less1)
			}
		}
		for _, output := range p.outputs {
			fmt.Fprintln(hash, output.file, output.offset, output.length)
		}
	}
	return fingerprint(hash.Sum(nil))
}

// journal is open for appending, so concurrent entries do not mix.
type journal struct {
	file *os.File
}

func createJournal(path string, work fingerprint) (*journal, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	if _, err := file.Write(work[:]); err != nil {
		file.Close()
		return nil, err
	}
	return &journal{file}, nil
}

// reopenJournal returns the journal of an earlier attempt at the same work, positioned at its first entry, or nil.
func reopenJournal(path string, work fingerprint) *journal {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return nil
	}
	var earlier fingerprint
	if _, err := io.ReadFull(file, earlier[:]); err != nil || earlier != work {
		file.Close()
		return nil
	}
	return &journal{file}
}

func (j *journal) add(index int, p *piece) error {
	var entry [journalEntryBytes]byte
	binary.LittleEndian.PutUint32(entry[:], uint32(index))
	for i, output := range p.outputs {
		binary.LittleEndian.PutUint32(entry[4+4*i:], output.checksum)
	}
	_, err := j.file.Write(entry[:])
	return err
}

// replay marks as done the listed pieces whose outputs are intact, and drops a torn last entry.
func (j *journal) replay(ctx context.Context, pieces []piece, files []*uncached.File, meter *meter) error {
	var longest int64
	for _, p := range pieces {
		for _, output := range p.outputs {
			longest = max(longest, output.length)
		}
	}
	buffer, free, err := uncached.Alloc(int(Align(longest)))
	if err != nil {
		return err
	}
	defer free()
	var reader uncached.Reader
	defer reader.Release()

	entries := bufio.NewReader(j.file)
	for size := int64(journalHeaderBytes); ctx.Err() == nil; size += journalEntryBytes {
		var entry [journalEntryBytes]byte
		if _, err := io.ReadFull(entries, entry[:]); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return j.file.Truncate(size)
		} else if err != nil {
			return err
		}
		index := int(binary.LittleEndian.Uint32(entry[:]))
		if index >= len(pieces) || pieces[index].done {
			continue
		}
		p := &pieces[index]
		p.done = true
		for i := range p.outputs {
			output := &p.outputs[i]
			output.checksum = binary.LittleEndian.Uint32(entry[4+4*i:])
			data := buffer[:output.length]
			p.done = p.done && reader.Read(files[output.file], output.offset, [][]byte{data}) == nil &&
				checksum(data) == output.checksum
		}
		if p.done {
			meter.add(p.sourceBytes())
		}
	}
	return ctx.Err()
}
