package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"

	"sluice/storage/internal/uncached"
)

const (
	// stackedReserve is what a stacked copy leaves free on its disk: it must not be what fills it.
	stackedReserve = 1 << 30
	// stackedWriteBytes is the least that is written at once, but for the end of a tensor.
	stackedWriteBytes = 256 << 10
)

// ErrNoRoom marks a stacked copy that the pack's disk will not take.
var ErrNoRoom = errors.New("there is no room for a stacked copy of the experts")

// WriteStacked makes a stacked copy of the experts on the pack's disk. The file has no name, so its space is free again
// once it is closed, however the process ends.
func (p *Pack) WriteStacked(ctx context.Context) (*os.File, error) {
	free, err := freeBytes(p.Dir)
	if err != nil {
		return nil, err
	}
	return p.writeStacked(ctx, int64(free))
}

func (p *Pack) writeStacked(ctx context.Context, free int64) (_ *os.File, err error) {
	layers, bytes := p.stackedLayers()
	if free < bytes+stackedReserve {
		return nil, fmt.Errorf("%w: it takes %s and leaves %s free, but the disk has %s", ErrNoRoom,
			humanize.IBytes(uint64(bytes)), humanize.IBytes(stackedReserve), humanize.IBytes(uint64(free)))
	}
	kept, err := os.CreateTemp(p.Dir, ".stacked-")
	if err != nil {
		return nil, fmt.Errorf("%w: the pack's folder cannot be written to (%w)", ErrNoRoom, errors.Unwrap(err))
	}
	defer func() {
		if err != nil {
			kept.Close()
		}
	}()
	file, err := uncached.Open(kept.Name(), os.O_WRONLY)
	if err = cmp.Or(err, os.Remove(kept.Name())); err != nil {
		return nil, err
	}
	defer file.Close()
	if err := file.Reserve(bytes); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoRoom, errors.Unwrap(err))
	}
	for _, layer := range layers {
		if err := p.stackLayer(ctx, file, layer); err != nil {
			return nil, err
		}
	}
	return kept, file.Sync()
}

// tensorWriter appends slices of any length through aligned writes.
type tensorWriter struct {
	offset  int64
	pending []byte
}

func (w *tensorWriter) append(file *uncached.File, slice []byte, last bool) error {
	w.pending = append(w.pending, slice...)
	whole := len(w.pending) / Alignment * Alignment
	if last {
		whole = uncached.Align(len(w.pending))
		clear(w.pending[len(w.pending):whole])
	} else if whole < stackedWriteBytes {
		return nil
	}
	err := file.WriteAt(w.pending[:whole], w.offset)
	w.offset += int64(whole)
	w.pending = append(w.pending[:0], w.pending[min(whole, len(w.pending)):]...)
	return err
}

func (p *Pack) stackLayer(ctx context.Context, file *uncached.File, layer stackedLayer) error {
	memory, free, err := uncached.Alloc(2*int(RecordSize(layer.sizes)) + len(layer.sizes)*stackedWriteBytes)
	if err != nil {
		return err
	}
	defer free()
	take := func(bytes int64) (taken []byte) {
		taken, memory = memory[:bytes:bytes], memory[bytes:]
		return taken
	}
	parts, tensors := make([][]byte, len(layer.sizes)), make([]tensorWriter, len(layer.sizes))
	for i, size := range layer.sizes {
		parts[i], tensors[i] = take(Align(size))[:size], tensorWriter{layer.starts[i], take(Align(size) + stackedWriteBytes)[:0]}
	}
	for expert := range layer.Checksums {
		if err := cmp.Or(ctx.Err(), p.ReadExpert(layer.Layer, expert, parts)); err != nil {
			return err
		}
		for i := range tensors {
			if err := tensors[i].append(file, parts[i], expert == len(layer.Checksums)-1); err != nil {
				return fmt.Errorf("writing the stacked copy: %w", err)
			}
		}
	}
	return nil
}
