package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"sluice/storage/internal/quantize"
)

// tableModel returns a checkpoint with a table in shards of these rows, its values and its blueprint.
func tableModel(cols int, shardRows ...int) (folder, []float32, func([]byte) (*Blueprint, error)) {
	m, random := newModel(tiny, BF16), rand.New(rand.NewPCG(3, 4))
	var values []float32
	for shard, rows := range shardRows {
		data := make([]byte, 2*rows*cols)
		for at := 0; at < len(data); at += 2 {
			values = append(values, float32(quantize.BF16.Store(data[at:], random.NormFloat64())))
		}
		m.tensors[fmt.Sprintf("%sngram_embedding.shard_%d.weight", layer0, shard)] = testTensor{"BF16", []int{rows, cols}, data}
	}
	return m.files(), values, func([]byte) (*Blueprint, error) {
		blueprint := tiny.blueprint()
		blueprint.Tables = []TableSpec{{tableName, len(values) / cols, cols}}
		return blueprint, nil
	}
}

func TestRowsAreReadInAnyOrder(t *testing.T) {
	for _, c := range []struct {
		option    string
		cols      int
		shardRows []int
		limit     float64
	}{
		{"none", 160, []int{7001, 1, 2, 900, 50, 50, 50, 50, 50, 50, 50, 6000}, 0}, // shard_10 comes before shard_2 in the file
		{"", 160, []int{7001, 3, 900}, 0.09},
		{"none", Alignment / 2, []int{3, 2}, 0}, // a row that leaves no room for the checksum
	} {
		files, values, describe := tableModel(c.cols, c.shardRows...)
		h := newFakeHub(t, files)
		pack, _ := mustImport(t, h.library(), tinyRepo, ImportOptions{Quantize: c.option, Describe: describe})
		if requests, size := h.takeTraffic(); requests > 6+len(c.shardRows) || size > int64(len(files["model.safetensors"])+100) {
			t.Errorf("%d requests for %d of %d bytes", requests, size, len(files["model.safetensors"]))
		}
		all := readTable(t, pack, tableName)
		if got := relativeError(all, values); got > c.limit {
			t.Fatalf("%v: off by %g", pack.Tables[0].Format, got)
		}
		var readers sync.WaitGroup
		for _, count := range []int{0, 1, 16, 8192 * 160 / c.cols} {
			readers.Go(func() {
				random, rows, got := rand.New(rand.NewPCG(5, 6)), make([]int64, count), make([]float32, count*c.cols)
				var want []float32
				for i := range rows {
					rows[i] = random.Int64N(int64(len(values) / c.cols))
					want = append(want, all[int(rows[i])*c.cols:][:c.cols]...)
				}
				if err := pack.ReadRows(tableName, rows, got); err != nil || !slices.Equal(got, want) {
					t.Errorf("%d random rows differ: %v", count, err)
				}
			})
		}
		readers.Wait()
	}
}

func TestATableThatIsStoredScaledUpIsScaledBack(t *testing.T) {
	m := newModel(tiny, BF16)
	m.tensors[tableName] = testTensor{"BF16", []int{1, 2}, []byte{0x80, 0x3f, 0x40, 0xc0}}              // 1 and -3
	m.tensors[layer0+"ngram_embedding.weight_scale"] = testTensor{"BF16", []int{1}, []byte{0x80, 0x3e}} // 0.25
	pack, _ := mustImport(t, testLibrary(t), m.files().write(t), ImportOptions{Describe: func([]byte) (*Blueprint, error) {
		blueprint := tiny.blueprint()
		blueprint.Tables = []TableSpec{{tableName, 1, 2}}
		return blueprint, nil
	}})
	if got := readTable(t, pack, tableName); !slices.Equal(got, []float32{0.25, -0.75}) {
		t.Errorf("the row is %v", got)
	}
}

func TestDamagedRowsAreNamed(t *testing.T) {
	const perBlock = 163 // rows of 100 bytes
	files, _, describe := tableModel(160, 4*perBlock)
	pack, _ := mustImport(t, testLibrary(t), files.write(t), ImportOptions{Describe: describe})
	file := readTree(t, pack.Dir)["table-000.bin"]
	if len(file) != 4*Alignment {
		t.Fatalf("the table has %d bytes", len(file))
	}
	copy(file[3*Alignment:], file[:Alignment]) // whole, but in the wrong place
	folder{"table-000.bin": file}.writeTo(t, pack.Dir)
	flipByte(t, filepath.Join(pack.Dir, "table-000.bin"), Alignment+7)

	read := func(rows ...int64) error { return pack.ReadRows(tableName, rows, make([]float32, 160*len(rows))) }
	check(t, read(perBlock-1, 2*perBlock))
	wantCorrupt(t, read(0, perBlock), "row 163", "checksum")
	wantCorrupt(t, read(3*perBlock), "row 489", "checksum")
	wantCorrupt(t, read(4*perBlock), "no row 652")
	wantCorrupt(t, read(-1), "no row -1")
	wantCorrupt(t, pack.ReadRows("other", nil, nil), "no table other")
	wantCorrupt(t, pack.Check(t.Context(), nil), tableName)
	check(t, pack.Close())
	if err := read(0); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a closed pack gave %v", err)
	}
}

func TestPreviewHasTheTablesAndTheOrigin(t *testing.T) {
	library, options := testLibrary(t), ImportOptions{Describe: describeFormats}
	preview, err := library.Preview(t.Context(), "testdata/formats/fp8", options)
	check(t, err)
	pack, _ := mustImport(t, library, "testdata/formats/fp8", options)
	if rows, cols := preview.Pack.TableShape(tableName); rows != 17 || cols != 32 || preview.Quantized ||
		preview.Pack.Bytes() != pack.Bytes() || preview.Pack.Origin != pack.Origin {
		t.Errorf("the preview is %+v", preview.Pack.Manifest)
	}
}

func TestManifestOfTheLargestModelsFits(t *testing.T) {
	_, pack := plainPack(t)
	m, format := pack.Manifest, Format{BF16, 4, 64, Affine}
	m.Dense, m.Experts = nil, nil
	m.Tables = []Table{{Name: tableName, Matrix: Matrix{320_001_536, 160, Format{BF16, 4, 32, Affine}}, Checksum: 1 << 31}}
	for layer := range 60 { // of Qwen3.5-397B
		expert := Expert{Gate: Matrix{1024, 4096, format}, Up: Matrix{1024, 4096, format}, Down: Matrix{4096, 1024, format}}
		m.Experts = append(m.Experts, ExpertLayer{layer, expert, slices.Repeat([]uint32{1 << 31}, 512)})
		for i := range 20 {
			name, matrix := fmt.Sprintf("model.layers.%d.linear_attn.in_proj_%d.weight", layer, i), Matrix{248320, 4096, format}
			m.Dense = append(m.Dense, DenseRecord{name, matrix, int64(len(m.Dense)) * RecordSize(matrix.PartSizes()), 1 << 31})
		}
	}
	text := toJSON(m)
	if _, err := parseManifest(text); err != nil || len(text) > maxManifestBytes/16 {
		t.Errorf("%d bytes: %v", len(text), err)
	}
}
