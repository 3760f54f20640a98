package backend

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/app/internal/clitest"
)

// copyOfTiny copies a tiny checkpoint to a folder, and replaces one text by another in a file of it.
func copyOfTiny(t *testing.T, architecture, folder string, fileFromTo ...string) string {
	noError(t, os.CopyFS(folder, os.DirFS(clitest.Tiny(architecture))))
	if len(fileFromTo) > 0 {
		file := filepath.Join(folder, fileFromTo[0])
		text := string(must(os.ReadFile(file)))
		if !strings.Contains(text, fileFromTo[1]) {
			t.Fatalf("%s has no %q", file, fileFromTo[1])
		}
		putFile(t, file, strings.Replace(text, fileFromTo[1], fileFromTo[2], 1))
	}
	return folder
}

func TestAPreviewSaysWhatImportThenMakes(t *testing.T) {
	b := openAt(t, t.TempDir(), executable)
	for _, c := range []struct{ source, quantize, words string }{
		{filepath.Join(clitest.Tiny("olmoe"), "tokenizer.json"), "", "4-bit experts, the rest 8-bit"},
		{clitest.Tiny("granitemoe"), "8", "8-bit"},
		{clitest.Tiny("llama"), "4", "4-bit"},
	} {
		request, before := ImportRequest{Source: c.source, Quantize: c.quantize}, pathsUnder(b.Home())
		p := must(b.Preview(t.Context(), request))
		if after := pathsUnder(b.Home()); len(slices.DeleteFunc(after, func(path string) bool {
			return slices.Contains(before, path) || path == "/self-check.json"
		})) > 0 {
			t.Errorf("the preview wrote %q", after)
		}
		imported := must(b.Import(t.Context(), request, nil))
		fit := must(b.Fit(t.Context(), imported.Name))
		if p.Name != imported.Name || p.ModelType != p.Name || p.Bytes != imported.Bytes || p.Quantization != c.words || p.Quantized ||
			p.NameTaken || p.DownloadBytes != 0 || *p.FreeBytes <= 0 || p.Notes == nil ||
			(p.ActiveParameters == p.Parameters) != (p.Name == "llama") || (p.Fit.ExpertBytes == 0) != (p.Name == "llama") {
			t.Errorf("the preview is %+v, and the import %+v", p, imported)
		}
		if p.Fit.ExpertBytes != fit.ExpertBytes || math.Abs(float64(p.Fit.FixedBytes-fit.FixedBytes)) > 4<<20 {
			t.Errorf("the preview has %+v, and the pack %+v", p.Fit, fit)
		}
		must(b.Load(t.Context(), p.Name, LoadOptions{Budget: p.Fit.LeastBudget}, nil))
		if !must(b.Preview(t.Context(), request)).NameTaken {
			t.Error("the name is still free")
		}
	}
}

func TestTheLeastBudgetLoadsAndMuchLessDoesNot(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "granitemoe")
	for _, backend := range []string{"cpu", "mlx"} {
		fit := must(b.fit(t.Context(), "granitemoe", backend))
		_, err := b.Load(t.Context(), "granitemoe", LoadOptions{Backend: backend, Budget: fit.LeastBudget - 10<<20}, nil)
		wantError(t, err, "too small", "Raise the budget to at least")
		must(b.Load(t.Context(), "granitemoe", LoadOptions{Backend: backend, Budget: fit.LeastBudget}, nil))
		if peak := *must(b.Generate(t.Context(), hello, Observer{})).PeakMemoryBytes; peak > fit.LeastBudget {
			t.Errorf("on %s the peak is %d, with %+v", backend, peak, fit)
		}
	}
}

