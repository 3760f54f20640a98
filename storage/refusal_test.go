package storage

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:ac02\nsize 2669283096\n"

func TestBadCheckpointsAreRefused(t *testing.T) {
	const weights = "model.safetensors"
	withFiles := func(change func(folder)) folder {
		files := newModel(tiny, BF16).files()
		change(files)
		return files
	}
	withShards := func(change func(folder)) folder {
		files := newModel(tiny, BF16).shardedFiles()
		change(files)
		return files
	}
	withTensors := func(change func(map[string]testTensor)) folder {
		m := newModel(tiny, BF16)
		change(m.tensors)
		return m.files()
	}
	withConfig := func(members string) folder { return withFiles(func(f folder) { f.setConfig(members) }) }
	renamed := func(name string) folder {
		return withFiles(func(f folder) { f[name] = f[weights]; delete(f, weights) })
	}
	mlxWith := func(old, replacement string) folder {
		files := readTree(t, "testdata/mlx")
		files["config.json"] = bytes.Replace(files["config.json"], []byte(old), []byte(replacement), 1)
		return files
	}
	expert := expertTensor(1, 2, "up_proj")

	for name, c := range map[string]struct {
		files folder
		want  []string
	}{
		"half a shard": {
			withShards(func(f folder) { f[secondShard] = f[secondShard][:50000] }),
			[]string{secondShard, "50000 bytes", "download it again"},
		},
		"half a header": {withFiles(func(f folder) { f[weights] = f[weights][:99] }), []string{weights, "download it again"}},
		"empty weights": {withFiles(func(f folder) { f[weights] = nil }), []string{weights, "download it again"}},
		"a web page":    {withFiles(func(f folder) { f[weights] = []byte("<!doctype html>") }), []string{weights, "limit"}},
		"absent shard":  {withShards(func(f folder) { delete(f, firstShard) }), []string{firstShard, "finish the download"}},
		"partial file":  {renamed(weights + ".crdownload"), []string{"crdownload", "unfinished download"}},
		"absent unnumbered shard": {
			withShards(func(f folder) {
				f["a.safetensors"], f[weights+".index.json"] = f[firstShard], indexOf("a.safetensors", "b.safetensors")
				delete(f, firstShard)
				delete(f, secondShard)
			}), []string{"b.safetensors", "finish the download"},
		},
		"repeated shard": {
			withShards(func(f folder) { f[secondShard] = f[firstShard] }), []string{"in both", firstShard, secondShard},
		},
		"two models": {
			withFiles(func(f folder) { f["a.safetensors"], f["b.safetensors"] = nil, nil; delete(f, weights) }),
			[]string{"a.safetensors, b.safetensors", "folder of its own"},
		},
		"LFS weights":   {withFiles(func(f folder) { f[weights] = []byte(lfsPointer) }), []string{weights, "git lfs pull"}},
		"LFS tokenizer": {withFiles(func(f folder) { f["tokenizer.json"] = []byte(lfsPointer) }), []string{"tokenizer.json", "git lfs pull"}},
		"GGUF":          {folder{"model-Q4_K_M.gguf": []byte("GGUF")}, []string{"GGUF", "safetensors"}},
		"PyTorch":       {renamed("pytorch_model.bin"), []string{"PyTorch", "safetensors"}},
		"no model":      {folder{"notes.txt": nil}, []string{"no .safetensors file"}},
		"no config":     {withFiles(func(f folder) { delete(f, "config.json") }), []string{"config.json is missing"}},
		"no tokenizer":  {withFiles(func(f folder) { delete(f, "tokenizer.json") }), []string{"tokenizer.json is missing"}},
		"empty config":  {withFiles(func(f folder) { f["config.json"] = nil }), []string{"config.json", "JSON"}},
		"broken JSON":   {withFiles(func(f folder) { f["tokenizer_config.json"] = []byte("{") }), []string{"tokenizer_config.json", "JSON"}},
		"huge template": {
			withFiles(func(f folder) { f["chat_template.jinja"] = make([]byte, 1<<20+1) }), []string{"chat_template.jinja", "1.0 MiB"},
		},
		"model_type":   {withConfig(`"model_type": "mamba"`), []string{"mamba", "there is tiny"}},
		"model_file":   {withConfig(`"model_file": "model.py"`), []string{"model_file", "never runs code"}},
		"unknown mode": {withConfig(`"quantization": {"bits": 4, "group_size": 32, "mode": "nf4"}`), []string{"nf4", "MLX"}},
		"bitsandbytes": {withConfig(`"quantization_config": {"quant_method": "bitsandbytes"}`), []string{"bitsandbytes"}},
		"ModelOpt":     {withConfig(`"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}`), []string{"modelopt NVFP4"}},
		"compressed-tensors": {
			withConfig(`"quantization_config": {"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"}`),
			[]string{"compressed-tensors nvfp4"},
		},
		"ModelOpt without a block": {
			withTensors(func(m map[string]testTensor) { m[expert+"_scale_2"] = m[expert] }), []string{"weight_scale_2", "ModelOpt NVFP4"},
		},
		"global scale": {
			withTensors(func(m map[string]testTensor) { m["model.layers.0.proj.global_scale"] = m[expert] }), []string{"global scale"},
		},
		"one weight twice": {
			withTensors(func(m map[string]testTensor) { m["language_model."+expert] = m[expert] }), []string{expert, "same weight"},
		},
		"FP8 without a block": {
			withTensors(func(m map[string]testTensor) { m[expert] = testTensor{"F8_E4M3", []int{64, 128}, make([]byte, 64*128)} }),
			[]string{expert, "no FP8 blocks"},
		},
		"AWQ":          {withConfig(`"quantization_config": {"bits": 4, "group_size": 128, "quant_method": "awq"}`), []string{"awq"}},
		"GPTQ":         {withConfig(`"quantization_config": {"bits": 4, "group_size": -1, "quant_method": "gptq"}`), []string{"gptq"}},
		"nested fp8":   {withConfig(`"text_config": {"quantization_config": {"quant_method": "fp8"}}`), []string{"fp8"}},
		"7 bits":       {mlxWith(`"bits": 3`, `"bits": 7`), []string{"up_proj", "7 bits"}},
		"module mode":  {mlxWith(`"bits": 3`, `"mode": "nvfp4", "bits": 4`), []string{"up_proj", "nvfp4"}},
		"wrong bits":   {mlxWith(`"bits": 3`, `"bits": 8`), []string{"up_proj.weight", "[2 32 12]", "[2 32 32]"}},
		"wrong group":  {mlxWith(`"group_size": 128`, `"group_size": 32`), []string{"embed_tokens.scales", "[5 1]", "[5 4]"}},
		"no block":     {mlxWith(`"quantization"`, `"other"`), []string{"embed_tokens", "does not say how"}},
		"wrong shape":  {withConfig(`"vocabulary": 12`), []string{"embed_tokens", "[11 128]", "[12 128]"}},
		"wrong width":  {withConfig(`"width": 32`), []string{"gate_proj", "[64 128]", "[32 128]"}},
		"vast config":  {withConfig(`"experts": 4000000000000`), []string{"[3 128]", "[4000000000000 128]"}},
		"more layers":  {withConfig(`"layers": 9`), []string{"model.layers.2.proj.weight", "more"}},
		"lost tensor":  {withTensors(func(m map[string]testTensor) { delete(m, expert) }), []string{expert}},
		"unknown type": {withTensors(func(m map[string]testTensor) { m[expert] = testTensor{"F8_E5M2", nil, nil} }), []string{expert, "F8_E5M2"}},
		"unlike experts": {
			withTensors(func(m map[string]testTensor) { m[expert] = newModel(tiny, F32).tensors[expert] }), []string{expert, "f32", "bf16"},
		},
		"NaN": {withTensors(func(m map[string]testTensor) { copy(m[expert].data[70:], "\xc0\x7f") }), []string{expert, "NaN"}},
		"infinite norm": {
			withTensors(func(m map[string]testTensor) { copy(m["model.norm.weight"].data, "\x80\xff") }), []string{"model.norm.weight", "infinity"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			library := testLibrary(t)
			_, err := tryImport(t, library, c.files.writeTo(t, filepath.Join(t.TempDir(), "m")), ImportOptions{})
			wantError(t, cmp.Or(errors.Unwrap(err), err), c.want...) // unwrapped, so that the folder's path cannot match
			if tree := readTree(t, library.dir); len(tree) > 0 {
				t.Errorf("%d files were left", len(tree))
			}
		})
	}
}

