package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/remote"
)

// fetchManifest returns a source's manifest once it is valid. No manifest names a path: each file's name is either one
// of a few, or made of a number.
func (l *Library) fetchManifest(ctx context.Context, source Source) (*Manifest, error) {
	data, err := remote.Manifest(ctx, source, maxManifestBytes, l.downloadPatience)
	if err != nil {
		return nil, err
	}
	manifest, err := parseManifest(data)
	switch {
	case errors.Is(err, errNewerFormat):
		return nil, fmt.Errorf("the pack at %s cannot be read: %w: update Sluice", source.URL, err)
	case err != nil:
		return nil, fmt.Errorf("the %s at %s is not that of a pack (%.200w): give the URL of a folder that `sluice import` wrote",
			manifestFile, source.URL, err)
	}
	return manifest, nil
}

// tryRanges asks for one byte of experts, which only a server of ranges that has the whole pack can give.
func (l *Library) tryRanges(ctx context.Context, m *Manifest, source Source) error {
	client := m.newClient([]Source{source}, l.downloadPatience)
	defer client.Close()
	last := m.weightFiles()[len(m.Experts)]
	return client.Read(ctx, remote.Range{File: last.name, FileSize: last.size, Offset: last.size - 1, Length: 1}, func(body io.Reader) error {
		_, err := io.CopyN(io.Discard, body, 1)
		return err
	})
}

// readPack is read for a source that is a pack already.
func (j *importJob) readPack(ctx context.Context) error {
	source, library := *j.from.pack, j.library
	manifest, err := library.fetchManifest(ctx, source)
	if err != nil {
		return err
	}
	if err := library.tryRanges(ctx, manifest, source); err != nil {
		return err
	}
	client := manifest.newClient([]Source{source}, library.downloadPatience)
	defer client.Close()
	j.documents = map[string][]byte{}
	for _, file := range manifest.Files {
		text := make([]byte, file.Size)
		err := client.Read(ctx, remote.Range{File: file.Name, FileSize: file.Size, Length: file.Size}, func(body io.Reader) error {
			if _, err := io.ReadFull(body, text); err != nil || checksum(text) == file.Checksum {
				return err
			}
			return remote.ErrWrongBytes
		})
		if j.documents[file.Name] = text; err != nil {
			return err
		}
	}
	if _, err := j.options.Describe(j.documents[checkpoint.Config.Name]); err != nil {
		return err
	}
	manifest.Origin = j.from.digest()
	j.layout, j.downloads, j.quantized = &layout{manifest: manifest}, true, true
	j.remote = manifest.remote([]string{source.URL}, func(layer *ExpertLayer) int { return layer.share(j.options.Keep) })
	if j.remote.Bytes > 0 {
		j.note("%s of experts stay at %s, which must be reachable while the model runs.", humanize.IBytes(uint64(j.remote.Bytes)), source.URL)
	}
	return nil
}

// buildPack is build for a source that is a pack already.
func (j *importJob) buildPack(ctx context.Context, stage *staging) error {
	if inspect := j.options.Inspect; inspect != nil {
		if err := inspect(j.previewPack()); err != nil {
			return err
		}
	}
	manifest := j.layout.manifest
	if err := j.stagePack(stage); err != nil {
		return err
	}
	meter := startMeter(j.options.Progress, "downloading", j.localBytes())
	for _, file := range manifest.Files {
		meter.add(file.Size)
	}
	if err := j.fetchResident(ctx, stage, meter); err != nil {
		return err
	}
	pack, err := j.library.openPack(stage.packDir())
	if err != nil {
		return err
	}
	defer pack.Close()
	meter.add(j.keptBytes() - pack.bytesToKeep(j.options.Keep)) // the layers that an earlier attempt finished
	if err := pack.connect(RemoteOptions{Sources: []Source{*j.from.pack}}, j.library.downloadPatience); err != nil {
		return err
	}
	if err := pack.keep(ctx, j.options.Keep, meter); err != nil {
		return err
	}
	// A trial reads a good part of the experts, so only a pack that has them all gets one.
	if local, err := pack.endRemote(); err != nil {
		return err
	} else if local {
		if err := j.try(ctx, stage); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return stage.publish()
}

// keptBytes returns the size of the experts that the import keeps on this disk.
func (j *importJob) keptBytes() (bytes int64) {
	for i, kept := range j.remote.Kept {
		bytes += int64(kept) * j.layout.manifest.Experts[i].recordSize()
	}
	return bytes
}

// stagePack writes the small files, beside the weights that an attempt at the same import has left.
func (j *importJob) stagePack(stage *staging) error {
	library, manifest := j.library, j.layout.manifest
	asked, earlier := request{Source: j.from.source(), Pack: manifest.Digest(), Keep: j.options.Keep}, stage.readRequest()
	resuming := earlier.Pack == asked.Pack && earlier.Keep == asked.Keep
	if err := j.makeRoom(stage, resuming); err != nil {
		return err
	}
	if resuming {
		j.note("Resumed an earlier import.")
	}
	manifest.Imported = time.Now().UTC().Truncate(time.Second)
	if err := j.writeDocuments(stage); err != nil {
		return err
	}
	j.documents = nil
	if err := stage.writeFile(remoteFile, encodeRemote(j.remote.Sources)); err != nil {
		return err
	}
	return library.step("write request", func() error { return stage.writeRequest(asked) })
}
