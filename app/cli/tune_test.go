package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sluice/app/backend"
)

func TestTuningChangesNoTokenAndCanBeForgotten(t *testing.T) {
	u := newUser(t)
	stored := func() int {
		files, _ := os.ReadDir(filepath.Join(u.home, "tuning"))
		return len(files)
	}
	want := u.results("", longPrompt, "--prefix-cache", "off")[0]
	u.fails("too small", "tune", "tiny", "--budget", "1MB")
	u.fails("--budget", "tune", "tiny", "--budget", "lots")
	u.fails("not in the library", "tune", "huge", "--forget")
	u.fails("alone", "tune", "tiny", "--forget", "--backend", "cpu")

	var result backend.Tuning
	u.check(json.Unmarshal([]byte(u.succeeds("", "tune", "tiny", "--backend", "cpu", "--json")), &result))
	if len(result.Choices) != 6 || result.Choices[1].Absent == "" || stored() != 1 {
		t.Errorf("%d files are stored after %+v", stored(), result)
	}
	if got := u.results("", longPrompt, "--prefix-cache", "off")[0]; !slices.Equal(got.TokenIDs, want.TokenIDs) {
		t.Errorf("with %v the tokens are %v, want %v", result.Kept, got.TokenIDs, want.TokenIDs)
	}
	if u.prints("runs with the defaults", "tune", "tiny", "--forget"); stored() != 0 {
		t.Error("the result is still stored")
	}
}
