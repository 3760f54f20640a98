package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"sluice/storage/internal/hub"
)

// Preview is what an import would make.
type Preview struct {
	// Pack has the manifest without its checksums, and the config, tokenizer and template. Its weights cannot be read.
	Pack          *Pack
	Quantized     bool  // the source is, by MLX, or is a pack, and is copied as it is
	DownloadBytes int64 // that neither a folder nor the Hugging Face cache has
	Notes         []string
}

// Preview makes every check of [Library.Import] that needs no weights, and writes nothing. A name that is taken is no
// error here, and too little disk space is a note.
func (l *Library) Preview(ctx context.Context, source string, o ImportOptions) (*Preview, error) {
	preview, err := l.preview(ctx, source, o)
	return preview, explainImport(source, err)
}

func (l *Library) preview(ctx context.Context, source string, o ImportOptions) (*Preview, error) {
	job, err := l.newJob(source, o)
	if err != nil {
		return nil, err
	}
	if err := job.read(ctx); err != nil {
		return nil, err
	}
	if free := l.FreeBytes(); free != nil {
		if err := l.checkSpace(job.localBytes(), uint64(*free+diskUsage(l.stagingDir(job.name)))); err != nil {
			job.note("There is too little room: %v.", err)
		}
	}
	return &Preview{Pack: job.previewPack(), Quantized: job.quantized, DownloadBytes: job.downloadBytes(), Notes: job.notes}, nil
}

func (j *importJob) previewPack() *Pack {
	pack := &Pack{Manifest: *j.layout.manifest, Name: j.name, documents: j.documents}
	if j.remote.absentBytes() > 0 {
		pack.Remote = j.remote
	}
	return pack
}

func (j *importJob) downloadBytes() (total int64) {
	if j.remote != nil {
		return j.localBytes()
	}
	repo, isRemote := j.source.(*hub.Repo)
	if !isRemote {
		return 0
	}
	wanted := map[string]int64{}
	for _, p := range j.layout.pieces {
		for _, input := range p.inputs {
			wanted[input.tensor.File] += input.length
		}
	}
	for name := range j.documents {
		wanted[name] = repo.Files()[name]
	}
	for name, size := range wanted {
		if !repo.Cached(name) {
			total += size
		}
	}
	return total
}

// ImportName returns the name that importing a source would give its model, without using the network.
// An empty name stands for the default.
func ImportName(source, name string) (string, error) {
	job, err := NewLibrary("").newJob(source, ImportOptions{Name: name})
	if err != nil {
		return "", explainImport(source, err)
	}
	return job.name, nil
}

// Origin returns the [Manifest.Origin] that importing a source would record, without using the network.
func Origin(source string) (string, error) {
	from, err := locate(source, hub.SettingsFromEnvironment())
	if err != nil {
		return "", explainImport(source, err)
	}
	return from.digest(), nil
}

// newJob makes sense of an import's arguments.
func (l *Library) newJob(source string, o ImportOptions) (j *importJob, err error) {
	if err := cmp.Or(checkQuantizeOption(o.Quantize), checkPercent(o.Keep)); err != nil {
		return nil, err
	}
	j = &importJob{library: l, options: o, settings: l.hubSettings()}
	if j.from, err = locate(source, j.settings); err != nil {
		return nil, err
	}
	switch pack := j.from.pack; {
	case pack == nil && o.Keep != 0:
		return nil, errors.New("only a pack on a server can be kept in part: leave --keep out, or give a pack's URL")
	case pack != nil && o.Quantize != "":
		return nil, errors.New("a pack is copied as it is: leave --quantize out, or import the checkpoint that it was made of")
	case pack != nil:
		pack.Access = pack.Access.Or(o.Access)
	}
	if j.name = cmp.Or(o.Name, j.from.defaultName()); !validName(j.name) {
		return nil, fmt.Errorf("%q cannot name a model: give a name (--name) of up to %d letters, digits and . _ + -, "+
			"starting with a letter or digit", j.name, maxNameBytes)
	}
	return j, nil
}
