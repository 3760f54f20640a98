package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// freshSuffix marks a file that is about to replace another.
const freshSuffix = ".new"

// EditSources adds sources to a remote pack, once each has shown that it has the pack, and removes others by their URLs.
// Nothing changes unless all of that can be done.
func (l *Library) EditSources(ctx context.Context, name string, add []Source, remove []string) error {
	return l.change(name, func(p *Pack) error {
		if p.Remote == nil {
			return fmt.Errorf("model %q is wholly on this disk, and so has no sources: to leave its experts on a server, "+
				"import it from there (`sluice import URL`)", name)
		}
		urls := slices.Clone(p.Remote.Sources)
		for _, url := range remove {
			if !slices.Contains(p.Remote.Sources, url) {
				return fmt.Errorf("%s is not a source of %q: `sluice remote %[2]s` lists them", url, name)
			}
			urls = slices.DeleteFunc(urls, func(other string) bool { return other == url })
		}
		for _, source := range add {
			if !slices.Contains(urls, source.URL) {
				urls = append(urls, source.URL)
			}
		}
		switch {
		case len(urls) == 0:
			return fmt.Errorf("model %q needs a source: add another (--add), or make it local (--keep 100%%)", name)
		case len(urls) > MaxSources:
			return fmt.Errorf("model %q would have %d sources, and the limit is %d: remove some (--remove)", name, len(urls), MaxSources)
		}
		for _, source := range add {
			if err := p.vet(ctx, source); err != nil {
				return err
			}
		}
		if err := l.replaceFile(p.Dir, remoteFile, encodeRemote(urls)); err != nil {
			return fmt.Errorf("the sources were not saved (%w): check the disk's free space and the folder's permissions", err)
		}
		return nil
	})
}

// vet refuses a source that has not this pack, or that does not serve ranges of it.
func (p *Pack) vet(ctx context.Context, source Source) error {
	theirs, err := p.library.fetchManifest(ctx, source)
	if err != nil {
		return err
	}
	if theirs.Digest() != p.Digest() {
		return fmt.Errorf("%s holds another pack than %q: give a copy of the same one, or import that as a model of its own", source.URL, p.Name)
	}
	return p.library.tryRanges(ctx, &p.Manifest, source)
}

// replaceFile durably replaces a small file of a published pack, by way of one name, so that kills leave no litter.
func (l *Library) replaceFile(dir, name string, data []byte) error {
	fresh := filepath.Join(dir, name+freshSuffix)
	if err := l.writeFile(fresh, data); err != nil {
		return errors.Join(err, removeIfThere(fresh))
	}
	if err := l.step("rename "+name, func() error { return os.Rename(fresh, filepath.Join(dir, name)) }); err != nil {
		return err
	}
	return syncDir(dir)
}
