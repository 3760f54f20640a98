package backend

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestDiscoverFindsWhatCanBeImported(t *testing.T) {
	user, moved := t.TempDir(), t.TempDir()
	t.Setenv("HOME", user)
	t.Setenv("HF_HUB_CACHE", filepath.Join(user, "hub"))
	b := openAt(t, t.TempDir(), executable)
	if found := must(b.Discover(t.Context())); found == nil || len(found) > 0 {
		t.Errorf("an empty home has %#v", found)
	}

	cached := func(repo, commit string) string {
		repoDir := filepath.Join(user, "hub", "models--"+strings.Replace(repo, "/", "--", 1))
		putFile(t, filepath.Join(repoDir, "refs", "main"), strings.Repeat("1", 40))
		return filepath.Join(repoDir, "snapshots", strings.Repeat(commit, 40))
	}
	granite := b.Suggestions()[0].Source
	copyOfTiny(t, "granitemoe", cached(granite, "1"))
	putFile(t, filepath.Join(cached("a/Older", "1"), "README.md"), "main has moved on")
	copyOfTiny(t, "olmoe", cached("a/Older", "2"))
	noError(t, os.Remove(filepath.Join(copyOfTiny(t, "olmoe", cached("a/partial", "1")), "model.safetensors")))
	copyOfTiny(t, "olmoe", cached("a/mamba", "1"), "config.json", `"olmoe"`, `"mamba"`)
	copyOfTiny(t, "qwen3", filepath.Join(user, ".lmstudio/models/b/current"))
	copyOfTiny(t, "llama", filepath.Join(user, ".cache/lm-studio/models/c/earlier"))
	putFile(t, filepath.Join(user, ".lmstudio/models/b/quants/q4.gguf"), "GGUF")
	copyOfTiny(t, "qwen3_moe", filepath.Join(moved, "d/moved"))
	putFile(t, filepath.Join(user, ".lmstudio-home-pointer"), filepath.Join(user, "elsewhere")+"\n")
	putFile(t, filepath.Join(user, "elsewhere/settings.json"), fmt.Sprintf(`{"downloadsFolder": %q}`, moved))

	var titles []string
	for i, c := range must(b.Discover(t.Context())) {
		titles = append(titles, c.Origin+": "+c.Title)
		imported := must(b.Import(t.Context(), ImportRequest{Source: c.Source}, nil))
		if again := must(b.Discover(t.Context()))[i]; c.Imported != "" || again.Imported != imported.Name || c.Bytes == 0 ||
			!strings.HasPrefix(c.Summary, must(b.Info(imported.Name)).ModelType) {
			t.Errorf("%+v became %+v", c, again)
		}
	}
	want := []string{"Hugging Face cache: a/Older", "LM Studio: b/current", "LM Studio: c/earlier", "LM Studio: d/moved", "Hugging Face cache: " + granite}
	if !slices.Equal(titles, want) {
		t.Errorf("found %q", titles)
	}
	if suggested := b.Suggestions(); suggested[0].Imported != "granite-3.1-1b-a400m-instruct" || suggested[1].Imported != "" {
		t.Errorf("the suggestions are %+v", suggested)
	}

	// Opening a pipe that nobody writes to blocks, as a dead network disk does.
	noError(t, syscall.Mkfifo(filepath.Join(user, ".lmstudio/settings.json"), 0o600))
	if found := must(b.Discover(t.Context())); len(found) < 2 {
		t.Errorf("beside a disk that hangs, found %+v", found)
	}
}
