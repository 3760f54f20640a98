package storage

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/quantize"
)

const (
	layer0      = "model.layers.0."
	tableName   = layer0 + "ngram_embedding.weight"
	embedQName  = layer0 + "embed_q.weight"
	unembedName = layer0 + "unembed_out.weight"
)

// describeFormats is the blueprint of the checkpoints that testdata/make_formats.py writes.
func describeFormats(config []byte) (*Blueprint, error) {
	var c struct {
		ModelType string `json:"model_type"`
		GptOSS    bool   `json:"gpt_oss"`
	}
	err := json.Unmarshal(config, &c)
	const kv = layer0 + "kv_b_proj.weight"
	return &Blueprint{
		ModelType: c.ModelType,
		Dense: []DenseSpec{
			{Name: "model.embed_tokens.weight", Rows: 5, Cols: 64},
			{Name: "model.norm.weight", Rows: 1, Cols: 64, Role: RoleOffsetGain},
			{Name: layer0 + "conv1d.weight", Rows: 1, Cols: 24, Role: RoleKernel, Taps: 4},
			{Name: layer0 + "layer_scalar", Rows: 1, Cols: 1, Role: RoleVector},
			{Name: embedQName, Rows: 128, Cols: 32, Heads: 2, From: &Cut{Name: kv, HeadRows: 40, Cols: 64, Count: 32, Transposed: true}},
			{Name: unembedName, Rows: 16, Cols: 64, Heads: 2, From: &Cut{Name: kv, HeadRows: 40, Cols: 64, First: 32, Count: 8}},
		},
		Experts:   []ExpertSpec{{Module: layer0 + "mlp", Count: 2, Hidden: 64, Width: 32, Biased: c.GptOSS, Interleaved: c.GptOSS}},
		Tables:    []TableSpec{{tableName, 17, 32}},
		Constants: []ConstantSpec{{layer0 + "multipliers", []int64{3, 1<<40 + 1}}},
		Drafts:    []string{"model.layers.1."},
	}, err
}

// loadTensors reads a safetensors file.
func loadTensors(t *testing.T, path string) map[string]testTensor {
	source, err := checkpoint.OpenFolder(filepath.Dir(path))
	check(t, err)
	found, err := checkpoint.Tensors(t.Context(), source, []string{filepath.Base(path)})
	check(t, err)
	tensors := map[string]testTensor{}
	for name, tensor := range found {
		data, err := tensor.Read(t.Context(), source)
		check(t, err)
		var shape []int
		for _, extent := range tensor.Shape {
			shape = append(shape, int(extent))
		}
		tensors[name] = testTensor{tensor.DType, shape, data}
	}
	return tensors
}

func (t testTensor) values() []float32 { return decode(floatTypes[t.dtype], t.data) }

// changedFormat returns a checkpoint of testdata/formats with other tensors.
func changedFormat(t *testing.T, name string, change func(map[string]testTensor)) folder {
	dir := filepath.Join("testdata/formats", name)
	files, m := readTree(t, dir), &model{tensors: loadTensors(t, filepath.Join(dir, "model.safetensors"))}
	change(m.tensors)
	files["model.safetensors"] = m.shard(m.names())
	return files
}

func readTable(t *testing.T, pack *Pack, name string) []float32 {
	count, cols := pack.TableShape(name)
	rows, values := make([]int64, count), make([]float32, count*cols)
	for i := range rows {
		rows[i] = int64(i)
	}
	check(t, pack.ReadRows(name, rows, values))
	return values
}

