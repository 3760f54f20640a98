package storage

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAPreviewFetchesOnlyHeadersAndWritesNothing(t *testing.T) {
	h := newFakeHub(t, newModel(tiny, BF16).shardedFiles())
	library := h.library()
	library.freeBytes = func(string) (uint64, error) { return 10 << 20, nil }
	preview, err := library.Preview(t.Context(), tinyRepo, ImportOptions{Describe: describeTiny})
	check(t, err)
	wantNote(t, preview.Notes, "free 55 MiB")
	_, headers := h.takeTraffic()
	if entries, _ := os.ReadDir(library.dir); len(entries) > 0 || headers > preview.DownloadBytes/20 {
		t.Errorf("it wrote %v, and fetched %d bytes of %d", entries, headers, preview.DownloadBytes)
	}

	pack, _ := mustImport(t, h.library(), tinyRepo, ImportOptions{})
	_, fetched := h.takeTraffic()
	if weights := fetched - headers; preview.DownloadBytes < weights || preview.DownloadBytes > weights+2000 || preview.Pack.Bytes() != pack.Bytes() {
		t.Errorf("it foresaw %d bytes for a pack of %d; they were %d for %d", preview.DownloadBytes, preview.Pack.Bytes(), weights, pack.Bytes())
	}
	if config, err := preview.Pack.ReadFile("config.json"); err != nil || !bytes.Equal(config, h.files["config.json"]) {
		t.Errorf("its config is %q: %v", config, err)
	}

	writeCache(t, h.settings.CacheDir, firstCommit, h.files)
	if cached, err := library.Preview(t.Context(), tinyRepo, ImportOptions{Describe: describeTiny}); err != nil || cached.DownloadBytes != 0 {
		t.Errorf("with everything cached it is %+v: %v", cached, err)
	}
}

func TestAnUnfinishedDownloadKnowsItsRequest(t *testing.T) {
	h := newFakeHub(t, newModel(tiny, BF16).files())
	library := h.library()
	killImport(t, library, h.api.URL+"/"+tinyRepo+"/tree/refs%2Fpr%2F1?x=y", "write weights")
	left, err := library.Unfinished()
	if check(t, err); len(left) != 1 || left[0].Source != "https://huggingface.co/"+tinyRepo+"/tree/refs%2Fpr%2F1" {
		t.Fatalf("%+v is left", left)
	}
	_, notes := mustImport(t, library, left[0].Source, ImportOptions{Name: left[0].Name, Quantize: left[0].Quantize})
	wantNote(t, notes, "Resumed")
}

func TestAFolderResumesUnlessItHasChanged(t *testing.T) {
	_, want := plainPack(t)
	source := newModel(tiny, BF16).files().write(t)
	for _, note := range []string{"Resumed", "Discarded"} {
		library := testLibrary(t)
		ctx, cancel := context.WithCancel(t.Context())
		_, err := library.Import(ctx, source, ImportOptions{Describe: describeTiny, ResumeFolder: true, Progress: func(p Progress) {
			if p.Done > p.Total/2 {
				cancel()
			}
		}})
		if cancel(); note == "Discarded" {
			check(t, os.Chtimes(filepath.Join(source, "model.safetensors"), time.Time{}, time.Now().Add(time.Hour)))
		}
		wantError(t, err, "import again to resume")
		got, notes := mustImport(t, library, source, ImportOptions{ResumeFolder: true})
		wantNote(t, notes, note)
		wantSameWeights(t, got, want)
	}

	library := testLibrary(t)
	_, err := tryImport(t, library, source, ImportOptions{ResumeFolder: true, Trial: func(context.Context, *Pack) error { return fs.ErrInvalid }})
	wantError(t, err, "trial run failed")
	wantNames(t, library.Unfinished)
}

func TestADiskThatGoesWhileTheSourceIsReadIsNotRecreated(t *testing.T) {
	disk := filepath.Join(t.TempDir(), "disk")
	library := ChosenLibrary(disk)
	check(t, errors.Join(os.Mkdir(disk, 0o700), library.Adopt()))
	_, err := tryImport(t, library, "testdata/mlx", ImportOptions{Progress: func(Progress) { check(t, os.RemoveAll(disk)) }})
	if _, statErr := os.Stat(disk); !errors.Is(err, ErrUnavailable) || statErr == nil {
		t.Errorf("got %v, and of the folder %v", err, statErr)
	}
}
