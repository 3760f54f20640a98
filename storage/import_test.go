package storage

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func relativeError(got, want []float32) float64 {
	var wrong, all float64
	for i := range want {
		wrong += math.Pow(float64(got[i]-want[i]), 2)
		all += math.Pow(float64(want[i]), 2)
	}
	return math.Sqrt(wrong / all)
}

func TestRecipes(t *testing.T) {
	dense, narrow, odd, large := tiny, tiny, tiny, tiny
	dense.Experts, narrow.Hidden, narrow.Width, odd.Hidden, odd.Width = 0, 96, 32, 40, 24
	large.Vocabulary = 2*pieceWeights/large.Hidden + 7 // several pieces, the last one short
	for _, c := range []struct {
		name, option            string
		config                  tinyConfig
		dtype                   DType
		experts, others, groups int
	}{
		{"default", "", tiny, BF16, 4, 8, 64},
		{"4", "4", tiny, F16, 4, 8, 64},
		{"8", "8", tiny, F32, 8, 8, 64},
		{"none", "none", tiny, F16, 0, 0, 0},
		{"no experts", "", dense, BF16, 0, 8, 64},
		{"no experts at 4", "4", dense, BF16, 0, 4, 64},
		{"groups of 32", "", narrow, BF16, 4, 8, 32},
		{"no group fits", "", odd, BF16, 0, 0, 0},
		{"large", "", large, F32, 4, 8, 64},
		{"large copy", "none", large, BF16, 0, 0, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			source := newModel(c.config, c.dtype)
			pack, notes := mustImport(t, testLibrary(t), source.files().write(t), ImportOptions{Quantize: c.option})
			weights := readWeights(t, pack)
			if len(notes) > 0 || len(weights) != len(source.tensors) {
				t.Fatalf("%d weights of %d, with notes %q", len(weights), len(source.tensors), notes)
			}
			for name, weight := range weights {
				want := Format{DType: c.dtype, Bits: c.others, Group: c.groups}
				if strings.Contains(name, ".experts.") {
					want.Bits = c.experts
				} else if strings.Contains(name, "norm") || strings.Contains(name, "mlp.gate") {
					want = Format{DType: c.dtype}
				}
				got := relativeError(weight.values(), decode(c.dtype, source.tensors[name].data))
				if limit := map[int]float64{4: 0.095, 8: 0.008}[want.Bits]; weight.Format != want || got > limit {
					t.Errorf("%s is %v with error %.4f; want %v within %v", name, weight.Format, got, want, limit)
				}
			}
		})
	}
}

func TestEveryArrangementGivesTheSamePack(t *testing.T) {
	_, want := plainPack(t)
	for name, arrange := range map[string]func(*model) folder{
		"Granite": func(m *model) folder {
			m.stack("input_linear.weight", "gate_proj", "up_proj")
			m.stack("output_linear.weight", "down_proj")
			return m.files()
		},
		"transformers 5": func(m *model) folder {
			m.stack("experts.gate_up_proj", "gate_proj", "up_proj")
			m.stack("experts.down_proj", "down_proj")
			return m.files()
		},
		"MLX": func(m *model) folder {
			for _, projection := range projectionNames {
				m.stack("switch_mlp."+projection+".weight", projection)
			}
			return m.files()
		},
		"alias": func(m *model) folder {
			m.tensors["model.ln_f.weight"] = m.tensors["model.norm.weight"]
			delete(m.tensors, "model.norm.weight")
			return m.files()
		},
		"shards that count from 0, with no index": func(m *model) folder {
			files := m.shardedFiles()
			files["model-00000-of-00001.safetensors"], files["model-00001-of-00001.safetensors"] = files[firstShard], files[secondShard]
			for _, name := range []string{firstShard, secondShard, "model.safetensors.index.json"} {
				delete(files, name)
			}
			return files
		},
		"rotary frequencies": func(m *model) folder {
			m.tensors["model.layers.0.rotary_emb.inv_freq"] = m.tensors["model.norm.weight"]
			return m.files()
		},
		"shards": (*model).shardedFiles,
		"shards and a stray file": func(m *model) folder {
			files := m.shardedFiles()
			files["model.safetensors"] = []byte("stray")
			return files
		},
		"stale index beside one file": func(m *model) folder {
			files := m.files()
			files["model.safetensors.index.json"] = indexOf(firstShard, secondShard)
			return files
		},
		"stale index beside one file of another name": func(m *model) folder {
			files := m.files()
			files["weights.safetensors"], files["model.safetensors.index.json"] = files["model.safetensors"], indexOf(firstShard, secondShard)
			delete(files, "model.safetensors")
			return files
		},
		"stale index beside other shards": func(m *model) folder {
			files := m.shardedFiles()
			files["model.safetensors.index.json"] = indexOf("model-00001-of-00013.safetensors")
			return files
		},
		"files of no concern": func(m *model) folder {
			files := m.files()
			for _, name := range []string{
				"._model.safetensors", "consolidated.safetensors", "pytorch_model.bin", "model.gguf", "original/model.safetensors",
			} {
				files[name] = []byte("junk")
			}
			return files
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, notes := mustImport(t, testLibrary(t), arrange(newModel(tiny, BF16)).write(t), ImportOptions{})
			wantSameWeights(t, got, want)
			if len(notes) > 0 {
				t.Errorf("notes %q", notes)
			}
		})
	}
}