func TestEachFormatHasItsOutsideValues(t *testing.T) {
	for _, c := range []struct {
		name, option string
		formats      string // of gate, up, down, the embedding, the two cuts and the table: their bits, or mode
		note         string
	}{
		{"fp8", "none", "0 0 0 0 0 0 0", "decoded to bf16"},
		{"fp8", "", "4 4 4 8 8 8 4", "quantized again"},
		{"fp8-fused", "none", "0 0 0 0 0 0 0", "decoded to bf16"},
		{"fp8-fused", "8", "8 8 8 8 8 8 8", "quantized again"},
		{"mxfp4", "", "mxfp4 mxfp4 mxfp4 8 8 8 4", ""},
		{"mxfp4", "none", "mxfp4 mxfp4 mxfp4 0 0 0 0", "released in mxfp4"},
		{"transposed", "none", "0 0 0 0 0 0 0", ""},
		{"transposed", "", "4 4 4 8 8 8 4", ""},
		{"mlx-biased", "", "mxfp4 mxfp8 nvfp4 8 8 3 5", "kv_b_proj"},
		{"mlx-split", "", "mxfp4 mxfp8 nvfp4 8 6 6 nvfp4", ""},
	} {
		t.Run(c.name+" "+c.option, func(t *testing.T) {
			dir := filepath.Join("testdata/formats", c.name)
			pack, notes := mustImport(t, testLibrary(t), dir, ImportOptions{Quantize: c.option, Describe: describeFormats})
			if c.note != "" || len(notes) > 0 {
				wantNote(t, notes, c.note)
			}
			weights, wanted := readWeights(t, pack), loadTensors(t, dir+".safetensors")
			weights[tableName] = storedWeight{Matrix: pack.Tables[0].Matrix}

			var formats []string
			for _, m := range append(pack.Experts[0].Matrices()[:3], pack.Dense[0].Matrix, pack.Dense[4].Matrix, pack.Dense[5].Matrix, pack.Tables[0].Matrix) {
				if formats = append(formats, string(m.Mode)); m.Mode == Affine {
					formats[len(formats)-1] = string(toJSON(m.Bits))
				}
			}
			if got := strings.Join(formats, " "); got != c.formats || len(weights) != len(wanted) {
				t.Fatalf("%d weights of %d, in the formats %s", len(weights), len(wanted), got)
			}
			for name, want := range wanted {
				weight, got := weights[name], readTable(t, pack, tableName)
				if name != tableName {
					got = weight.values()
				}
				limit := 0.0
				if fromMLX := strings.HasPrefix(c.name, "mlx"); weight.Mode == Affine && (!fromMLX || c.note != "" && name == embedQName) {
					limit = map[int]float64{4: 0.12, 8: 0.015}[weight.Bits]
				}
				if len(got) != len(want.values()) || relativeError(got, want.values()) > limit {
					t.Errorf("%s (%v) is off by %g", name, weight.Format, relativeError(got, want.values()))
				}
			}
		})
	}
}

func TestFloatModesAreCopiedBitForBit(t *testing.T) {
	for _, name := range []string{"mlx-biased", "mxfp4"} {
		dir := filepath.Join("testdata/formats", name)
		pack, _ := mustImport(t, testLibrary(t), dir, ImportOptions{Describe: describeFormats})
		weights, source := readWeights(t, pack), loadTensors(t, dir+"/model.safetensors")
		for part := range 2 {
			var got []byte
			for e := range 2 {
				gate, up := weights[expertTensor(0, e, "gate_proj")].parts[part], weights[expertTensor(0, e, "up_proj")].parts[part]
				if name != "mxfp4" {
					got = append(got, up...)
					continue
				}
				for size := len(gate) / 32; len(gate) > 0; gate, up = gate[size:], up[size:] {
					got = slices.Concat(got, gate[:size], up[:size])
				}
			}
			tensor := "language_model." + layer0 + "mlp.experts.up_proj" + []string{".weight", ".scales"}[part]
			if name == "mxfp4" {
				tensor = layer0 + "mlp.experts.gate_up_proj" + []string{"_blocks", "_scales"}[part]
			}
			if !bytes.Equal(got, source[tensor].data) {
				t.Errorf("%s was changed", tensor)
			}
		}
	}
}

func TestDamagedFormatsAreRefused(t *testing.T) {
	const vendor, mlx = "model.language_model.layers.0.", "language_model." + layer0
	type tensors = map[string]testTensor
	for _, c := range []struct {
		name   string
		change func(tensors)
		want   []string
	}{
		{"fp8", func(m tensors) { m[vendor+"kv_b_proj.weight"].data[9] = 0x7f }, []string{"kv_b_proj", "NaN"}},
		{"fp8", func(m tensors) { copy(m[vendor+"kv_b_proj.weight_scale_inv"].data, "\x00\x00\x00\x7f") }, []string{"kv_b_proj", "infinity"}},
		{"fp8", func(m tensors) { delete(m, vendor+"mlp.experts.1.up_proj.weight_scale_inv") }, []string{"up_proj.weight_scale_inv"}},
		{"fp8", func(m tensors) { m[vendor+"kv_b_proj.weight_scale_inv"] = m[vendor+"layer_scalar"] }, []string{"[1]", "[4 2]"}},
		{"fp8", func(m tensors) { delete(m, vendor+"ngram_embedding.weight_scale") }, []string{"ngram_embedding.weight_scale"}},
		{"fp8", func(m tensors) { delete(m, vendor+"ngram_embedding.shard_1.weight") }, []string{"7 rows", "shard_0", "17"}},
		{"fp8", func(m tensors) { m[vendor+"multipliers"].data[8]++ }, []string{"multipliers", "1099511627778", "1099511627777"}},
		{"mxfp4", func(m tensors) { m[layer0+"mlp.experts.down_proj_scales"].data[3] = 0xff }, []string{"down_proj_scales", "NaN"}},
		{"mxfp4", func(m tensors) { delete(m, layer0+"mlp.experts.gate_up_proj_bias") }, []string{"gate_up_proj_bias"}},
		{
			"mlx-split", func(m tensors) {
				m[mlx+"ngram_embedding.shards.2.weight"] = testTensor{"BF16", []int{3, 32}, make([]byte, 192)}
			},
			[]string{"shards.2", "alike"},
		},
	} {
		_, err := tryImport(t, testLibrary(t), changedFormat(t, c.name, c.change).write(t), ImportOptions{Describe: describeFormats})
		wantError(t, err, c.want...)
	}
}

