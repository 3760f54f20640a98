package storage

import (
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/uncached"
)

const (
	// maxRunBytes is the most that one request asks for: enough to hide its round trip, and small enough that the
	// workers finish together.
	maxRunBytes = 64 << 20
	// maxWorkers bounds the connections to a hub, at one for each part of what a worker reads.
	maxWorkers = 8
	// maxWorkBytes bounds the memory of all the workers. Most take under 8 MiB; one that transposes an expert of
	// gpt-oss takes up to 100.
	maxWorkBytes = 256 << 20
)

// converter fills a staged pack's weight files.
type converter struct {
	source  checkpoint.Source
	library *Library
	files   []*uncached.File // as in weightFiles
	journal *journal         // nil unless the import can be resumed
	meter   *meter
}

// run is pieces that lie end to end in the source, by their indexes.
type run struct {
	pieces                 []int
	sourceBytes, workBytes int64
}

// groupRuns gathers the pieces that are not done into runs.
func groupRuns(pieces []piece) []run {
	var runs []run
	var last region
	for i := range pieces {
		p := &pieces[i]
		if p.done {
			continue
		}
		if len(runs) == 0 || !p.inputs[0].follows(last) || runs[len(runs)-1].sourceBytes+p.sourceBytes() > maxRunBytes {
			runs = append(runs, run{})
		}
		r := &runs[len(runs)-1]
		r.pieces, r.sourceBytes, r.workBytes = append(r.pieces, i), r.sourceBytes+p.sourceBytes(), max(r.workBytes, p.workBytes())
		last = p.inputs[len(p.inputs)-p.parts()]
	}
	return runs
}

// convert does every piece that is not done yet.
func (c *converter) convert(ctx context.Context, pieces []piece) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0)+2, maxWorkers)) // two more than the cores, to cover waits for I/O
	memory := semaphore.NewWeighted(maxWorkBytes)
	for _, r := range groupRuns(pieces) {
		group.Go(func() error {
			if err := memory.Acquire(ctx, r.workBytes); err != nil {
				return err
			}
			defer memory.Release(r.workBytes)
			return c.convertRun(ctx, pieces, r)
		})
	}
	return group.Wait()
}

func (c *converter) convertRun(ctx context.Context, pieces []piece, r run) error {
	memory, free, err := uncached.Alloc(int(r.workBytes))
	if err != nil {
		return err
	}
	defer free()
	var streams [3]stream // codes, scales and biases lie apart, but each follows on from piece to piece
	for part := range streams {
		streams[part].source = c.source
		defer streams[part].close()
	}
	for _, i := range r.pieces {
		for n, input := range pieces[i].inputs {
			s := &streams[n%pieces[i].parts()]
			s.regions = append(s.regions, input)
		}
	}

	for _, i := range r.pieces {
		if err := ctx.Err(); err != nil {
			return err
		}
		p := &pieces[i]
		if err := c.convertPiece(ctx, p, streams[:p.parts()], memory); err != nil {
			return err
		}
		if c.journal != nil {
			if err := c.library.step("journal", func() error { return c.journal.add(i, p) }); err != nil {
				return err
			}
		}
		c.meter.add(p.sourceBytes())
	}
	return nil
}

// convertPiece reads a piece's inputs and writes its outputs.
func (c *converter) convertPiece(ctx context.Context, p *piece, streams []stream, memory arena) error {
	parts := make([][]byte, len(streams))
	for part := range parts {
		parts[part] = memory.take(p.partBytes(part))[:0]
	}
	for n, input := range p.inputs {
		part := n % len(parts)
		filled := len(parts[part])
		parts[part] = parts[part][:filled+int(input.length)]
		if err := streams[part].next(ctx, parts[part][filled:]); err != nil {
			return err
		}
		if !isFinite(input.tensor, parts[part][filled:]) {
			return notFinite(input.tensor)
		}
	}
	results, err := p.produce(parts, &memory)
	if err != nil {
		return err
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