func TestAWrongDropGetsOneSentenceAboutItself(t *testing.T) {
	b, downloads := openAt(t, t.TempDir(), executable, "llama"), t.TempDir()
	in := func(name string) string { return filepath.Join(downloads, name) }
	for _, name := range []string{
		"cat.jpg", "notes.txt", "Model.GGUF", "lone.safetensors", "project/config.json", "project/main.go", "empty/.DS_Store",
		"quants/q4.gguf", "photos/firmware.bin",
	} {
		putFile(t, in(name), "{}")
	}
	copyOfTiny(t, "olmoe", in("several/olmoe"))
	for source, want := range map[string]string{
		in("cat.jpg"):          "the file cat.jpg is not a model: choose the folder",
		in("notes.txt"):        "the file notes.txt is not a model: choose the folder",
		in("project/main.go"):  "the file main.go is not a model: choose the folder",
		in("Model.GGUF"):       "Model.GGUF is a GGUF file",
		in("lone.safetensors"): "the file lone.safetensors has no config.json beside it: download",
		in("empty"):            "the folder empty is empty: choose the folder",
		in("quants"):           "in the folder quants, q4.gguf is a GGUF file",
		in("photos"):           "the folder photos has no .safetensors file, so it is not a model: choose",
		in("project"):          "the folder project has no .safetensors file: let its download finish",
		in("several"):          "the folder several is not a model itself: choose one inside it, such as olmoe",
		in("absent"):           "there is no such file or folder as " + in("absent"),
		filepath.Join(b.libraryDir(), "llama", "dense.bin"): "the folder llama is a model that Sluice has imported already",
	} {
		_, previewErr := b.Preview(t.Context(), ImportRequest{Source: source})
		_, importErr := b.Import(t.Context(), ImportRequest{Source: source}, nil)
		for _, err := range []error{previewErr, importErr} {
			if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), ". ") {
				t.Errorf("%s gave %v, want %q", source, err, want)
			}
		}
	}
}

func TestAPreviewRefusesWhatImportDoes(t *testing.T) {
	b := openAt(t, t.TempDir(), executable)
	for want, edit := range map[string][]string{
		"mamba":         {"config.json", `"olmoe"`, `"mamba"`},
		"embed_tokens":  {"config.json", `307`, `308`},
		"chat template": {"tokenizer_config.json", `{% endfor %}`, ``},
	} {
		request := ImportRequest{Source: copyOfTiny(t, "olmoe", filepath.Join(t.TempDir(), "m"), edit...)}
		_, err := b.Preview(t.Context(), request)
		wantError(t, err, "cannot import", want)
		_, err = b.Import(t.Context(), request, nil)
		wantError(t, err, "cannot import", want)
	}
}

func TestACancelledImportResumesAfterARestart(t *testing.T) {
	b := openAt(t, t.TempDir(), executable)
	disk, source := diskWith(t, b), copyOfTiny(t, "granitemoe", filepath.Join(t.TempDir(), "source"))
	// The cancel races the worker, which has little to do.
	interrupt := func(request ImportRequest) {
		for range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			_, err := b.Import(ctx, request, func(p Progress) {
				if p.Done > 0 {
					cancel()
				}
			})
			if cancel(); errors.Is(err, context.Canceled) {
				return
			}
			noError(t, errors.Join(err, b.Remove(request.Name)))
		}
		t.Fatal("no import was cancelled in time")
	}
	request := ImportRequest{Source: source, Name: "half", Quantize: "8", Folder: disk}
	interrupt(request)
	interrupt(ImportRequest{Source: source, Name: "unwanted"})
	interrupt(ImportRequest{Source: source, Name: "forgotten", KeepNothing: true})

	b = openAt(t, b.Home(), executable)
	if left := must(b.Unfinished()); len(left) != 2 || left[0].Request.Name != "unwanted" || left[1].Request != request || left[1].Bytes == 0 {
		t.Fatalf("the unfinished imports are %+v", left)
	}
	noError(t, b.Remove("unwanted"))
	request.Folder = "" // it goes on where it was
	if notes := must(b.Import(t.Context(), request, nil)).Notes; len(notes) != 1 || !strings.Contains(notes[0], "Resumed") {
		t.Errorf("the notes are %q", notes)
	}
	noError(t, errors.Join(b.DiscardUnfinished("half"), b.Check(t.Context(), "half", nil)))
	if left := must(b.Unfinished()); len(left) > 0 || must(b.Models())[0].Folder != disk {
		t.Errorf("%+v is left, beside %+v", left, must(b.Models()))
	}
}