func TestUnusedTensorsAreNoted(t *testing.T) {
	source := newModel(tiny, BF16)
	source.tensors["vision.patch"] = testTensor{"I64", []int{1}, make([]byte, 8)}
	source.tensors["lm_head.weight"] = source.tensors["model.embed_tokens.weight"]
	_, notes := mustImport(t, testLibrary(t), source.files().write(t), ImportOptions{})
	if len(notes) != 2 || !strings.Contains(notes[0], "lm_head") || !strings.Contains(notes[1], "vision.patch") {
		t.Errorf("notes %q", notes)
	}
}

// fixtureTensors reads a safetensors file of testdata.
func fixtureTensors(t *testing.T, dir, name string) map[string][]byte {
	data := map[string][]byte{}
	for name, tensor := range loadTensors(t, filepath.Join(dir, name)) {
		data[name] = tensor.data
	}
	return data
}

// inMLXOrder returns the pack's weights under MLX's module names, with the experts in their stack's order.
func inMLXOrder(t *testing.T, pack *Pack) map[string][]storedWeight {
	weights, modules := readWeights(t, pack), map[string][]storedWeight{}
	rename := strings.NewReplacer("experts.0", "switch_mlp", "experts.1", "switch_mlp", ".weight", "")
	for _, name := range slices.Sorted(maps.Keys(weights)) {
		modules[rename.Replace(name)] = append(modules[rename.Replace(name)], weights[name])
	}
	return modules
}

func wantMLXValues(t *testing.T, pack *Pack) {
	modules := inMLXOrder(t, pack)
	for name, data := range fixtureTensors(t, "testdata", "dequantized.safetensors") {
		var got []float32
		for _, weight := range modules[strings.TrimSuffix(name, ".weight")] {
			got = append(got, weight.values()...)
		}
		if want := decode(F32, data); len(got) != len(want) || relativeError(got, want) > 1e-6 {
			t.Errorf("%s differs from mx.dequantize", name)
		}
	}
}

func TestQuantizedLayoutIsMLXs(t *testing.T) {
	pack, _ := mustImport(t, testLibrary(t), "testdata/mlx", ImportOptions{})
	wantMLXValues(t, pack)
}

func TestQuantizedSourceIsCopiedBitForBit(t *testing.T) {
	pack, _ := mustImport(t, testLibrary(t), "testdata/mlx", ImportOptions{Quantize: "4"})
	got := map[string][]byte{}
	for module, weights := range inMLXOrder(t, pack) {
		for _, weight := range weights {
			for i, part := range weight.parts {
				name := module + []string{".weight", ".scales", ".biases"}[i]
				got[name] = append(got[name], part...)
			}
		}
	}
	if !maps.EqualFunc(got, fixtureTensors(t, "testdata/mlx", "model.safetensors"), bytes.Equal) {
		t.Error("the pack's tensors are not the checkpoint's")
	}
}

func TestVersion1PackOpens(t *testing.T) {
	pack, err := NewLibrary("testdata/library").Open("version-1")
	check(t, err)
	defer pack.Close()
	check(t, pack.Check(t.Context(), nil))
	wantMLXValues(t, pack)
}

// writeCache lays files out as huggingface_hub does, and returns the snapshot's folder.
func writeCache(t *testing.T, cacheDir, commit string, files folder) string {
	repo := filepath.Join(cacheDir, "models--Owner--Tiny-MoE")
	snapshot := filepath.Join(repo, "snapshots", commit)
	check(t, os.MkdirAll(snapshot, 0o755))
	for name, data := range files {
		folder{"blobs/" + commit + name + ".blob": data, "refs/main": []byte(commit)}.writeTo(t, repo)
		check(t, os.Symlink("../../blobs/"+commit+name+".blob", filepath.Join(snapshot, name)))
	}
	return snapshot
}

