package backend

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"

	"sluice/storage"
)

// Sizes of the disk cache of remote experts, in bytes.
const (
	// DefaultRemoteCache holds the busiest experts of a large model, and fits beside the prefixes on a small disk.
	DefaultRemoteCache = 16 << 30
	MinRemoteCache     = 1_000_000
	// RemoteCacheOff stands for a size in [LoadOptions].
	RemoteCacheOff = PrefixCacheOff
)

type (
	// Tiers divides the experts that were read by where they came from.
	Tiers = storage.Tiers
	// SourceStatus is a source's state and measured speed.
	SourceStatus = storage.SourceStatus
)

// TierStatus is what the loaded model has read since its loading began.
type TierStatus struct {
	Read Tiers `json:"read"`
	// Choices counts the experts that decoded tokens chose. Each was either InMemory already, or is among a tier's Chosen.
	Choices  int64          `json:"choices"`
	InMemory int64          `json:"in_memory"`
	Sources  []SourceStatus `json:"sources"` // none for a model that is wholly on this disk
}

// TierStatus answers at once, with figures that are at most half a second old. They are zeros without a model.
func (b *Backend) TierStatus() TierStatus {
	b.statusLock.Lock()
	defer b.statusLock.Unlock()
	tiers := b.standing.Tiers
	read := tiers.Pack.Chosen + tiers.Cache.Chosen + tiers.Network.Chosen
	choices := max(b.standing.Choices, read) // a token that fails halfway has reads, and no choices
	return TierStatus{tiers, choices, choices - read, append([]SourceStatus{}, b.standing.Sources...)}
}

func (b *Backend) remoteCacheDir() string { return filepath.Join(b.config.Home, "remote-cache") }

// RemoteCacheBytes returns the disk space that the cached experts of all remote models take.
func (b *Backend) RemoteCacheBytes() int64 { return storage.CacheBytes(b.remoteCacheDir()) }

// ClearRemoteCache deletes them. A loaded model fetches again what it needs.
func (b *Backend) ClearRemoteCache() error {
	if err := os.RemoveAll(b.remoteCacheDir()); err != nil && !errors.Is(err, syscall.ENOTEMPTY) { // which it has just done
		return fmt.Errorf("the cached experts were not all deleted (%w): check the data folder's permissions, and try again", err)
	}
	return nil
}

func checkRemoteCache(bytes int64) error {
	if bytes < MinRemoteCache {
		return fmt.Errorf("the remote cache is %d bytes: give at least %d MB, or turn it off", bytes, MinRemoteCache/1_000_000)
	}
	return nil
}

// AddRemote gives a remote model one more source, for this load alone.
func (o *LoadOptions) AddRemote(url string) error {
	if _, err := storage.ParseSource(url); err != nil {
		return err
	}
	o.Remote += Secret(strings.TrimSpace(url) + "\n") // which no URL holds
	return nil
}

// cacheOptions has no sources yet.
func (b *Backend) cacheOptions(o LoadOptions) storage.RemoteOptions {
	if most := cmp.Or(o.RemoteCache, b.Settings().RemoteCap()); most > 0 {
		return storage.RemoteOptions{CacheFolder: b.remoteCacheDir(), CacheBytes: most}
	}
	return storage.RemoteOptions{}
}

// reach is how a remote model is loaded.
type reach struct {
	options storage.RemoteOptions
	fetches int32
}

// planReach returns nil for a model that is wholly on this disk.
func (b *Backend) planReach(asked loadRequest) (*reach, error) {
	pack, _, err := b.openPack(asked.name)
	if err != nil {
		return nil, err
	}
	defer pack.Close()
	if pack.Remote == nil {
		return nil, nil
	}
	named, err := b.nameSources(strings.FieldsFunc(string(asked.options.Remote), func(r rune) bool { return r == '\n' }), "")
	r := &reach{b.cacheOptions(asked.options), b.fetches.Load()}
	r.options.Sources = b.withStored(named, pack.Remote.Sources)
	return r, err
}

// reachChanged reports whether the loaded model is a remote one that would now be loaded otherwise. It needs the turn.
func (b *Backend) reachChanged() bool {
	if b.reach == nil {
		return false
	}
	now, err := b.planReach(b.asked)
	return err == nil && !reflect.DeepEqual(now, b.reach)
}

// reachNotes says what the user should know of a model's sources, once it has loaded.
func (b *Backend) reachNotes(asked loadRequest) (notes []string) {
	if b.reach == nil && asked.options.Remote != "" {
		return []string{asked.name + " is wholly on this disk, so it reads from no other source."}
	}
	for _, problem := range sourceProblems(b.TierStatus().Sources) {
		notes = append(notes, "The source "+problem+".")
	}
	return notes
}
