package storage

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/storage/internal/hub"
	"sluice/storage/internal/quantize"
)

// tinyConfig is the config of the architecture that these tests import.
type tinyConfig struct {
	ModelType  string `json:"model_type"`
	Hidden     int    `json:"hidden"`
	Width      int    `json:"width"`
	Experts    int    `json:"experts"`
	Layers     int    `json:"layers"`
	Vocabulary int    `json:"vocabulary"`
}

var tiny = tinyConfig{ModelType: "tiny", Hidden: 128, Width: 64, Experts: 3, Layers: 2, Vocabulary: 11}

func describeTiny(config []byte) (*Blueprint, error) {
	var c tinyConfig
	if err := json.Unmarshal(config, &c); err != nil {
		return nil, err
	}
	if c.ModelType != "tiny" {
		return nil, fmt.Errorf("model_type %q is not supported; there is tiny", c.ModelType)
	}
	return c.blueprint(), nil
}

func (c tinyConfig) blueprint() *Blueprint {
	b := &Blueprint{ModelType: c.ModelType, Dense: []DenseSpec{
		{Name: "model.embed_tokens.weight", Rows: c.Vocabulary, Cols: c.Hidden},
		{Name: "model.norm.weight", Rows: 1, Cols: c.Hidden, Role: RoleVector, Aliases: []string{"model.ln_f.weight"}},
	}}
	for layer := range c.Layers {
		prefix := fmt.Sprintf("model.layers.%d.", layer)
		b.Dense = append(b.Dense, DenseSpec{Name: prefix + "proj.weight", Rows: 3, Cols: c.Hidden})
		if c.Experts > 0 {
			b.Dense = append(b.Dense, DenseSpec{Name: prefix + "mlp.gate.weight", Rows: c.Experts, Cols: c.Hidden, Role: RoleRouter})
			b.Experts = append(b.Experts, ExpertSpec{Layer: layer, Module: prefix + "mlp", Count: c.Experts, Hidden: c.Hidden, Width: c.Width})
		}
	}
	return b
}

type testTensor struct {
	dtype string
	shape []int
	data  []byte
}

// model is a checkpoint in memory, with one tensor for each projection of each expert.
type model struct {
	config  tinyConfig
	tensors map[string]testTensor
}

var projectionNames = []string{"gate_proj", "up_proj", "down_proj"}

func expertTensor(layer, expert int, projection string) string {
	return fmt.Sprintf("model.layers.%d.mlp.experts.%d.%s.weight", layer, expert, projection)
}

func newModel(c tinyConfig, dtype DType) *model {
	m := &model{config: c, tensors: map[string]testTensor{}}
	random := rand.New(rand.NewPCG(1, 2))
	add := func(name string, shape ...int) {
		size := dtype.Size()
		for _, extent := range shape {
			size *= extent
		}
		data := make([]byte, size)
		for at := 0; at < size; at += dtype.Size() {
			quantize.Float(dtype).Store(data[at:], random.NormFloat64())
		}
		m.tensors[name] = testTensor{strings.ToUpper(string(dtype)), shape, data}
	}
	for _, spec := range c.blueprint().Dense {
		if spec.Role == RoleVector {
			add(spec.Name, spec.Cols)
		} else {
			add(spec.Name, spec.Rows, spec.Cols)
		}
	}
	for layer := range c.Layers {
		for expert := range c.Experts {
			add(expertTensor(layer, expert, "gate_proj"), c.Width, c.Hidden)
			add(expertTensor(layer, expert, "up_proj"), c.Width, c.Hidden)
			add(expertTensor(layer, expert, "down_proj"), c.Hidden, c.Width)
		}
	}
	return m
}

// stack replaces each layer's tensors of these projections by one, in which they alternate expert by expert.
func (m *model) stack(name string, projections ...string) {
	for layer := range m.config.Layers {
		var stacked testTensor
		for expert := range m.config.Experts {
			for _, projection := range projections {
				part := m.tensors[expertTensor(layer, expert, projection)]
				delete(m.tensors, expertTensor(layer, expert, projection))
				shape := []int{m.config.Experts, len(projections) * part.shape[0], part.shape[1]}
				stacked = testTensor{part.dtype, shape, append(stacked.data, part.data...)}
			}
		}
		m.tensors[fmt.Sprintf("model.layers.%d.mlp.%s", layer, name)] = stacked
	}
}

func (m *model) names() []string { return slices.Sorted(maps.Keys(m.tensors)) }

// shard returns a safetensors file of some of the tensors.
func (m *model) shard(names []string) []byte {
	header := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	var data []byte
	for _, name := range names {
		tensor := m.tensors[name]
		header[name] = map[string]any{
			"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": []int{len(data), len(data) + len(tensor.data)},
		}
		data = append(data, tensor.data...)
	}
	text := toJSON(header)
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
}

// folder is a model's files by name.
type folder map[string][]byte

const firstShard, secondShard = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"

func (m *model) files() folder {
	return folder{
		"config.json":         toJSON(m.config),
		"tokenizer.json":      []byte(`{"model": {}}`),
		"chat_template.jinja": []byte("{{ messages }}\né\n"),
		"README.md":           []byte("Not part of the model."),
		"model.safetensors":   m.shard(m.names()),
	}
}

