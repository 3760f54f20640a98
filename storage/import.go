package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/hub"
)

// ImportOptions says how to import a model. Only Describe is required.
type ImportOptions struct {
	// Name is the model's name in the library. The default is that of the repository or folder, in lower case.
	Name string
	// Quantize is "", "4", "8" or "none". "" and "4" give 4-bit experts and 8-bit projections; in a model without
	// experts "4" applies to the projections. An MLX-quantized source is copied bit for bit, and must agree.
	Quantize string
	// ResumeFolder keeps what a cancelled or killed import of a folder has converted, as is always done for a download.
	ResumeFolder bool
	// Keep is how many percent of each layer's experts are fetched from a source that is a pack, and Access is what that
	// source asks for beyond what its URL holds.
	Keep   float64
	Access Access
	// Describe lists the weights that a normalised config.json calls for, or refuses the model.
	Describe func(config []byte) (*Blueprint, error)
	// Trial runs the finished pack before it enters the library. Import closes the pack afterwards.
	Trial func(context.Context, *Pack) error
	// Inspect judges a source that is a pack before its weights are fetched, as a [Preview] has it. Such a pack gets a
	// Trial only if all its experts are kept.
	Inspect func(*Pack) error
	// Progress follows the stages "reading", "resuming", "downloading" or "converting", and "testing".
	Progress func(Progress)
}

// ImportResult describes a model that is now in the library.
type ImportResult struct {
	Name  string
	Bytes int64    // on this disk
	Notes []string // sentences for the user, such as which tensors were left out
}

// Import makes a pack of a checkpoint. source is a folder, a file in it, a repository's folder in the Hugging Face
// cache, owner/repo or its URL. Any other URL is that of a pack, of which it makes a remote one. After an error the
// library holds the same packs as before; a download keeps what it has converted, out of sight, and the same call goes
// on from there.
func (l *Library) Import(ctx context.Context, source string, o ImportOptions) (*ImportResult, error) {
	result, err := l.importModel(ctx, source, o)
	return result, explainImport(source, err)
}

