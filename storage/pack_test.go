package storage

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"sluice/storage/internal/uncached"
)

func flipByte(t *testing.T, path string, offset int64) {
	data, err := os.ReadFile(path)
	check(t, err)
	data[offset] ^= 1
	check(t, os.WriteFile(path, data, 0o644))
}

func wantCorrupt(t *testing.T, err error, phrases ...string) {
	t.Helper()
	wantError(t, err, append(phrases, `"tiny"`, "import it again")...)
	if !errors.Is(err, ErrCorrupt) || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v is not plainly ErrCorrupt", err)
	}
}

func wantNames(t *testing.T, list func() ([]Entry, error), want ...string) {
	t.Helper()
	entries, err := list()
	check(t, err)
	if !slices.EqualFunc(entries, want, func(e Entry, name string) bool { return e.Name == name }) {
		t.Fatalf("entries %v; want %q", entries, want)
	}
}

// recordSlot returns parts that lie in memory as they do on disk.
func recordSlot(t *testing.T, sizes []int64) [][]byte {
	memory, free, err := uncached.Alloc(int(RecordSize(sizes)))
	check(t, err)
	t.Cleanup(free)
	var parts [][]byte
	for _, size := range sizes {
		parts, memory = append(parts, memory[:size]), memory[Align(size):]
	}
	return parts
}

func TestConcurrentReadsAgree(t *testing.T) {
	_, pack := plainPack(t)
	sizes := pack.Experts[0].PartSizes()
	var readers sync.WaitGroup
	for reader := range 8 {
		direct, bounced := recordSlot(t, sizes), makeParts(sizes)
		readers.Go(func() {
			for i := range 20 {
				layer, expert := i%tiny.Layers, (reader+i)%tiny.Experts
				err := errors.Join(pack.ReadExpert(layer, expert, direct), pack.ReadExpert(layer, expert, bounced))
				if err != nil || !slices.EqualFunc(direct, bounced, bytes.Equal) {
					t.Errorf("expert %d of layer %d differs between slots: %v", expert, layer, err)
				}
			}
		})
	}
	readers.Wait()
}

func TestReadMakesNoGarbage(t *testing.T) {
	_, pack := plainPack(t)
	parts := recordSlot(t, pack.Experts[0].PartSizes())
	if n := testing.AllocsPerRun(20, func() { check(t, pack.ReadExpert(1, 2, parts)) }); n > 0 {
		t.Errorf("%v allocations a read", n)
	}
}

func TestDamageIsNamed(t *testing.T) {
	library, pack := plainPack(t)
	sizes := pack.Experts[0].PartSizes()
	flipByte(t, filepath.Join(pack.Dir, expertFile(0)), RecordSize(sizes)+Align(sizes[0])) // a scale of expert 1
	flipByte(t, filepath.Join(pack.Dir, denseFile), pack.Dense[1].Offset)
	flipByte(t, filepath.Join(pack.Dir, "config.json"), 3)
	check(t, os.Remove(filepath.Join(pack.Dir, "chat_template.jinja")))
	check(t, os.Truncate(filepath.Join(pack.Dir, expertFile(1)), RecordSize(sizes)+1000))

	check(t, pack.ReadExpert(0, 0, makeParts(sizes)))
	wantCorrupt(t, pack.ReadExpert(0, 1, makeParts(sizes)), "expert 1 of layer 0", "checksum")
	wantCorrupt(t, pack.ReadExpert(1, 1, recordSlot(t, sizes)), "expert 1 of layer 1", "cut short")
	wantCorrupt(t, pack.ReadExpert(7, 0, nil), "no expert 0 of layer 7")
	wantCorrupt(t, pack.ReadDense("model.norm.weight", makeParts(pack.Dense[1].PartSizes())), "model.norm.weight")
	for _, name := range []string{"config.json", "chat_template.jinja"} {
		_, err := pack.ReadFile(name)
		wantCorrupt(t, err, name)
	}
	wantCorrupt(t, pack.Check(t.Context(), nil),
		"(config.json, chat_template.jinja, model.norm.weight, experts [1] of layer 0, experts [1 2] of layer 1)")
	_, err := library.Open("tiny")
	wantCorrupt(t, err, expertFile(1), "bytes instead of")
}

func TestCheckReportsProgressAndStops(t *testing.T) {
	_, pack := plainPack(t)
	var last Progress
	check(t, pack.Check(t.Context(), func(p Progress) { last = p }))
	if last.Done != pack.Bytes() || last.Total != pack.Bytes() {
		t.Errorf("ended at %v of %d bytes", last, pack.Bytes())
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := pack.Check(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled check gave %v", err)
	}
	check(t, pack.Close())
	if err := pack.Check(t.Context(), nil); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a closed pack gave %v", err)
	}
}

