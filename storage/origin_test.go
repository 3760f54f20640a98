package storage

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEverySpellingOfASourceHasOneOrigin(t *testing.T) {
	home, files := t.TempDir(), newModel(tiny, BF16).files()
	t.Setenv("HOME", home)
	t.Setenv("HF_ENDPOINT", "https://hub.example")
	older, current := writeCache(t, home, secondCommit, files), writeCache(t, home, firstCommit, files)
	dir := files.writeTo(t, filepath.Join(home, "a", "model"))
	check(t, os.Symlink(dir, filepath.Join(home, "link")))

	seen := map[string]bool{}
	for _, spellings := range [][]string{
		{tinyRepo, "owner/tiny-moe/", "https://hub.example/" + tinyRepo + "/tree/main", current, "~/models--Owner--Tiny-MoE"},
		{"https://hub.example/" + tinyRepo + "/tree/v2"},
		{older},
		{dir, "~/a/model/config.json", "~/link/"},
		{files.writeTo(t, filepath.Join(home, "b", "model"))},
	} {
		want, err := Origin(spellings[0])
		if check(t, err); seen[want] {
			t.Errorf("%s has another source's origin", spellings[0])
		}
		seen[want] = true
		for _, source := range spellings[1:] {
			if got, err := Origin(source); got != want {
				t.Errorf("%s differs from %s: %v", source, spellings[0], err)
			}
		}
	}
	pack, _ := mustImport(t, testLibrary(t), dir, ImportOptions{})
	if want, _ := Origin(dir); pack.Origin != want || strings.Contains(string(readTree(t, pack.Dir)[manifestFile]), home) {
		t.Errorf("the manifest is %+v", pack.Manifest)
	}
}
