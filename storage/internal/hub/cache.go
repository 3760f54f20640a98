package hub

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// The Hugging Face cache keeps a repository as:
//
//	models--OWNER--NAME/
//	    refs/main             the commit of a branch
//	    snapshots/COMMIT/     links into blobs/, each made once its file is whole

// CachedSnapshot returns the cache's folder for a revision. It may be incomplete or absent.
func (s Settings) CachedSnapshot(ref Ref) string {
	return snapshot(filepath.Join(s.CacheDir, "models--"+strings.ReplaceAll(ref.Repo, "/", "--")), ref.Revision)
}

func snapshot(repoDir, revision string) string {
	text, _ := os.ReadFile(filepath.Join(repoDir, "refs", revision))
	if commit := strings.TrimSpace(string(text)); commitPattern.MatchString(commit) {
		revision = commit
	}
	return filepath.Join(repoDir, "snapshots", revision)
}

// ResolveCacheFolder returns the folder that holds a model's files, given any folder. If that is a repository's
// folder in a cache, or a snapshot in it, it also returns owner/repo.
func ResolveCacheFolder(dir string) (files, repo string, err error) {
	if parent := filepath.Dir(dir); filepath.Base(parent) == "snapshots" {
		return dir, cachedRepo(filepath.Dir(parent)), nil
	}
	repoDir := dir
	if filepath.Base(dir) == "snapshots" {
		repoDir = filepath.Dir(dir)
	}
	entries, err := os.ReadDir(filepath.Join(repoDir, "snapshots"))
	if repo = cachedRepo(repoDir); repo == "" || err != nil {
		return dir, repo, nil
	}
	current := snapshot(repoDir, DefaultRevision)
	var snapshots []string
	for _, entry := range entries {
		if path := filepath.Join(repoDir, "snapshots", entry.Name()); path == current {
			return path, repo, nil
		} else if entry.IsDir() {
			snapshots = append(snapshots, path)
		}
	}
	if len(snapshots) != 1 {
		return "", "", fmt.Errorf("the folder has %d snapshots and refs/main names none of them: "+
			"import one folder of snapshots/, or %s", len(snapshots), repo)
	}
	return snapshots[0], repo, nil
}

func cachedRepo(repoDir string) string {
	if name, ok := strings.CutPrefix(filepath.Base(repoDir), "models--"); ok {
		return strings.Replace(name, "--", "/", 1)
	}
	return ""
}
