package storage

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"sluice/storage/internal/uncached"
)

// spareDiskBytes is left free beside a new pack, for its manifest and journal and for the rest of the system.
const spareDiskBytes = 64 << 20

// writeWeights fills and syncs the staged pack's weight files, and completes the manifest's checksums.
func (j *importJob) writeWeights(ctx context.Context, stage *staging) error {
	c := &converter{source: j.source, library: stage.library}
	defer c.close()
	resumed, err := j.prepareStaging(stage, c)
	if err != nil {
		return err
	}
	pieces := j.layout.pieces
	total, _ := j.layout.sourceBytes()
	if resumed {
		if err := c.journal.replay(ctx, pieces, c.files, startMeter(j.options.Progress, "resuming", total)); err != nil {
			return err
		}
	}
	_, done := j.layout.sourceBytes()
	if done > 0 {
		j.note("Resumed an earlier import at %s of %s.", humanize.IBytes(uint64(done)), humanize.IBytes(uint64(total)))
	}
	c.meter = &meter{report: j.options.Progress, state: Progress{Stage: "converting", Done: done, Total: total}}
	if j.downloads {
		c.meter.state.Stage = "downloading"
	}
	c.meter.add(0)
	if err := c.convert(ctx, pieces); err != nil {
		return err
	}
	for _, file := range c.files {
		if err := stage.library.step("sync weights", file.Sync); err != nil {
			return err
		}
	}
	j.layout.sumRecords()
	return nil
}

func (l *layout) sourceBytes() (total, done int64) {
	for _, p := range l.pieces {
		total += p.sourceBytes()
		if p.done {
			done += p.sourceBytes()
		}
	}
	return total, done
}

// prepareStaging opens the converter's files: those of an earlier attempt at the same work, or else new ones.
func (j *importJob) prepareStaging(stage *staging, c *converter) (resumed bool, err error) {
	library, manifest := stage.library, j.layout.manifest
	var work fingerprint
	if j.revision != "" {
		work = j.layout.fingerprint(j.revision)
		c.journal = reopenJournal(stage.journalPath(), work)
	}
	resumed = c.journal != nil
	if err := j.makeRoom(stage, resumed); err != nil {
		return false, err
	}
	for _, weights := range manifest.weightFiles() {
		create := func() error { return c.addFile(filepath.Join(stage.packDir(), weights.name), weights.size) }
		if err := library.step("create "+weights.name, create); err != nil {
			return false, err
		}
	}
	if j.revision == "" {
		return false, nil
	}
	err = library.step("write request", func() error {
		return stage.writeRequest(request{Source: j.from.source(), Quantize: j.options.Quantize})
	})
	if err == nil && !resumed {
		err = library.step("create journal", func() (err error) {
			c.journal, err = createJournal(stage.journalPath(), work)
			return err
		})
	}
	return resumed, err
}

// makeRoom checks the disk's space and creates the pack's folder, which is empty unless the import is resuming.
func (j *importJob) makeRoom(stage *staging, resuming bool) error {
	library := stage.library
	// What is staged already will be either reused or deleted, so it counts as free.
	free, err := library.freeBytes(library.dir)
	if err != nil {
		return err
	}
	if err := library.checkSpace(j.localBytes(), free+uint64(diskUsage(stage.dir()))); err != nil {
		return err
	}
	if !resuming {
		if stage.resumable() {
			j.note("Discarded an unfinished import of this name, whose source, revision or options differed.")
		}
		if err := stage.empty(); err != nil {
			return err
		}
	}
	return library.step("create pack", func() error { return os.MkdirAll(stage.packDir(), 0o755) })
}

func (l *Library) checkSpace(packBytes int64, free uint64) error {
	if need := uint64(packBytes + spareDiskBytes); free < need {
		return fmt.Errorf("the model needs %s of disk space and %s has %s: free %s, or import into a folder on another disk (--into)",
			humanize.IBytes(need), l.dir, humanize.IBytes(free), humanize.IBytes(need-free))
	}
	return nil
}

// addFile opens the next weight file, and gives it its size unless an earlier attempt has.
func (c *converter) addFile(path string, size int64) error {
	file, err := uncached.Open(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	c.files = append(c.files, file)
	if info, err := os.Stat(path); err == nil && info.Size() == size {
		return nil
	}
	return file.Reserve(size)
}

func (c *converter) close() {
	for _, file := range c.files {
		file.Close()
	}
	if c.journal != nil {
		c.journal.file.Close()
	}
}

func (j *importJob) writeDocuments(stage *staging) error {
	for _, file := range j.layout.manifest.Files {
		if err := stage.writeFile(file.Name, j.documents[file.Name]); err != nil {
			return err
		}
	}
	manifest, err := json.Marshal(j.layout.manifest)
	if err != nil {
		return err
	}
	return stage.writeFile(manifestFile, append(manifest, '\n'))
}
