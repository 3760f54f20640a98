package backend

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"sluice/app/backend/internal/pdf"
)

func savedAs(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// spellings returns a text as editors save it.
func spellings(clean string) []string {
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	return []string{
		clean, "\ufeff" + clean, windows, strings.ReplaceAll(clean, "\n", "\r"),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
		must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(clean)),
	}
}

func TestAnAttachmentIsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "GGUF, Grüße\naus 東京 \x00 %PDF-\n"
	b := openAt(t, t.TempDir(), executable)
	for _, saved := range spellings(clean) {
		want := Attachment{Name: "my notes.go", Text: clean, Bytes: int64(len(saved))}
		if got := must(b.ReadAttachment(t.Context(), savedAs(t, want.Name, saved))); *got != want {
			t.Errorf("%q gave %+v", saved, got)
		}
	}
	must(b.ReadAttachment(t.Context(), savedAs(t, "largest.txt", strings.Repeat("a", MaxAttachmentBytes))))
}

func TestAPDFGivesItsText(t *testing.T) {
	b := openAt(t, t.TempDir(), executable)
	for path, want := range map[string]string{
		savedAs(t, "no extension", string(must(os.ReadFile("testdata/note.pdf")))): "The sluice gate opens at dawn.",
		"testdata/pages.pdf": "Grüße from the café.\nA second line.\n\n水門は夜明けに開く。",
	} {
		if got := must(b.ReadAttachment(t.Context(), path)); got.Text != want {
			t.Errorf("%s gave %q, want %q", path, got.Text, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := b.ReadAttachment(ctx, "testdata/note.pdf"); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancel gave %v", err)
	}
	note := bytes.NewReader(must(os.ReadFile("testdata/note.pdf")))
	if _, err := pdf.Text(t.Context(), note, note.Size(), 10); !errors.Is(err, pdf.ErrTooLong) {
		t.Errorf("a limit of 10 bytes gave %v", err)
	}
}

func TestAWrongAttachmentGetsItsRemedy(t *testing.T) {
	var asPNG, asJPEG strings.Builder
	picture, pipe, huge := image.NewGray(image.Rect(0, 0, 64, 64)), filepath.Join(t.TempDir(), "pipe"), savedAs(t, "huge.pdf", "%PDF-1.7")
	err := errors.Join(png.Encode(&asPNG, picture), jpeg.Encode(&asJPEG, picture, nil), syscall.Mkfifo(pipe, 0o600), os.Truncate(huge, maxPDFBytes+1))
	if err != nil {
		t.Fatal(err)
	}
	b := openAt(t, t.TempDir(), executable)
	for path, words := range map[string][]string{
		savedAs(t, "a.png", asPNG.String()):                                         {"photo", "attach a text"},
		savedAs(t, "a.jpg", asJPEG.String()+strings.Repeat("\x01", 3<<20)):          {"photo", "attach a text"},
		savedAs(t, "a.gguf", "GGUF\x03"+strings.Repeat("\x00", 19)):                 {"GGUF", "safetensors folders"},
		savedAs(t, "b.gguf", "GGUF\x03\x00\x00\x00"+strings.Repeat("k", 5000)):      {"GGUF", "safetensors folders"},
		savedAs(t, "latin.txt", "caf\xe9"):                                          {"UTF-8"},
		savedAs(t, "nothing.txt", ""):                                               {"empty"},
		savedAs(t, "nothing.pdf", ""):                                               {"empty"},
		savedAs(t, "blank.txt", "\ufeff \r\n"):                                      {"empty"},
		savedAs(t, "long.txt", strings.Repeat("a", MaxAttachmentBytes+1)):           {"2.0 MiB", "a part"},
		savedAs(t, "cut.pdf", string(must(os.ReadFile("testdata/note.pdf"))[:400])): {"damaged", "again"},
		huge:                     {"64 MiB", "some of its pages"},
		pipe:                     {"not an ordinary file"},
		"testdata":               {"folder", "files in it"},
		"testdata/absent.txt":    {"no such file"},
		"testdata/scan.pdf":      {"scan", "OCR"},
		"testdata/encrypted.pdf": {"password", "a copy"},
	} {
		_, err := b.ReadAttachment(t.Context(), path)
		wantError(t, err, append(words, filepath.Base(path))...)
	}
}

func BenchmarkReadPDF(b *testing.B) {
	backend := must(Open(Config{Home: b.TempDir()}))
	defer backend.Close()
	for b.Loop() {
		must(backend.ReadAttachment(b.Context(), "testdata/pages.pdf"))
	}
}