func TestGainsOfAnUnsettledFamilyAreToldByTheirValues(t *testing.T) {
	const name = "language_model.model.norm.weight"
	for _, c := range []struct {
		modelType    string
		stored, want float32
	}{{"qwen4_exp", 0.25, 1.25}, {"qwen4_exp", 1.25, 1.25}, {"qwen3_next", 0.25, 0.25}} {
		files := changedFormat(t, "mlx-split", func(m map[string]testTensor) {
			quantize.BF16.Encode(m[name].data, slices.Repeat([]float32{c.stored}, 64))
		})
		files.setConfig(`"model_type": "` + c.modelType + `"`)
		pack, notes := mustImport(t, testLibrary(t), files.write(t), ImportOptions{Describe: describeFormats})
		if got := readWeights(t, pack)["model.norm.weight"].values()[0]; got != c.want || (len(notes) == 1) != (c.stored != c.want) {
			t.Errorf("%v became %v, with notes %q", c, got, notes)
		}
	}
}

func TestExtrasAreNotDownloaded(t *testing.T) {
	const extraBytes = 2000
	extras := []string{"model.visual.x", "model.audio_tower.x", "model.language_model.layers.1.x", "mtp.x", "vision_tower.x.qweight"}
	h := newFakeHub(t, changedFormat(t, "transposed", func(m map[string]testTensor) {
		for _, name := range append(extras, layer0+"lora") {
			m[name] = testTensor{"U8", []int{extraBytes}, make([]byte, extraBytes)}
		}
	}))
	_, notes := mustImport(t, h.library(), tinyRepo, ImportOptions{Describe: describeFormats})
	if want := []string{
		"Left out the audio tower, the draft head and the vision tower, which generating text does not need.",
		"Left out tensors that no layer uses: model.layers.0.lora.",
	}; !slices.Equal(notes, want) {
		t.Errorf("notes %q", notes)
	}
	if _, size := h.takeTraffic(); size > int64(len(h.files["model.safetensors"])-(len(extras)+1)*extraBytes+100) {
		t.Errorf("fetched %d of %d bytes", size, len(h.files["model.safetensors"]))
	}
}

func TestEachFormatIsFetchedOnceAndResumes(t *testing.T) {
	for _, name := range []string{"fp8", "fp8-fused", "mxfp4", "transposed", "mlx-biased", "mlx-split"} {
		t.Run(name, func(t *testing.T) {
			h, options := newFakeHub(t, readTree(t, "testdata/formats/"+name)), ImportOptions{Describe: describeFormats}
			want, _ := mustImport(t, h.library(), tinyRepo, options)
			if _, size := h.takeTraffic(); size > int64(len(h.files["model.safetensors"])+100) {
				t.Errorf("fetched %d of %d bytes", size, len(h.files["model.safetensors"]))
			}
			got, notes := mustImport(t, h.cancelHalfwayWith(describeFormats), tinyRepo, options)
			wantSameWeights(t, got, want)
			if !strings.HasPrefix(notes[len(notes)-1], "Resumed") {
				t.Errorf("notes %q", notes)
			}
		})
	}
}

// The pieces of this matrix end within rows and within blocks, so neighbours share a row of scales.
func TestLargeFP8MatrixIsReadInOneRequestAPart(t *testing.T) {
	const name, rows, cols, one = "model.embed_tokens.weight", 9001, 300, 0x38
	scales := make([]float32, 71*3)
	for i := range scales {
		scales[i] = float32(i + 1)
	}
	m := &model{tensors: map[string]testTensor{
		name:                {fp8Type, []int{rows, cols}, bytes.Repeat([]byte{one}, rows*cols)},
		name + "_scale_inv": {"F32", []int{71, 3}, make([]byte, 4*len(scales))},
	}}
	quantize.F32.Encode(m.tensors[name+"_scale_inv"].data, scales)
	files := m.files()
	files.setConfig(`"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}`)
	h := newFakeHub(t, files)
	pack, _ := mustImport(t, h.library(), tinyRepo, ImportOptions{Describe: func([]byte) (*Blueprint, error) {
		return &Blueprint{Dense: []DenseSpec{{Name: name, Rows: rows, Cols: cols}}}, nil
	}})
	for i, got := range readWeights(t, pack)[name].values() {
		if want := scales[i/cols/128*3+i%cols/128]; got != want {
			t.Fatalf("row %d, column %d is %v; want %v", i/cols, i%cols, got, want)
		}
	}
	if requests, size := h.takeTraffic(); requests != 4 || size > int64(len(files["model.safetensors"])+100) {
		t.Errorf("%d requests for %d of %d bytes", requests, size, len(files["model.safetensors"]))
	}
}
