package storage

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/hub"
)

// Found is a complete checkpoint that another program keeps on this machine.
type Found struct {
	Dir    string
	Title  string // owner/repo
	Origin string // "Hugging Face cache" or "LM Studio"
	Label  string // the Source of a pack that is imported from Dir
	Bytes  int64  // of its weight files

	ModelType       string
	Parameters      int64
	ExpertsPerLayer int
	Bits            int // that its config gives; 0 if it is not quantized
}

// Discover lists the checkpoints in the Hugging Face cache and LM Studio's folders that describe accepts, by title.
// When the context ends it returns what it has, without waiting for a disk that does not answer.
func Discover(ctx context.Context, describe func(config []byte) (*Blueprint, error)) []Found {
	results := make(chan Found)
	var searches sync.WaitGroup
	examine := func(dir, title, origin, label string) {
		if found, ok := examineFolder(ctx, dir, describe); ok {
			found.Title, found.Origin, found.Label = title, origin, label
			select {
			case results <- found:
			case <-ctx.Done():
			}
		}
	}
	searches.Go(func() {
		for _, repoDir := range children(hub.SettingsFromEnvironment().CacheDir) {
			if dir, repo := bestSnapshot(ctx, repoDir); dir != "" {
				examine(dir, repo, "Hugging Face cache", repo)
			}
		}
	})
	searches.Go(func() {
		for _, root := range lmStudioFolders() {
			searches.Go(func() {
				for _, publisher := range children(root) {
					for _, dir := range children(publisher) {
						examine(dir, filepath.Base(publisher)+"/"+filepath.Base(dir), "LM Studio", filepath.Base(dir))
					}
				}
			})
		}
	})
	go func() { searches.Wait(); close(results) }()

	var all []Found
	for more := true; more; {
		var found Found
		select {
		case found, more = <-results:
		case <-ctx.Done():
			more = false
		}
		if more {
			all = append(all, found)
		}
	}
	slices.SortFunc(all, func(a, b Found) int {
		return cmp.Or(cmp.Compare(strings.ToLower(a.Title), strings.ToLower(b.Title)), cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Dir, b.Dir))
	})
	return slices.CompactFunc(all, func(a, b Found) bool { return a.Title == b.Title && a.Bytes == b.Bytes }) // one model, found twice
}

// children returns the paths in a folder that are not hidden, or none if it cannot be read.
func children(dir string) (paths []string) {
	inside, _ := lookInto(dir)
	for _, name := range inside.visible {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// bestSnapshot returns a cached repository's snapshot of main, or failing that any that is complete.
func bestSnapshot(ctx context.Context, repoDir string) (dir, repo string) {
	current, _, _ := hub.ResolveCacheFolder(repoDir) // which fails if there is no main
	for _, snapshot := range append([]string{current}, children(filepath.Join(repoDir, "snapshots"))...) {
		if _, repo, _ := hub.ResolveCacheFolder(snapshot); repo != "" && completeSnapshot(ctx, snapshot) != nil {
			return snapshot, repo
		}
	}
	return "", ""
}

// lmStudioFolders returns where LM Studio may keep its PUBLISHER/MODEL folders. Its home is named by a pointer file,
// and a models folder that was moved by downloadsFolder in that home's settings.
func lmStudioFolders() (folders []string) {
	user, err := os.UserHomeDir()
	if err != nil {
		return nil
	}
	const mostBytes = 1 << 20
	pointer, _ := readAtMost(filepath.Join(user, ".lmstudio-home-pointer"), mostBytes)
	for _, home := range []string{strings.TrimSpace(string(pointer)), filepath.Join(user, ".lmstudio"), filepath.Join(user, ".cache", "lm-studio")} {
		if !filepath.IsAbs(home) {
			continue
		}
		folders = append(folders, filepath.Join(home, "models"))
		var settings struct {
			DownloadsFolder string `json:"downloadsFolder"`
		}
		text, _ := readAtMost(filepath.Join(home, "settings.json"), mostBytes)
		if json.Unmarshal(text, &settings) == nil && filepath.IsAbs(settings.DownloadsFolder) {
			folders = append(folders, filepath.Clean(settings.DownloadsFolder))
		}
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}

// examineFolder reads a folder's config and shard index, and no header.
func examineFolder(ctx context.Context, dir string, describe func([]byte) (*Blueprint, error)) (found Found, ok bool) {
	folder := completeSnapshot(ctx, dir)
	if folder == nil {
		return found, false
	}
	shards, shardsErr := checkpoint.Shards(ctx, folder)
	config, configErr := checkpoint.Config.Read(ctx, folder)
	quantization, quantizationErr := checkpoint.ParseConfig(config)
	if cmp.Or(shardsErr, configErr, quantizationErr) != nil {
		return found, false
	}
	blueprint, err := describe(config)
	if err != nil {
		return found, false
	}
	found = Found{Dir: dir, ModelType: blueprint.ModelType, Parameters: blueprint.Parameters(), Bits: quantization.Default.Bits}
	for _, shard := range shards {
		found.Bytes += folder.Files()[shard]
	}
	for _, layer := range blueprint.Experts {
		found.ExpertsPerLayer = max(found.ExpertsPerLayer, layer.Count)
	}
	return found, true
}
