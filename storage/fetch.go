package storage

import (
	"bytes"
	"cmp"
	"context"
	"hash/crc32"
	"io"
	"path/filepath"

	"sluice/storage/internal/remote"
	"sluice/storage/internal/uncached"
)

// chunkBytes is how much of a dense weight or a table one request asks for, and so what a broken transfer costs.
const chunkBytes = 8 << 20

// fetchResident fills and syncs the files that every pack has on its own disk: the dense weights and the tables.
func (j *importJob) fetchResident(ctx context.Context, stage *staging, meter *meter) error {
	manifest := j.layout.manifest
	client := manifest.newClient([]Source{*j.from.pack}, j.library.downloadPatience)
	defer client.Close()
	listed, records := manifest.weightFiles(), manifest.residentRecords()
	copies := map[int]*fileCopy{}
	for _, r := range records {
		if copies[r.file] != nil {
			continue
		}
		file, resumed, err := j.library.openToFill(filepath.Join(stage.packDir(), listed[r.file].name), listed[r.file].size)
		if err != nil {
			return err
		}
		defer file.Close()
		copies[r.file] = &fileCopy{j.library, client, listed[r.file], file, resumed}
	}
	err := inParallel(ctx, len(records), chunkBytes, func(ctx context.Context, i int, buffer []byte) error {
		return copies[records[i].file].fetch(ctx, records[i], buffer, meter)
	})
	for _, c := range copies {
		if err == nil {
			err = j.library.step("sync weights", c.file.Sync)
		}
	}
	return err
}

func (m *Manifest) residentRecords() (records []record) {
	for i, table := range m.Tables { // first, since they take longest
		records = append(records, record{1 + len(m.Experts) + i, 0, []int64{table.Bytes()}, table.Checksum})
	}
	for _, dense := range m.Dense {
		records = append(records, record{0, dense.Offset, dense.PartSizes(), dense.Checksum})
	}
	return records
}

// fileCopy is a weight file on its way from a source.
type fileCopy struct {
	library *Library
	client  *remote.Client
	weightFile
	file    *uncached.File
	resumed bool
}

// fetch copies a record of any size. Only the whole has a checksum, so if that is wrong it is all fetched once more.
func (c *fileCopy) fetch(ctx context.Context, r record, buffer []byte, progress *meter) error {
	sum, err := c.copyChunks(ctx, r, buffer, c.resumed, progress)
	if err == nil && sum != r.checksum {
		sum, err = c.copyChunks(ctx, r, buffer, false, new(meter))
	}
	if err == nil && sum != r.checksum {
		return c.client.WrongBytes(ctx, c.name)
	}
	return err
}

// copyChunks returns the record's checksum. If it is resuming, it takes a chunk that is not all zeros for done.
func (c *fileCopy) copyChunks(ctx context.Context, r record, buffer []byte, resuming bool, meter *meter) (sum uint32, err error) {
	for at, size := int64(0), RecordSize(r.sizes); at < size; at += chunkBytes {
		chunk, done := buffer[:min(size-at, chunkBytes)], false
		if resuming {
			n, err := c.file.ReadAt(chunk, r.offset+at)
			done = err == nil && n == len(chunk) && bytes.Count(chunk, []byte{0}) < n
		}
		if !done {
			wanted := remote.Range{File: c.name, FileSize: c.size, Offset: r.offset + at, Length: int64(len(chunk))}
			err = c.client.Read(ctx, wanted, func(body io.Reader) error {
				_, err := io.ReadFull(body, chunk)
				return err
			})
		}
		if sum = sumChunk(sum, chunk, at, r.sizes); err == nil && !done {
			err = c.library.step("write weights", func() error { return c.file.WriteAt(chunk, r.offset+at) })
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		meter.add(int64(len(chunk)))
	}
	return sum, nil
}

// sumChunk continues a record's checksum over the chunk at an offset of it, and clears the padding, which that leaves out.
func sumChunk(sum uint32, chunk []byte, at int64, sizes []int64) uint32 {
	within := func(offset int64) int64 { return min(max(offset-at, 0), int64(len(chunk))) }
	var start int64
	for _, size := range sizes {
		sum = crc32.Update(sum, castagnoli, chunk[within(start):within(start+size)])
		clear(chunk[within(start+size):within(start+Align(size))])
		start += Align(size)
	}
	return sum
}
