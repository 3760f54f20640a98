//go:build realmodels

package engine

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/engine/generate"
	"sluice/storage"
)

// checkpoint returns a folder that `make test` has downloaded or converted.
func checkpoint(name string) string { return filepath.Join("..", "build", "work", "checkpoints", name) }

func ask(t *testing.T, s *Session, question string) *generate.Result {
	return answer(t, s, generate.Request{
		Messages: []generate.Message{{Role: "user", Content: question}}, MaxTokens: 40,
		Sampling: generate.Sampling{Temperature: new(0.0)},
	})
}

func knowsParis(t *testing.T, s *Session) {
	result := ask(t, s, "What is the capital of France? Answer in one sentence.")
	if t.Log(result.Text); !strings.Contains(result.Text, "Paris") || result.FinishReason != generate.FinishStop {
		t.Errorf("the reply ended by %s", result.FinishReason)
	}
}

func TestRealModelsMatchTransformers(t *testing.T) {
	for _, name := range []string{"granite", "smollm2"} {
		t.Run(name, func(t *testing.T) {
			withSession(t, importPack(t, checkpoint(name), "none"), Options{Backend: backends["cpu"], Budget: 1 << 30}, func(s *Session) {
				var worst float64
				for _, c := range readReference(t, name) {
					tokens, err := s.model.Tokenize(&generate.Request{Prompt: c.Prompt})
					if must(t, err); !slices.Equal(tokens, c.Tokens) {
						t.Errorf("%q became %v, want %v", c.Prompt, tokens, c.Tokens)
					}
					worst = max(worst, c.worstError(logitsOf(t, s, c.Tokens)))
				}
				if t.Logf("off by at most %.5f", worst); !(worst <= tolerance) {
					t.Fail()
				}
			})
		})
	}
}

func TestSmolLM2AnswersSensibly(t *testing.T) {
	withSession(t, importPack(t, checkpoint("smollm2"), ""), Options{Backend: backends["cpu"]}, func(s *Session) { knowsParis(t, s) })
}

func TestGraniteStreamsTheResidentTokens(t *testing.T) {
	pack := importPack(t, checkpoint("granite"), "")
	var replies [][]int32
	for _, budget := range []int64{plenty, 300 << 20} {
		withSession(t, pack, Options{Backend: backends["cpu"], Budget: budget}, func(s *Session) {
			knowsParis(t, s)
			result := ask(t, s, "Write a Python function that reverses a string.")
			if replies = append(replies, result.TokenIDs); (result.SSDBytes == 0) != (budget == plenty) {
				t.Errorf("with a budget of %d it read %d bytes", budget, result.SSDBytes)
			}
		})
	}
	if !slices.Equal(replies[0], replies[1]) {
		t.Errorf("resident %v, streamed %v", replies[0], replies[1])
	}
}

func readSafetensors(t *testing.T, file string) map[string][]byte {
	data, err := os.ReadFile(file)
	must(t, err)
	start := 8 + binary.LittleEndian.Uint64(data)
	var header map[string]struct {
		Offsets [2]uint64 `json:"data_offsets"`
	}
	must(t, json.Unmarshal(data[8:start], &header))
	delete(header, "__metadata__")
	tensors := map[string][]byte{}
	for name, entry := range header {
		tensors[name] = data[start+entry.Offsets[0] : start+entry.Offsets[1]]
	}
	return tensors
}

func TestAnMLXFolderImportsBitForBit(t *testing.T) {
	pack := importPack(t, checkpoint("granite-mlx"), "")
	unmatched := readSafetensors(t, filepath.Join(checkpoint("granite-mlx"), "model.safetensors"))
	read := func(sizes []int64, fill func([][]byte) error) (parts [][]byte) {
		for _, size := range sizes {
			parts = append(parts, make([]byte, size))
		}
		must(t, fill(parts))
		return parts
	}
	// match takes a matrix's parts off the front of the source's tensors, and returns the parts that follow.
	match := func(module string, m storage.Matrix, parts [][]byte) [][]byte {
		for i := range m.PartSizes() {
			name := module + []string{".weight", ".scales", ".biases"}[i]
			rest, found := bytes.CutPrefix(unmatched[name], parts[i])
			if unmatched[name] = rest; !found {
				t.Fatalf("%s differs", name)
			}
		}
		return parts[len(m.PartSizes()):]
	}
	for _, record := range pack.Dense {
		match(strings.TrimSuffix(record.Name, ".weight"), record.Matrix,
			read(record.PartSizes(), func(parts [][]byte) error { return pack.ReadDense(record.Name, parts) }))
	}
	for _, layer := range pack.Experts {
		module := fmt.Sprintf("model.layers.%d.block_sparse_moe.switch_mlp.", layer.Layer)
		for expert := range layer.Checksums {
			parts := read(layer.PartSizes(), func(parts [][]byte) error { return pack.ReadExpert(layer.Layer, expert, parts) })
			match(module+"down_proj", layer.Down, match(module+"up_proj", layer.Up, match(module+"gate_proj", layer.Gate, parts)))
		}
	}
	for name, rest := range unmatched {
		if len(rest) > 0 {
			t.Errorf("%d bytes of %s are not in the pack", len(rest), name)
		}
	}
	withSession(t, pack, Options{Backend: backends["cpu"]}, func(s *Session) { knowsParis(t, s) })
}
