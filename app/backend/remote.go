package backend

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sluice/storage"
)

// RemoteInfo says where a model's experts are.
type RemoteInfo struct {
	Name        string   `json:"name"`
	Sources     []string `json:"sources"`      // without credentials; none for an ordinary model
	KeptPercent float64  `json:"kept_percent"` // of the experts, which are in the pack on this disk
	RemoteBytes int64    `json:"remote_bytes"` // of the others
	CachedBytes int64    `json:"cached_bytes"` // of those, in the disk cache
}

// Remote describes a model's sources. It uses no network.
func (b *Backend) Remote(name string) (*RemoteInfo, error) {
	pack, _, err := b.openPack(name)
	if err != nil {
		return nil, err
	}
	defer pack.Close()
	return b.describeRemote(name, pack), nil
}

func (b *Backend) describeRemote(name string, pack *storage.Pack) *RemoteInfo {
	info := &RemoteInfo{Name: name, Sources: []string{}, KeptPercent: 100}
	if pack.Remote == nil {
		return info
	}
	info.Sources, info.RemoteBytes = append(info.Sources, pack.Remote.Sources...), pack.RemoteBytes()
	info.CachedBytes = pack.CachedBytes(b.remoteCacheDir())
	var kept, all int
	for i, layer := range pack.Experts {
		kept, all = kept+pack.Remote.Kept[i], all+len(layer.Checksums)
	}
	if kept < all {
		info.KeptPercent = 100 * float64(kept) / float64(all)
	}
	return info
}

// SourceEdit changes a remote model's sources.
type SourceEdit struct {
	Add    []string `json:"add"` // URLs; adding one that it has renews its credentials
	Remove []string `json:"remove"`
	Key    Secret   `json:"key,omitempty"` // for those that are added, in place of SLUICE_REMOTE_KEY
}

// EditSources changes a remote model's sources, once each new one has shown that it has the same pack. If the model is
// loaded, the next [Backend.Load] loads it afresh.
func (b *Backend) EditSources(ctx context.Context, name string, edit SourceEdit) error {
	added, err := b.nameSources(edit.Add, edit.Key)
	if err != nil {
		return err
	}
	var removed []string
	for _, url := range edit.Remove {
		source, err := storage.ParseSource(url)
		if err != nil {
			return err
		}
		removed = append(removed, source.URL)
	}
	at, err := b.find(name)
	if err != nil {
		return err
	}
	ctx, cancel := b.untilClosed(ctx)
	defer cancel()
	if err := at.EditSources(ctx, at.name, added, removed); err != nil {
		return err
	}
	b.rememberAccess(added...)
	b.forgetAccess(removed...)
	b.fits.Clear()
	return nil
}

// Keep fetches experts of a remote model until this many percent of them are on this disk; at 100 it is an ordinary model.
// The model can be used meanwhile, and if it is loaded, the next [Backend.Load] afterwards loads it afresh. After a cancel,
// a failure or a kill, the same call goes on from there. The progress may be nil.
func (b *Backend) Keep(ctx context.Context, name string, percent float64, progress func(Progress)) error {
	info, err := b.Remote(name)
	if err != nil {
		return err
	}
	at, err := b.find(name)
	if err != nil {
		return err
	}
	ctx, cancel := b.untilClosed(ctx)
	defer cancel()
	options := storage.RemoteOptions{Sources: b.withStored(nil, info.Sources), CacheFolder: b.remoteCacheDir()}
	if err := at.Keep(ctx, at.name, percent, options, progress); err != nil {
		return err
	}
	b.fetches.Add(1)
	b.forgetAccess(info.Sources...)
	b.fits.Clear()
	return nil
}

// checkSources asks each source of a pack whether it still has that pack.
func (b *Backend) checkSources(ctx context.Context, name string, pack *storage.Pack) error {
	statuses, err := pack.Examine(ctx, b.withStored(nil, pack.Remote.Sources))
	if problems := sourceProblems(statuses); err == nil && len(problems) > 0 {
		return fmt.Errorf("what this disk has of model %q is whole, but %s", name, strings.Join(problems, "; and "))
	}
	return err
}

func sourceProblems(statuses []SourceStatus) (problems []string) {
	for _, status := range statuses {
		if status.Problem != "" {
			problems = append(problems, status.Problem)
		}
	}
	return problems
}

// dropRemote deletes what the data folder holds for a remote pack that has been removed, unless another model shares it.
func (b *Backend) dropRemote(removed *storage.Remains) {
	sources, pack := removed.Sources, removed.Manifest
	if sources == nil { // any that nothing else uses may have been its
		keys, _ := b.readKeyring()
		sources = slices.Collect(maps.Keys(keys))
	}
	if b.forgetAccess(sources...); pack == nil {
		return
	}
	models, _ := b.Models()
	shared := slices.ContainsFunc(models, func(model Model) bool {
		other, _, err := b.openPack(model.Name)
		if err != nil {
			return false
		}
		defer other.Close()
		return other.Remote != nil && other.Digest() == pack.Digest()
	})
	if !shared {
		_ = pack.DropCached(b.remoteCacheDir()) // what stays is the first to be evicted
	}
}

// NeedLocal refuses a model that has experts on another machine, for work that the network would spoil.
func (m *Model) NeedLocal(work string) error {
	if m.RemoteBytes == 0 {
		return nil
	}
	return fmt.Errorf("%s of %q would time the network and the disk cache, and not this machine: "+
		"make the model local first (`sluice remote %[2]s --keep 100%%`)", work, m.Name)
}

// ParsePercent reads a share such as 50% or 12.5.
func ParsePercent(text string) (float64, error) {
	percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")), 64)
	if err != nil || !(percent >= 0 && percent <= 100) {
		return 0, fmt.Errorf("%q is not a share of the experts: give one from 0%% to 100%%", text)
	}
	return percent, nil
}

// ShownSource returns an import's source without the credentials that a URL may hold, even a mistyped one.
func ShownSource(source string) string { return storage.Shown(source) }
