package backend

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/app/internal/clitest"
	"sluice/storage"
)

// wantModels compares the library's names. That of an unavailable model ends in "?".
func wantModels(t *testing.T, b *Backend, want ...string) {
	t.Helper()
	var got []string
	for _, model := range must(b.Models()) {
		if model.Unavailable {
			model.Name += "?"
		}
		if got = append(got, model.Name); model.Unavailable != (model.Problem != "") {
			t.Errorf("a model is %+v", model)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the library has %q, want %q", got, want)
	}
}

func pathsUnder(root string) (paths []string) {
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		paths = append(paths, strings.TrimPrefix(path, root))
		return nil
	})
	return paths[1:]
}

// diskWith returns a folder called Disk, which has joined the library with these models.
func diskWith(t *testing.T, b *Backend, models ...string) string {
	disk := filepath.Join(t.TempDir(), "Disk")
	noError(t, os.Mkdir(disk, 0o700))
	for _, name := range models {
		must(b.Import(t.Context(), ImportRequest{Source: clitest.Tiny(name), Folder: disk}, nil))
	}
	return disk
}

func TestAnUnpluggedDiskKeepsItsModelsAndReturnsThem(t *testing.T) {
	for _, leavesMountPoint := range []bool{false, true} {
		b := openAt(t, t.TempDir(), executable, "llama")
		disk := diskWith(t, b, "olmoe")
		must(b.ChangeSettings(func(s *Settings) { s.ImportFolder = disk }))
		noError(t, os.Rename(disk, disk+".away"))
		if leavesMountPoint {
			noError(t, os.Mkdir(disk, 0o700))
		}

		b = openAt(t, b.Home(), executable)
		wantModels(t, b, "llama", "olmoe?")
		if folders := b.Folders(); len(folders) != 2 || folders[0].FreeBytes == nil || folders[1].Available || folders[1].FreeBytes != nil {
			t.Errorf("the folders are %+v", folders)
		}
		_, loadErr := b.Load(t.Context(), "olmoe", onCPU, nil)
		_, importErr := b.Import(t.Context(), ImportRequest{Source: clitest.Tiny("qwen3")}, nil)
		_, previewErr := b.Preview(t.Context(), ImportRequest{Source: clitest.Tiny("qwen3")})
		for _, err := range []error{loadErr, importErr, previewErr, b.Remove("olmoe"), b.Check(t.Context(), "olmoe", nil), b.AddFolder(disk)} {
			wantError(t, err, disk, "unavailable", "connect its disk")
		}
		_, err := b.Import(t.Context(), ImportRequest{Source: clitest.Tiny("olmoe"), Folder: b.libraryDir()}, nil)
		if !errors.Is(err, storage.ErrExists) {
			t.Errorf("the unavailable model's name gave %v", err)
		}
		if err := os.Remove(disk); (err == nil) != leavesMountPoint || err != nil && !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("something was written where the disk was: %v", err)
		}

		noError(t, os.Rename(disk+".away", disk))
		wantModels(t, b, "llama", "olmoe")
		must(b.Load(t.Context(), "olmoe", onCPU, nil))
		must(b.Generate(t.Context(), hello, Observer{}))
		noError(t, b.Remove("olmoe"))
		must(b.Import(t.Context(), ImportRequest{Source: clitest.Tiny("qwen3")}, nil))
		noError(t, os.Rename(disk, disk+".away"))
		wantModels(t, b, "llama", "qwen3?")
		noError(t, b.RemoveFolder(disk))
		if wantModels(t, b, "llama"); b.Settings().ImportFolder != "" {
			t.Error("imports still go to a folder that was removed")
		}
	}
}

