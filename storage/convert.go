package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"

	"golang.org/x/sync/errgroup"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/quantize"
	"sluice/storage/internal/uncached"
)

const (
	// maxRunBytes is the most that one request asks for: enough to hide its round trip, and small enough that the
	// workers finish together.
	maxRunBytes = 64 << 20
	// maxGapBytes is the longest stretch of unwanted source that is cheaper to read through than to skip.
	maxGapBytes = 256 << 10
	// maxWorkers bounds memory, at 9 MiB a worker, and the connections to a hub.
	maxWorkers = 8
)

var errNotFinite = errors.New("holds an infinity or a NaN, so the checkpoint is damaged: download it again, " +
	"or import another release")

// converter fills a staged pack's weight files.
type converter struct {
	source  checkpoint.Source
	library *Library
	files   []*uncached.File // as in weightFiles
	journal *journal         // nil unless the import can be resumed
	meter   *meter
}

// run is the indexes of pieces that one read of the source covers.
type run []int

// groupRuns gathers the pieces that are not done into runs.
func groupRuns(pieces []piece) []run {
	var runs []run
	var first, last *piece
	for i := range pieces {
		p := &pieces[i]
		if p.done {
			continue
		}
		joins := last != nil && p.tensor.File == last.tensor.File && p.offset >= last.end() &&
			p.offset-last.end() <= maxGapBytes && p.end()-first.offset <= maxRunBytes
		if !joins {
			runs, first = append(runs, nil), p
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], i)
		last = p
	}
	return runs
}

func (r region) end() int64 { return r.offset + r.length }

// convert does every piece that is not done yet.
func (c *converter) convert(ctx context.Context, pieces []piece) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0)+2, maxWorkers)) // two more than the cores, to cover waits for I/O
	for _, r := range groupRuns(pieces) {
		group.Go(func() error { return c.convertRun(ctx, pieces, r) })
	}
	return group.Wait()
}

func (c *converter) convertRun(ctx context.Context, pieces []piece, r run) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	memory, free, err := uncached.Alloc(2 * maxPieceBytes)
	if err != nil {
		return err
	}
	defer free()
	input, output := memory[:maxPieceBytes], memory[maxPieceBytes:]

	file, position := pieces[r[0]].tensor.File, pieces[r[0]].offset
	stream, err := c.source.OpenRange(ctx, file, position, pieces[r[len(r)-1]].end()-position)
	if err != nil {
		return err
	}
	defer stream.Close()
	for _, i := range r {
		if err := ctx.Err(); err != nil {
			return err
		}
		p := &pieces[i]
		if _, err = io.ReadFull(stream, input[:p.offset-position]); err == nil {
			_, err = io.ReadFull(stream, input[:p.length])
		}
		if err != nil {
			return fmt.Errorf("reading %s: %w", file, err)
		}
		position = p.end()
		if err := c.convertPiece(p, input[:p.length], output); err != nil {
			return err
		}
		if c.journal != nil {
			if err := c.library.step("journal", func() error { return c.journal.add(i, p) }); err != nil {
				return err
			}
		}
		c.meter.add(p.length)
	}
	return nil
}

// convertPiece writes a piece's outputs. input and scratch are aligned, with room for padding.
func (c *converter) convertPiece(p *piece, input, scratch []byte) error {
	if dtype, isFloat := floatTypes[p.tensor.DType]; isFloat && !quantize.Float(dtype).Finite(input) {
		return fmt.Errorf("tensor %s %w", p.tensor.Name, errNotFinite)
	}
	results := [3][]byte{input}
	if format := p.quantizeTo; format.Quantized() {
		for i, output := range p.outputs {
			results[i], scratch = scratch[:output.length], scratch[Align(output.length):]
		}
		affine := quantize.Affine{Float: quantize.Float(format.DType), Bits: format.Bits, Group: format.Group}
		affine.Quantize(input, results[0], results[1], results[2])
	}
	for i := range p.outputs {
		output := &p.outputs[i]
		output.checksum = checksum(results[i])
		padded := results[i][:Align(output.length)]
		clear(padded[output.length:])
		write := func() error { return c.files[output.file].WriteAt(padded, output.offset) }
		if err := c.library.step("write weights", write); err != nil {
			return err
		}
	}
	p.done = true
	return nil
}
