package report

import (
	"archive/zip"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// tree gives the text of every file, and "folder" for every folder, by path.
func tree(t *testing.T, root fs.FS) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[path] = string(must(fs.ReadFile(root, path)))
		} else if path != "." {
			found[path] = "folder"
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func put(t *testing.T, dir, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func later(r *Report) *Report {
	next := *r
	next.Started = r.Started.Add(time.Hour)
	return &next
}

func TestFolderPassesItsChecksums(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "folder")
	must(finished(t, madeUp(2)).WriteFolder(dir))
	check := exec.Command("shasum", "-a", "256", "--strict", "-c", "SHA256SUMS") // macOS has no sha256sum before 15
	check.Dir = dir
	out, err := check.CombinedOutput()
	if err != nil || strings.Count(string(out), ": OK") != 5 || len(tree(t, os.DirFS(dir))) != 6 {
		t.Errorf("%v: %s", err, out)
	}
}

func TestAnotherRunMovesAsideAndTheSameIsReplaced(t *testing.T) {
	dir, first := t.TempDir(), finished(t, madeUp(1))
	put(t, dir, "notes.txt", "mine")
	must(first.WriteFolder(dir))
	first.Partial = "cancelled"
	if earlier := must(first.WriteFolder(dir)); earlier != "" {
		t.Errorf("the same run moved to %s", earlier)
	}
	want := map[string]string{"notes.txt": "mine"}
	for _, folder := range []string{"earlier-report", "earlier-report-2"} {
		want[folder] = "folder"
		for name, text := range exported(first) {
			want[folder+"/"+name] = text
		}
		first = later(first)
		if earlier := must(first.WriteFolder(dir)); earlier != filepath.Join(dir, folder) {
			t.Errorf("moved to %s", earlier)
		}
	}
	if maps.Copy(want, exported(first)); !maps.Equal(tree(t, os.DirFS(dir)), want) {
		t.Error("the folder does not hold the three reports and the notes")
	}
}

func TestOtherFilesOfTheSameNamesAreRefused(t *testing.T) {
	r := finished(t, madeUp(1))
	for _, name := range []string{"report.md", "SHA256SUMS"} {
		dir := t.TempDir()
		put(t, dir, name, "mine")
		_, err := r.WriteFolder(dir)
		if err == nil || !strings.Contains(err.Error(), name) || CheckFolder(dir) == nil || CheckFolder(filepath.Join(dir, name)) == nil {
			t.Errorf("%s: %v", name, err)
		}
		if got := tree(t, os.DirFS(dir)); !maps.Equal(got, map[string]string{name: "mine"}) {
			t.Errorf("left %v", got)
		}
	}
}

func TestZipHoldsTheFilesAndReplacesNothing(t *testing.T) {
	dir, r := t.TempDir(), finished(t, madeUp(1))
	put(t, dir, "a.zip", "mine")
	written := must(r.WriteZip(filepath.Join(dir, "a.zip")))
	if got := tree(t, os.DirFS(dir)); written != filepath.Join(dir, "a-2.zip") || got["a.zip"] != "mine" || len(got) != 2 {
		t.Fatalf("wrote %s", written)
	}
	archive := must(zip.OpenReader(written))
	defer archive.Close()
	if !maps.Equal(tree(t, must(fs.Sub(archive, "sluice-example-20260102-140405"))), exported(r)) {
		t.Error("the archive differs from the folder")
	}
}

func TestAFullDiskAtAnyStepChangesNothing(t *testing.T) {
	var left int
	unlessFull := func(step func() error) error {
		if left--; left == -1 {
			return syscall.ENOSPC
		}
		return step()
	}
	t.Cleanup(func() { writeFile, rename = writeSynced, os.Rename })
	writeFile = func(path string, data []byte) error {
		return unlessFull(func() error { return writeSynced(path, data) })
	}
	rename = func(from, to string) error { return unlessFull(func() error { return os.Rename(from, to) }) }

	r := finished(t, madeUp(1))
	for steps, write := range map[int]func(string) (string, error){
		18: later(r).WriteFolder,
		3:  func(dir string) (string, error) { return r.WriteZip(filepath.Join(dir, "a.zip")) },
	} {
		dir := t.TempDir()
		left = -1
		must(r.WriteFolder(dir))
		for step := range steps {
			left = step
			if _, err := write(dir); !errors.Is(err, syscall.ENOSPC) || !maps.Equal(tree(t, os.DirFS(dir)), exported(r)) {
				t.Fatalf("step %d of %d: %v", step, steps, err)
			}
		}
		left = steps
		must(write(dir))
	}
}