func TestWaysToNameAFolder(t *testing.T) {
	home, files := t.TempDir(), newModel(tiny, BF16).files()
	t.Setenv("HOME", home)
	writeCache(t, home, strings.Repeat("0", 40), folder{"config.json": []byte("an older revision")})
	snapshot := writeCache(t, home, firstCommit, files)
	accented := files.writeTo(t, filepath.Join(home, "Mes mode\u0300les", "Café Cre\u0300me (2)"))
	before := readTree(t, home)
	t.Chdir(accented)
	for source, want := range map[string]string{
		snapshot:                        "tiny-moe",
		snapshot + "/":                  "tiny-moe",
		snapshot + "/model.safetensors": "tiny-moe",
		filepath.Dir(snapshot):          "tiny-moe",
		"~/models--Owner--Tiny-MoE":     "tiny-moe",
		accented:                        "café-crème-2",
		"config.json":                   "café-crème-2",
		".":                             "café-crème-2",
	} {
		pack, _ := mustImport(t, testLibrary(t), source, ImportOptions{})
		if pack.Name != want || (want == "tiny-moe") != (pack.Source == "Owner/Tiny-MoE") {
			t.Errorf("%s gave %q from %q; want %q", source, pack.Name, pack.Source, want)
		}
	}
	if !maps.EqualFunc(before, readTree(t, home), bytes.Equal) {
		t.Error("import changed its source")
	}
}

func TestDocumentsAreNormalised(t *testing.T) {
	clean := newModel(tiny, BF16).files()
	clean.setConfig("\n" + `"limits": [Infinity, -Infinity, {"__float__": "Infinity"}, NaN], "note": "\"NaN Infinity"`)
	want, _ := mustImport(t, testLibrary(t), clean.write(t), ImportOptions{})

	var config struct {
		Limits []float32
		Note   string
	}
	text, err := want.ReadFile("config.json")
	check(t, err)
	check(t, json.Unmarshal(text, &config))
	if !slices.Equal(config.Limits, []float32{3.4e38, -3.4e38, 3.4e38, 0}) || config.Note != `"NaN Infinity` {
		t.Errorf("config.json became %s", text)
	}
	if _, err := want.ReadFile("generation_config.json"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a file that the model lacks gave %v", err)
	}

	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	for _, encode := range []func([]byte) ([]byte, error){unicode.UTF8BOM.NewEncoder().Bytes, utf16.Bytes} {
		saved := maps.Clone(clean)
		for _, file := range want.Files {
			saved[file.Name], err = encode(bytes.ReplaceAll(clean[file.Name], []byte("\n"), []byte("\r\n")))
			check(t, err)
		}
		if got, _ := mustImport(t, testLibrary(t), saved.write(t), ImportOptions{}); !slices.Equal(got.Files, want.Files) {
			t.Errorf("files %v; want %v", got.Files, want.Files)
		}
	}
}

func TestTrialRunsBeforePublishing(t *testing.T) {
	library, source := testLibrary(t), newModel(tiny, BF16).files().write(t)
	failure := errors.New("gibberish")
	_, err := tryImport(t, library, source, ImportOptions{Trial: func(ctx context.Context, staged *Pack) error {
		if entries, _ := library.List(); len(entries) > 0 {
			t.Errorf("the library already lists %v", entries)
		}
		again, err := NewLibrary(filepath.Dir(staged.Dir)).Open(staged.Name)
		check(t, err)
		defer again.Close()
		check(t, again.Check(ctx, nil))
		return failure
	}})
	if tree := readTree(t, library.dir); !errors.Is(err, failure) || len(tree) > 0 {
		t.Errorf("error %v, leaving %d files", err, len(tree))
	}
}

func TestProgressCountsTheSource(t *testing.T) {
	source := newModel(tiny, BF16)
	var total int64
	for _, tensor := range source.tensors {
		total += int64(len(tensor.data))
	}
	var reports []Progress
	mustImport(t, testLibrary(t), source.files().write(t), ImportOptions{Progress: func(p Progress) {
		if n := len(reports); n > 0 && p.Done < reports[n-1].Done {
			t.Errorf("%v came after %v", p, reports[n-1])
		}
		reports = append(reports, p)
	}})
	if last := reports[len(reports)-1]; last != (Progress{"converting", total, total}) {
		t.Errorf("the last report is %v; the source has %d bytes", last, total)
	}
}
