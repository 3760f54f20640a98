package window

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/app/backend"
)

func TestASourceIsShownWithoutCredentials(t *testing.T) {
	for source, want := range map[string]string{
		" http://ann:secret@studio:7584/packs/a%2Fb?token=secret#secret": "http://studio:7584/packs/a%2Fb",
		"https://secret@studio/big":                                      "https://studio/big",
		"http://ann:secret/@studio/big":                                  "that URL",
		"ann:secret@studio:7584/packs/big":                               "that URL",
		"s3://bucket/big":                                                "s3://bucket/big",
		"/Volumes/Disk/what? a@model":                                    "/Volumes/Disk/what? a@model",
	} {
		if got := shown(source); got != want {
			t.Errorf("%q is shown as %q, want %q", source, got, want)
		}
	}
}

func TestAnEndedFetchIsListedOnlyWhileItIsTrue(t *testing.T) {
	models := []backend.Model{{Name: "local"}, {Name: "remote", RemoteBytes: 1}}
	kept := []Fetch{{Model: "local", Status: "done"}, {Model: "remote", Status: "failed"}, {Model: "removed", Status: "running"}}
	stale := []Fetch{{Model: "local", Status: "paused"}, {Model: "remote", Status: "done"}, {Model: "removed", Status: "failed"}}
	if got := stillTrue(slices.Concat(stale, kept), models); !slices.Equal(got, kept) {
		t.Errorf("%+v are listed, want %+v", got, kept)
	}
}

// The page tells this stage by its words, and only a split that is short of memory would show that they had changed.
func TestThePageKnowsTheEnginesWordsForAnotherMachinesPause(t *testing.T) {
	const stage = "waiting for memory on "
	for pattern, words := range map[string]string{
		"../../../engine/*.go": `"` + stage + `"`, "stream.go": `"` + stage + `"`, "../../../frontend/src/format.ts": "/^" + stage + "(",
	} {
		paths, _ := filepath.Glob(pattern)
		if !slices.ContainsFunc(paths, func(path string) bool {
			text, _ := os.ReadFile(path)
			return !strings.HasSuffix(path, "_test.go") && strings.Contains(string(text), words)
		}) {
			t.Errorf("%s no longer has %s: change all three together", pattern, words)
		}
	}
}