func TestTwoFoldersWithOneNameKeepBothModels(t *testing.T) {
	other := openAt(t, t.TempDir(), executable)
	first, second := diskWith(t, other), diskWith(t, other)
	must(other.Import(t.Context(), ImportRequest{Source: clitest.Tiny("llama"), Name: "olmoe", Folder: first}, nil))
	noError(t, other.RemoveFolder(first))
	must(other.Import(t.Context(), ImportRequest{Source: clitest.Tiny("qwen3"), Name: "olmoe", Folder: second}, nil))

	b, link := openAt(t, t.TempDir(), executable, "olmoe"), filepath.Join(t.TempDir(), "link")
	noError(t, os.Symlink(first, link))
	for _, folder := range []string{first, second, first + "/", link, b.libraryDir()} {
		noError(t, b.AddFolder(folder))
	}
	wantModels(t, b, "olmoe", "olmoe@disk", "olmoe@disk-2")
	for name, modelType := range map[string]string{"olmoe": "olmoe", "olmoe@disk": "llama", "olmoe@disk-2": "qwen3"} {
		loaded := must(b.Load(t.Context(), name, onCPU, nil))
		if info := must(b.Info(name)); info.ModelType != modelType || loaded.Name != name || (loaded.ResidentShare != nil) != (modelType == "olmoe") {
			t.Errorf("%s is %+v, and loads as %+v", name, info.Model, loaded)
		}
	}
	noError(t, b.Remove("olmoe"))
	noError(t, os.Rename(first, first+".away"))
	wantModels(t, b, "olmoe?", "olmoe@disk-2") // a name does not pass to another model when a disk is unplugged
}

func TestTheUsersOwnFilesAreNeitherListedNorDeleted(t *testing.T) {
	b := openAt(t, t.TempDir(), executable)
	for _, folder := range []string{diskWith(t, b), b.libraryDir()} {
		for _, file := range []string{
			"photos/cat.jpg", "site/manifest.json", "data/dense.bin", "data/notes.txt", ".unfinished-novel/chapter.txt",
			".unfinished-essay/essay/draft.txt",
		} {
			putFile(t, filepath.Join(folder, file), `{"version": 3}`)
		}
		noError(t, os.CopyFS(filepath.Join(folder, "olmoe"), os.DirFS(clitest.Tiny("olmoe"))))
		noError(t, os.Symlink("photos", filepath.Join(folder, ".unfinished-link")))
		noError(t, b.AddFolder(folder))
		before := pathsUnder(folder)

		request := ImportRequest{Source: filepath.Join(folder, "olmoe"), Folder: folder}
		if !must(b.Preview(t.Context(), request)).NameTaken {
			t.Error("the preview does not say that the source itself has the name")
		}
		for _, request.Name = range []string{"", "photos", "novel", "essay", "link"} {
			_, err := b.Import(t.Context(), request, nil)
			wantError(t, err, "not Sluice's", "another name")
		}
		request.Name = "mine"
		must(b.Import(t.Context(), request, nil))
		wantModels(t, b, "mine")
		for _, name := range []string{"photos", "site", "data", "olmoe", "novel", "essay", "link", "", ".", "..", "@disk"} {
			if err := b.Remove(name); !errors.Is(err, storage.ErrNotFound) {
				t.Errorf("removing %q gave %v", name, err)
			}
		}
		noError(t, os.Truncate(filepath.Join(folder, "mine", "manifest.json"), 10))
		if models := must(b.Models()); len(models) != 1 || !strings.Contains(models[0].Problem, "damaged") {
			t.Errorf("a damaged pack is listed as %+v", models)
		}
		noError(t, b.Remove("mine"))
		if after := pathsUnder(folder); !slices.Equal(before, after) || len(b.leftovers()) > 0 {
			t.Errorf("the folder had %q, and has %q", before, after)
		}
	}
}

func TestBadFoldersAreRefused(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "llama")
	absent := filepath.Join(t.TempDir(), "absent")
	_, err := b.Import(t.Context(), ImportRequest{Source: clitest.Tiny("olmoe"), Folder: absent}, nil)
	wantError(t, err, "no folder", "connect its disk")
	wantError(t, b.AddFolder(putFile(t, absent, "")), "is a file")
	wantError(t, b.AddFolder(""), "empty")
	wantError(t, b.AddFolder(filepath.Join(b.libraryDir(), "llama")), "one model")
	wantError(t, b.RemoveFolder(b.libraryDir()), "default")
	wantError(t, b.RemoveFolder(absent), "not in the library")
	if len(b.Folders()) != 1 {
		t.Errorf("the folders are %+v", b.Folders())
	}
}