func explainImport(source string, err error) error {
	source = Shown(source)
	switch _, complete := errors.AsType[notAModel](err); {
	case err == nil || complete:
		return err
	case isDiskFull(err):
		return fmt.Errorf("cannot import %s: the disk is full, so free some space and try again: %w", source, err)
	}
	return fmt.Errorf("cannot import %s: %w", source, err)
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

func (l *Library) importModel(ctx context.Context, source string, o ImportOptions) (*ImportResult, error) {
	job, err := l.newJob(source, o)
	if err != nil {
		return nil, err
	}
	if err := l.CheckName(job.name); err != nil {
		return nil, err
	}
	if err := job.read(ctx); err != nil {
		return nil, err
	}

	l.sweep()
	stage, err := l.claimStaging(job.name)
	if err != nil {
		return nil, err
	}
	defer stage.release()
	if err := l.CheckName(job.name); err != nil { // another import may have ended meanwhile
		return nil, err
	}
	err = job.build(ctx, stage)
	// No later attempt could do better with a bad weight, and a folder is kept only for someone who means to go on.
	if errors.Is(err, errNotFinite) || err != nil && !job.downloads && ctx.Err() == nil && job.revision != "" {
		err = errors.Join(err, stage.empty())
	}
	if err != nil && stage.resumable() {
		return nil, fmt.Errorf("%w\nWhat is done so far is kept: import again to resume, or discard it (`sluice remove %s`)",
			err, job.name)
	}
	if err != nil {
		return nil, err
	}
	return &ImportResult{Name: job.name, Bytes: job.localBytes(), Notes: job.notes}, nil
}

// CheckName refuses a name that a pack, or anything else in the library's folder, has already.
func (l *Library) CheckName(name string) error {
	if l.Holds(name) {
		return fmt.Errorf("model %q is %w: choose another name (--name), or remove that model first (`sluice remove %s`)",
			name, ErrExists, name)
	}
	if _, err := os.Lstat(filepath.Join(l.dir, name)); err == nil {
		return l.inTheWay(name)
	}
	return nil
}

func (l *Library) inTheWay(name string) error {
	return fmt.Errorf("%s exists and is not Sluice's: choose another name (--name) or another folder", filepath.Join(l.dir, name))
}

// importJob is the state of one import, filled in by newJob, then read, then build.
type importJob struct {
	library  *Library
	options  ImportOptions
	settings hub.Settings
	from     origin
	name     string
	notes    []string

	source    checkpoint.Source
	downloads bool
	revision  string // changes whenever the source's weights do; empty if the import cannot be resumed

	layout    *layout
	documents map[string][]byte
	quantized bool    // the source is, by MLX, or is a pack
	remote    *Remote // nil unless the source is a pack
}

// localBytes returns the disk space that the pack will take.
func (j *importJob) localBytes() int64 { return j.layout.manifest.bytes() - j.remote.absentBytes() }

// read works out the whole pack from the source's headers and small files.
func (j *importJob) read(ctx context.Context) error {
	startMeter(j.options.Progress, "reading", 0)
	if j.from.pack != nil {
		return j.readPack(ctx)
	}
	if err := j.open(ctx); err != nil {
		return err
	}
	return j.plan(ctx)
}

func (j *importJob) note(format string, args ...any) {
	j.notes = append(j.notes, fmt.Sprintf(format, args...))
}

// plan makes every check that needs no weights, the cheapest first, and writes nothing.
func (j *importJob) plan(ctx context.Context) error {
	shards, err := checkpoint.Shards(ctx, j.source)
	if err != nil {
		return err
	}
	config, err := checkpoint.Config.Read(ctx, j.source)
	if err != nil {
		return err
	}
	quantization, err := checkpoint.ParseConfig(config)
	if err != nil {
		return err
	}
	blueprint, err := j.options.Describe(config)
	if err != nil {
		return err
	}
	tensors, err := checkpoint.Tensors(ctx, j.source, shards)
	if err != nil {
		return err
	}
	finder := &finder{source: j.source, quantization: quantization, note: j.note}
	weights, err := finder.findAll(ctx, blueprint, tensors)
	if err != nil {
		return err
	}
	recipe, err := chooseRecipe(j.options.Quantize, weights)
	if err != nil {
		return err
	}
	if j.layout, err = layOut(blueprint, weights, recipe); err != nil {
		return err
	}
	j.notes = append(j.notes, recipe.notes(weights)...)
	j.layout.manifest.Source, j.layout.manifest.Origin, j.quantized = j.from.label, j.from.digest(), weights.fromMLX
	if folder, onDisk := j.source.(*checkpoint.Folder); onDisk && j.options.ResumeFolder {
		j.revision = folder.Revision(shards)
	}
	if err := j.readDocuments(ctx, config); err != nil {
		return err
	}
	return j.layout.manifest.validate()
}

func (j *importJob) readDocuments(ctx context.Context, config []byte) (err error) {
	j.documents = map[string][]byte{}
	manifest := j.layout.manifest
	for _, document := range checkpoint.Documents {
		text := config
		if document != checkpoint.Config {
			if text, err = document.Read(ctx, j.source); err != nil {
				return err
			}
		}
		if len(text) > 0 {
			j.documents[document.Name] = text
			manifest.Files = append(manifest.Files, File{document.Name, int64(len(text)), checksum(text)})
		}
	}
	return nil
}

// build writes the pack, tries it and publishes it.
func (j *importJob) build(ctx context.Context, stage *staging) error {
	if j.from.pack != nil {
		return j.buildPack(ctx, stage)
	}
	if err := j.writeWeights(ctx, stage); err != nil {
		return err
	}
	j.layout.manifest.Imported = time.Now().UTC().Truncate(time.Second)
	if err := j.writeDocuments(stage); err != nil {
		return err
	}
	j.layout.pieces, j.documents = nil, nil // the trial needs the memory
	if err := j.try(ctx, stage); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return stage.publish()
}

func (j *importJob) try(ctx context.Context, stage *staging) error {
	pack, err := j.library.openPack(stage.packDir())
	if err != nil {
		return err
	}
	defer pack.Close()
	if j.options.Trial == nil {
		return nil
	}
	startMeter(j.options.Progress, "testing", 0)
	if err := j.options.Trial(ctx, pack); err != nil {
		return fmt.Errorf("the trial run failed: %w", err)
	}
	return nil
}
