package arch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Whatever a config says, the outcome is an error that names the file, or a decoder of bounded, positive shapes.
func FuzzBuild(f *testing.F) {
	for _, name := range Supported() {
		config, err := os.ReadFile(filepath.Join("..", "..", "testdata", "models", name, "config.json"))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(config)
	}
	f.Add([]byte(`{"model_type": "llama", "num_attention_heads": 0}`))
	f.Add([]byte(`[]`))
	f.Fuzz(func(t *testing.T, config []byte) {
		_, decoder, err := Build(config)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "config.json") {
				t.Fatal(err)
			}
			return
		}
		for _, spec := range decoder.Blueprint().Dense {
			if spec.Rows < 1 || spec.Cols < 1 || max(spec.Rows, spec.Cols) > 1<<24 {
				t.Fatalf("%s is [%d, %d]", spec.Name, spec.Rows, spec.Cols)
			}
		}
	})
}

func TestAnInfiniteEpsilonIsRefused(t *testing.T) {
	_, _, err := Build([]byte(`{"model_type": "llama", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8,
		"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 8, "rms_norm_eps": 3.4e38}`))
	if err == nil || !strings.Contains(err.Error(), "rms_norm_eps") {
		t.Error(err)
	}
}