func TestADanglingLinkIsNamed(t *testing.T) {
	files := newModel(tiny, BF16).files()
	delete(files, "model.safetensors")
	dir := files.write(t)
	check(t, os.Symlink("../blobs/gone", filepath.Join(dir, "model.safetensors")))
	_, err := tryImport(t, testLibrary(t), dir, ImportOptions{})
	wantError(t, err, "model.safetensors is a link to ../blobs/gone", "download")
}

func TestBadArgumentsAreRefused(t *testing.T) {
	library, _ := plainPack(t)
	gguf := folder{"model.gguf": nil, "model.safetensors": nil}.write(t) + "/model.gguf"
	for _, c := range []struct {
		source  string
		options ImportOptions
		want    string
	}{
		{"", ImportOptions{}, "empty"},
		{"./absent/folder", ImportOptions{}, "no such file or folder"},
		{"granite", ImportOptions{}, "owner/repo"},
		{gguf, ImportOptions{}, "GGUF"},
		{"testdata/mlx", ImportOptions{Quantize: "5"}, "4, 8 or none"},
		{"testdata/mlx", ImportOptions{Quantize: "8"}, "already quantized to 4 bits"},
		{"testdata/mlx", ImportOptions{Quantize: "none"}, "already quantized to 4 bits"},
		{"testdata/mlx", ImportOptions{Name: "../outside"}, "cannot name a model"},
		{"testdata/mlx", ImportOptions{Name: ".hidden"}, "cannot name a model"},
		{"testdata/mlx", ImportOptions{Name: strings.Repeat("n", 300)}, "cannot name a model"},
	} {
		_, err := tryImport(t, library, c.source, c.options)
		wantError(t, err, c.want)
	}
}

func TestTakenNameIsRefusedBeforeAnyDownload(t *testing.T) {
	library, _ := plainPack(t)
	_, err := tryImport(t, library, "owner/Tiny", ImportOptions{})
	wantError(t, err, "--name", "sluice remove tiny")
	if !errors.Is(err, ErrExists) {
		t.Errorf("%v is not ErrExists", err)
	}
}

func TestTooLittleDiskIsRefusedFirst(t *testing.T) {
	library := testLibrary(t)
	library.freeBytes = func(string) (uint64, error) { return 10 << 20, nil }
	library.beforeWrite = func(step string) error {
		if step != "create staging" {
			t.Errorf("reached the step %q", step)
		}
		return nil
	}
	_, err := tryImport(t, library, "testdata/mlx", ImportOptions{})
	wantError(t, err, "needs 64 MiB", "has 10 MiB", "free 54 MiB")
}
