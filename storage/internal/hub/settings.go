// Package hub reads a model from the Hugging Face hub, or a mirror of it, without copying its files to disk.
//
// A [Repo] is pinned to one commit, so all its ranges belong together. Files that the Hugging Face cache already has
// are read from there; the cache is never written. The token goes to the endpoint alone, not to the hosts that it
// redirects to.
package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const defaultEndpoint = "https://huggingface.co"

// Settings says how to reach the hub.
type Settings struct {
	Endpoint string // without a trailing slash
	Token    string
	Offline  bool
	CacheDir string

	Retries   int           // of a request, and of a transfer that breaks without progress
	RetryWait time.Duration // before the first retry; it doubles each time
	Stall     time.Duration // the longest silence on a connection
}

// SettingsFromEnvironment reads the variables and the token file that Hugging Face's own tools use.
func SettingsFromEnvironment() Settings {
	userHome, _ := os.UserHomeDir()
	pathIn := func(variable string, fallback ...string) string {
		path := os.Getenv(variable)
		if rest, ok := strings.CutPrefix(path, "~/"); ok {
			return filepath.Join(userHome, rest)
		}
		return cmp.Or(path, filepath.Join(fallback...))
	}
	home := pathIn("HF_HOME", pathIn("XDG_CACHE_HOME", userHome, ".cache"), "huggingface")
	token := strings.TrimSpace(os.Getenv("HF_TOKEN"))
	if token == "" {
		saved, _ := os.ReadFile(pathIn("HF_TOKEN_PATH", home, "token"))
		token = strings.TrimSpace(string(saved))
	}
	return Settings{
		Endpoint:  strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), defaultEndpoint), "/"),
		Token:     token,
		Offline:   slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv("HF_HUB_OFFLINE"))),
		CacheDir:  pathIn("HF_HUB_CACHE", home, "hub"),
		Retries:   5,
		RetryWait: time.Second,
		Stall:     time.Minute,
	}
}
