package storage

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"sluice/storage/internal/hub"
)

// small has one layer, which keeps the number of write steps down.
var small = tinyConfig{ModelType: "tiny", Hidden: 64, Width: 64, Experts: 2, Layers: 1, Vocabulary: 3}

// failAt fills the disk at the nth write step.
func failAt(n int64) func(string) error {
	var steps atomic.Int64
	return func(string) error {
		if steps.Add(1) == n {
			return syscall.ENOSPC
		}
		return nil
	}
}

func TestFullDiskAtEachStepLeavesTheLibraryAsItWas(t *testing.T) {
	library, _ := plainPack(t)
	source, before := newModel(small, BF16).files().write(t), readTree(t, library.dir)
	for step := int64(1); ; step++ {
		library.beforeWrite = failAt(step)
		_, err := tryImport(t, library, source, ImportOptions{Name: "second"})
		if err == nil && step > 30 {
			return
		}
		wantError(t, err, "disk is full")
		if after := readTree(t, library.dir); !maps.EqualFunc(before, after, bytes.Equal) {
			t.Fatalf("a failure at step %d left %v", step, slices.Sorted(maps.Keys(after)))
		}
	}
}

func TestDownloadSurvivesAFullDiskAtEachStep(t *testing.T) {
	files := newModel(small, BF16).files()
	want, _ := mustImport(t, testLibrary(t), files.write(t), ImportOptions{})
	library := newFakeHub(t, files).library()
	for step := int64(1); ; step++ {
		library.beforeWrite = failAt(step)
		_, err := tryImport(t, library, tinyRepo, ImportOptions{})
		if err == nil && step > 40 {
			return
		}
		wantError(t, err, "disk is full")
		wantNames(t, library.List)
		library.beforeWrite = failAt(0)
		got, _ := mustImport(t, library, tinyRepo, ImportOptions{})
		wantSameWeights(t, got, want)
		check(t, library.Remove(got.Name))
	}
}

// TestMain turns the test binary into an import, or other work, that is killed at a named step, when the environment asks for one.
func TestMain(m *testing.M) {
	step := os.Getenv("KILL_AT_STEP")
	if step == "" {
		os.Exit(m.Run())
	}
	library := NewLibrary(os.Getenv("KILL_LIBRARY"))
	library.hubSettings = func() hub.Settings {
		return hub.Settings{Endpoint: os.Getenv("KILL_ENDPOINT"), CacheDir: library.dir, Stall: time.Minute}
	}
	var writes atomic.Int64
	library.beforeWrite = func(reached string) error {
		if reached == step && (step != "write weights" || writes.Add(1) == 12) {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
		return nil
	}
	if work := os.Getenv("KILL_REMOTE_WORK"); work != "" {
		panic(remoteVictim(library, work, os.Getenv("KILL_SOURCE")))
	}
	_, err := library.Import(context.Background(), os.Getenv("KILL_SOURCE"), ImportOptions{Name: "victim", Describe: describeTiny})
	panic(err)
}

func killImport(t *testing.T, library *Library, source, step string) {
	t.Helper()
	command := exec.Command(os.Args[0])
	command.Env = append(os.Environ(), "KILL_AT_STEP="+step, "KILL_LIBRARY="+library.dir, "KILL_SOURCE="+source,
		"KILL_ENDPOINT="+library.hubSettings().Endpoint)
	output, err := command.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		t.Fatalf("the import was not killed at %q: %v\n%s", step, err, output)
	}
}

func TestKilledImportIsInvisibleAndSweptAway(t *testing.T) {
	source := newModel(small, BF16).files().write(t)
	for _, step := range []string{"create dense.bin", "write weights", "sync weights", "write manifest.json", "rename"} {
		library, earlier := plainPack(t)
		killImport(t, library, source, step)
		wantNames(t, library.List, "tiny")
		wantNames(t, library.Unfinished, "victim")
		check(t, earlier.Check(t.Context(), nil))
		mustImport(t, library, source, ImportOptions{Name: "another"})
		wantNames(t, library.Unfinished)
	}
}

func TestKillAfterTheRenameLeavesAWholePack(t *testing.T) {
	library := testLibrary(t)
	killImport(t, library, "testdata/mlx", "sync library")
	pack, err := library.Open("victim")
	check(t, err)
	defer pack.Close()
	check(t, pack.Check(t.Context(), nil))
}

func TestKilledDownloadResumes(t *testing.T) {
	_, want := plainPack(t)
	library := newFakeHub(t, newModel(tiny, BF16).files()).library()
	killImport(t, library, tinyRepo, "write weights")
	mustImport(t, library, "testdata/mlx", ImportOptions{}) // its sweep must spare the download
	got, notes := mustImport(t, library, tinyRepo, ImportOptions{Name: "victim"})
	wantNote(t, notes, "Resumed")
	wantSameWeights(t, got, want)
	wantNames(t, library.Unfinished)
}

func TestCancelledImportLeavesNothing(t *testing.T) {
	library := testLibrary(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := library.Import(ctx, "testdata/mlx", ImportOptions{Describe: describeTiny, Progress: func(p Progress) {
		if p.Done > 0 {
			cancel()
		}
	}})
	if tree := readTree(t, library.dir); !errors.Is(err, context.Canceled) || len(tree) > 0 {
		t.Errorf("error %v, leaving %d files", err, len(tree))
	}
}

func TestARunningImportHoldsItsName(t *testing.T) {
	library := testLibrary(t)
	mustImport(t, library, "testdata/mlx", ImportOptions{Trial: func(context.Context, *Pack) error {
		_, err := tryImport(t, library, "testdata/mlx", ImportOptions{})
		wantError(t, err, "another Sluice")
		wantError(t, library.Remove("mlx"), "another Sluice")
		wantNames(t, library.Unfinished)
		mustImport(t, library, "testdata/mlx", ImportOptions{Name: "other"})
		return nil
	}})
	wantNames(t, library.List, "mlx", "other")
}
