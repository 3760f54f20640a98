package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var longPrompt = strings.Repeat("0123456789", 100)

func TestASecondRunDoesNotReadThePromptAgain(t *testing.T) {
	u := newUser(t)
	u.prints("0 B on disk, of at most 4.0 GiB", "prefixes")
	u.succeeds("", "run", "tiny", longPrompt, "--max-tokens", "2")
	cached, uncached := u.results("", longPrompt)[0], u.results("", longPrompt, "--prefix-cache", "off")[0]
	if cached.ReusedPrefixTokens != cached.PromptTokens-1 || uncached.ReusedPrefixTokens != 0 || !slices.Equal(cached.TokenIDs, uncached.TokenIDs) {
		t.Errorf("got %+v, and without the cache %+v", cached, uncached)
	}
	u.prints("B on disk, of at most 4.0 GiB", "doctor")

	u.prints(`{"bytes":0,"cap_bytes":0}`, "prefixes", "--clear", "--cap", "off", "--json")
	u.prints(`"saved_prefix_bytes":0,`, "run", "tiny", longPrompt, "--max-tokens", "2", "--json")
	u.prints("0 B on disk; the cache is off", "prefixes")
	u.results("", longPrompt, "--prefix-cache", "10MB")
	u.prints("of at most 8.0 MiB", "prefixes", "--cap", "8MiB")
	if again := u.results("", longPrompt)[0]; again.ReusedPrefixTokens == 0 {
		t.Errorf("the flag did not turn the cache on: %+v", again)
	}
	u.fails("at least 4 MB", "prefixes", "--cap", "1kB")
}

func TestDeletingAChatDeletesItsPrefixes(t *testing.T) {
	u := newUser(t)
	u.results(longPrompt + "\n")
	u.succeeds("", "history", "delete", u.conversations()[0].ID)
	if result := u.results("", longPrompt)[0]; result.ReusedPrefixTokens != 0 {
		t.Errorf("got %+v", result)
	}
}

func TestAWindowIsLossyAndOnlyAFlagGivesIt(t *testing.T) {
	u, message := newUser(t), strings.Repeat("7", 3000)+"\n"
	u.check(os.WriteFile(filepath.Join(u.home, "settings.json"), []byte(`{"window": 64, "budget": 1}`), 0o600))
	u.fails("reads at most 4096", "run", "tiny", message+message)

	var notes strings.Builder
	chat := u.command("run", "tiny", "--window", "64", "--max-tokens", "2")
	chat.Stdin, chat.Stderr = strings.NewReader(strings.Repeat(message, 3)), &notes
	if err := chat.Run(); err != nil || strings.Count(notes.String(), "lossy: the model sees only the first 4 tokens and the latest 64") != 1 {
		t.Errorf("it ended with %v: %s", err, &notes)
	}
}
