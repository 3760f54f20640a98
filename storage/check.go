package storage

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"strings"

	"sluice/storage/internal/uncached"
)

// checkBytes is how much of a record a check holds at a time.
const checkBytes = 4 << 20

// Check verifies all that is on this disk. If any is wrong it returns an [ErrCorrupt] that names all that is damaged.
// progress may be nil.
func (p *Pack) Check(ctx context.Context, progress func(Progress)) error {
	buffer, free, err := uncached.Alloc(checkBytes)
	if err != nil {
		return err
	}
	defer free()
	meter := startMeter(progress, "checking", p.Bytes()-p.RemoteBytes())
	intact := func(r record) bool {
		if err != nil {
			return true
		}
		failure := p.verify(ctx, r, buffer, meter)
		if ctx.Err() != nil || errors.Is(failure, fs.ErrClosed) {
			err = failure
		}
		return failure == nil
	}

	var damaged []string
	for _, file := range p.Files {
		if _, err := p.readFile(file); err != nil {
			damaged = append(damaged, file.Name)
		}
		meter.add(file.Size)
	}
	for _, dense := range p.Dense {
		if !intact(p.dense[dense.Name]) {
			damaged = append(damaged, dense.Name)
		}
	}
	for _, layer := range p.Experts {
		var experts []int
		for expert := range layer.Checksums {
			if r, here := p.experts[layer.Layer].record(expert); here && !intact(r) {
				experts = append(experts, expert)
			}
		}
		if len(experts) > 0 {
			damaged = append(damaged, fmt.Sprintf("experts %v of layer %d", experts, layer.Layer))
		}
	}
	for i, table := range p.Tables {
		if !intact(record{1 + len(p.Experts) + i, 0, []int64{table.Bytes()}, table.Checksum}) {
			damaged = append(damaged, table.Name)
		}
	}
	if err == nil && len(damaged) > 0 {
		return corrupt(p.Name, errors.New(strings.Join(damaged, ", ")))
	}
	return err
}

func (p *Pack) verify(ctx context.Context, r record, buffer []byte, meter *meter) error {
	var sum uint32
	offset := r.offset
	defer func() { meter.add(r.offset + RecordSize(r.sizes) - offset) }() // what a failure left unread
	for _, left := range r.sizes {
		for left > 0 {
			if err := ctx.Err(); err != nil {
				return err
			}
			length := min(left, int64(len(buffer)))
			if err := p.readAt(r.file, offset, [][]byte{buffer[:length]}); err != nil {
				return err
			}
			sum = crc32.Update(sum, castagnoli, buffer[:length])
			offset += Align(length)
			left -= length
			meter.add(Align(length))
		}
	}
	if sum != r.checksum {
		return errChecksum
	}
	return nil
}