func (m *model) shardedFiles() folder {
	files, names := m.files(), m.names()
	delete(files, "model.safetensors")
	files[firstShard], files[secondShard] = m.shard(names[:len(names)/2]), m.shard(names[len(names)/2:])
	files["model.safetensors.index.json"] = indexOf(firstShard, secondShard)
	return files
}

func indexOf(shards ...string) []byte {
	weights := map[string]string{}
	for _, shard := range shards {
		weights["a tensor of "+shard] = shard
	}
	return toJSON(map[string]any{"weight_map": weights})
}

// setConfig adds or replaces members of config.json, given as JSON text.
func (f folder) setConfig(members string) {
	config := strings.TrimSuffix(strings.TrimSpace(string(f["config.json"])), "}")
	f["config.json"] = []byte(config + ", " + members + "}")
}

func (f folder) writeTo(t testing.TB, dir string) string {
	t.Helper()
	for name, data := range f {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	return dir
}

// write saves the files in a new folder named Tiny.
func (f folder) write(t testing.TB) string { return f.writeTo(t, filepath.Join(t.TempDir(), "Tiny")) }

// readTree returns every file and folder under dir, hidden ones too.
func readTree(t testing.TB, dir string) folder {
	t.Helper()
	tree := folder{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			tree[path], err = os.ReadFile(filepath.Join(dir, path))
		} else if path != "." {
			tree[path+"/"] = nil
		}
		return err
	}))
	return tree
}

// testLibrary returns an empty library that cannot reach any hub.
func testLibrary(t testing.TB) *Library {
	library, cache := NewLibrary(t.TempDir()), t.TempDir()
	library.hubSettings = func() hub.Settings {
		return hub.Settings{Endpoint: "https://huggingface.co", Offline: true, CacheDir: cache}
	}
	return library
}

func tryImport(t testing.TB, library *Library, source string, options ImportOptions) (*ImportResult, error) {
	if options.Describe == nil {
		options.Describe = describeTiny
	}
	return library.Import(t.Context(), source, options)
}

func mustImport(t testing.TB, library *Library, source string, options ImportOptions) (*Pack, []string) {
	t.Helper()
	result, err := tryImport(t, library, source, options)
	check(t, err)
	pack, err := library.Open(result.Name)
	check(t, err)
	t.Cleanup(func() { pack.Close() })
	check(t, pack.Check(t.Context(), nil))
	if result.Bytes != pack.Bytes() {
		t.Errorf("import reported %d bytes, and the pack has %d", result.Bytes, pack.Bytes())
	}
	return pack, result.Notes
}

// plainPack imports the tiny model into a library of its own.
func plainPack(t testing.TB) (*Library, *Pack) {
	library := testLibrary(t)
	pack, _ := mustImport(t, library, newModel(tiny, BF16).files().write(t), ImportOptions{})
	return library, pack
}

func wantSameWeights(t testing.TB, got, want *Pack) {
	t.Helper()
	a, b := readTree(t, got.Dir), readTree(t, want.Dir)
	for _, file := range want.weightFiles() {
		if !slices.Equal(a[file.name], b[file.name]) {
			t.Errorf("%s differs", file.name)
		}
	}
}

func makeParts(sizes []int64) [][]byte {
	var parts [][]byte
	for _, size := range sizes {
		parts = append(parts, make([]byte, size))
	}
	return parts
}

// storedWeight is a matrix read back from a pack.
type storedWeight struct {
	Matrix
	parts [][]byte
}

// readWeights reads a whole pack, naming its experts' matrices as a per-expert checkpoint does.
func readWeights(t testing.TB, pack *Pack) map[string]storedWeight {
	t.Helper()
	weights := map[string]storedWeight{}
	for _, record := range pack.Dense {
		parts := makeParts(record.PartSizes())
		check(t, pack.ReadDense(record.Name, parts))
		weights[record.Name] = storedWeight{record.Matrix, parts}
	}
	for _, layer := range pack.Experts {
		for expert := range layer.Checksums {
			parts := makeParts(layer.PartSizes())
			check(t, pack.ReadExpert(layer.Layer, expert, parts))
			for i, matrix := range layer.Matrices() {
				n, name := len(matrix.PartSizes()), expertTensor(layer.Layer, expert, projectionNames[i%3])
				if i >= 3 {
					name = strings.TrimSuffix(name, "weight") + "bias"
				}
				weights[name] = storedWeight{matrix, parts[:n]}
				parts = parts[n:]
			}
		}
	}
	return weights
}

func decode(dtype DType, data []byte) []float32 {
	values := make([]float32, len(data)/dtype.Size())
	quantize.Float(dtype).Decode(values, data)
	return values
}

// values dequantizes. TestQuantizedLayoutIsMLXs and TestEachFormatHasItsOutsideValues hold that to MLX's own results.
func (w storedWeight) values() []float32 {
	if !w.Quantized() {
		return decode(w.DType, w.parts[0])
	}
	values := make([]float32, w.elements())
	w.packed().Decode(values, w.parts, 0)
	return values
}

func toJSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", phrases)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error lacks %q: %v", phrase, err)
		}
	}
}