func TestBadManifestsAreRefused(t *testing.T) {
	library, pack := plainPack(t)
	original := readTree(t, pack.Dir)[manifestFile]
	open := func(manifest []byte) error {
		folder{manifestFile: manifest}.writeTo(t, pack.Dir)
		_, err := library.Open("tiny")
		return err
	}
	for want, change := range map[string]func(*Manifest){
		"no version":       func(m *Manifest) { m.Version = 0 },
		"does not belong":  func(m *Manifest) { m.Files = append(m.Files, File{Name: "../other"}) },
		"is not listed":    func(m *Manifest) { m.Files = m.Files[1:] },
		"cannot have":      func(m *Manifest) { m.Files[0].Size = 1 << 40 },
		"impossible":       func(m *Manifest) { m.Dense[0].Rows = 1 << 62 },
		"unknown":          func(m *Manifest) { m.Dense[0].DType = "f8" },
		"groups of 0":      func(m *Manifest) { m.Dense[0].Group = 0 },
		"(mxfp4)":          func(m *Manifest) { m.Dense[0].Mode = MXFP4 },
		"(nf4)":            func(m *Manifest) { m.Dense[1].Mode = "nf4" },
		`"i8" is unknown`:  func(m *Manifest) { m.Experts[0].Bias = "i8" },
		"0 rows":           func(m *Manifest) { m.Tables = []Table{{Matrix: Matrix{0, 32, Format{DType: F32}}}} },
		"04 rows":          func(m *Manifest) { m.Tables = []Table{{Matrix: Matrix{1 << 62, 32, Format{DType: F32}}}} },
		"before it ends":   func(m *Manifest) { m.Dense[1].Offset++ },
		"listed twice":     func(m *Manifest) { m.Experts[1].Layer = 0 },
		"fit together":     func(m *Manifest) { m.Experts[0].Up.Rows++ },
		"bytes instead of": func(m *Manifest) { m.Experts[0].Checksums = make([]uint32, 1000) },
	} {
		manifest, err := parseManifest(original)
		check(t, err)
		change(manifest)
		wantCorrupt(t, open(toJSON(manifest)), want)
	}
	wantCorrupt(t, open(original[:100]), manifestFile)
	wantCorrupt(t, open(make([]byte, maxManifestBytes+1)), "too large")

	err := open([]byte(`{"dense": "laid out anew", "version": 2}`))
	wantError(t, err, "newer Sluice", "update Sluice")
	if errors.Is(err, ErrCorrupt) {
		t.Error("a newer pack is not a damaged one")
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(readTree(f, "testdata/library/version-1")[manifestFile])
	f.Add([]byte(`{"version": 2}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		manifest, err := parseManifest(data)
		if err != nil {
			return
		}
		for _, file := range manifest.weightFiles() {
			if file.size <= 0 || file.size%Alignment != 0 || filepath.Base(file.name) != file.name {
				t.Errorf("accepted the file %v", file)
			}
		}
	})
}

func TestLibraryListsAndRemoves(t *testing.T) {
	absent := NewLibrary(filepath.Join(t.TempDir(), "absent"))
	wantNames(t, absent.List)
	_, err := absent.Open("tiny")
	wantError(t, err, "empty", "sluice import")

	library, pack := plainPack(t)
	folder{"broken/dense.bin": []byte("1234"), ".DS_Store": nil, "notes.txt": nil}.writeTo(t, library.dir)
	check(t, os.Symlink(pack.Dir, filepath.Join(library.dir, "linked")))
	wantNames(t, library.List, "broken", "linked", "tiny")
	entries, _ := library.List()
	if broken := entries[0]; !errors.Is(broken.Err, ErrCorrupt) || broken.Bytes != 4 {
		t.Errorf("the damaged entry is %v", broken)
	}
	if whole := entries[2]; whole.Err != nil || whole.Bytes != pack.Bytes() || whole.Manifest.ModelType != "tiny" {
		t.Errorf("the whole entry is %v", whole)
	}
	for _, name := range []string{"other", "", ".", "..", "tiny/", "notes.txt"} {
		_, openErr := library.Open(name)
		for _, err := range []error{openErr, library.Remove(name)} {
			wantError(t, err, "broken, linked, tiny")
			if !errors.Is(err, ErrNotFound) {
				t.Errorf("%v is not ErrNotFound", err)
			}
		}
	}
	for _, name := range []string{"linked", "broken", "tiny"} {
		check(t, pack.Check(t.Context(), nil))
		check(t, library.Remove(name))
	}
	if tree := readTree(t, library.dir); len(tree) != 2 {
		t.Errorf("%d files are left; want the 2 that are not packs", len(tree))
	}
	check(t, pack.ReadExpert(0, 0, makeParts(pack.Experts[0].PartSizes())))
}

func TestJoinedChecksumsAreThoseOfTheWhole(t *testing.T) {
	if got := checksum([]byte("1234"), []byte("56789")); got != 0xe3069283 {
		t.Errorf("CRC-32C's check value came out as %#x", got)
	}
	source := rand.NewChaCha8([32]byte{})
	data := make([]byte, 100000)
	_, _ = source.Read(data)
	for range 50 {
		cut := rand.New(source).IntN(len(data))
		if joinChecksums(checksum(data[:cut]), checksum(data[cut:]), int64(len(data)-cut)) != checksum(data) {
			t.Errorf("wrong when cut at %d", cut)
		}
	}
}
