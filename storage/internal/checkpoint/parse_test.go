package checkpoint

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"
)

const mixedConfig = `{"quantization": {"bits": 4, "group_size": 32, "mode": "mxfp4",
	"wide": {"bits": 8}, "fine": {"bits": 3, "group_size": 32}, "float": {"mode": "nvfp4"}, "usual": true, "plain": false}}`

func TestOverridesInheritNothing(t *testing.T) {
	want := map[string]Layout{"wide": {8, 64, ""}, "fine": {3, 32, ""}, "float": {4, 16, "nvfp4"}, "plain": {}}
	repeated := strings.Replace(mixedConfig, "quantization", "quantization_config", 1)
	for _, config := range []string{
		mixedConfig, repeated, `{"text_config": ` + repeated + `}`, `{"quantization_config": {"quant_method": "awq"}, ` + mixedConfig[1:],
	} {
		got, err := ParseConfig([]byte(config))
		if err != nil || got.Default != (Layout{4, 32, "mxfp4"}) || !maps.Equal(got.Modules, want) {
			t.Errorf("%s gave %v, %v", config, got, err)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add([]byte(mixedConfig), "wide")
	f.Add([]byte("\xef\xbb\xbf"+`{"a": [NaN, -Infinity, {"__float__": "Infinity"}], "b": "\\\" NaN"}`), "")
	f.Add([]byte("\xff\xfe{\x00}\x00"), "")
	f.Add([]byte(`{"text_config": {"quantization_config": {"quant_method": "fp8", "x": null}}}`), "x")
	f.Fuzz(func(t *testing.T, data []byte, module string) {
		config, err := Config.normalize(data)
		if err != nil {
			return
		}
		if !json.Valid(config) {
			t.Fatalf("%q was normalised to %q", data, config)
		}
		quantization, _ := ParseConfig(config)
		if layout := quantization.Modules[module]; layout != (Layout{}) && (layout.Bits < 2 || layout.Bits > 8 || layout.Group%16 != 0) {
			t.Errorf("accepted %v", layout)
		}
	})
}

func FuzzIndex(f *testing.F) {
	f.Add("a.safetensors", []byte(`{"weight_map": {"x": "a.safetensors", "y": "../b.safetensors"}}`))
	f.Add("m-01-of-02.safetensors/m-02-of-02.safetensors/model.safetensors", []byte(`{}`))
	f.Add("m-1-of-999999.safetensors/m-0-of-0.safetensors/a.gguf", []byte(`{"weight_map": null}`))
	f.Fuzz(func(t *testing.T, names string, index []byte) {
		files := map[string]int64{}
		for name := range strings.SplitSeq(names, "/") {
			files[name] = 1
		}
		shards, err := chooseShards(files, index)
		if (err == nil) != (len(shards) > 0) {
			t.Fatalf("shards %q with error %v", shards, err)
		}
		for _, shard := range shards {
			if files[shard]--; files[shard] != 0 {
				t.Errorf("%q is absent or chosen twice", shard)
			}
		}
	})
}
