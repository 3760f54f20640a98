package selfcheck

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sluice/engine"
	"sluice/storage"
)

// The sizes are the smallest at which a GPU picks the kernels that real models get.
const (
	vocab       = 128
	hidden      = 128
	expertCount = 16
	topK        = 8
)

var config = fmt.Appendf(nil, `{"model_type": "qwen3_moe", "vocab_size": %d, "hidden_size": %d, "num_hidden_layers": 2,
	"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "moe_intermediate_size": 128,
	"num_experts": %d, "num_experts_per_tok": %d, "norm_topk_prob": true}`, vocab, hidden, expertCount, topK)

// tokenizer spells each token as its number, so that a prompt is digits and every token of a reply shows.
func tokenizer() []byte {
	entries := make([]string, vocab)
	for token := range entries {
		entries[token] = fmt.Sprintf(`"%d": %d`, token, token)
	}
	return fmt.Appendf(nil, `{"version": "1.0", "added_tokens": [], "model": {"type": "BPE", "vocab": {%s}, "merges": []},
	"decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}}`, strings.Join(entries, ", "))
}

// writeCheckpoint writes a seeded model whose routing has no near ties, which rounding could tip either way: the first
// columns of each embedding rank the experts, the routers read only those, and no layer writes to them.
func writeCheckpoint(folder string) error {
	blueprint, err := engine.Describe(config)
	if err != nil {
		return err
	}
	file := checkpoint{header: map[string]any{}, random: rand.New(rand.NewPCG(1, 2))}
	for _, spec := range blueprint.Dense {
		file.add(spec)
	}
	for _, layer := range blueprint.Experts {
		for expert := range layer.Count {
			prefix := fmt.Sprintf("%s.experts.%d.", layer.Module, expert)
			file.add(storage.DenseSpec{Name: prefix + "gate_proj.weight", Rows: layer.Width, Cols: layer.Hidden})
			file.add(storage.DenseSpec{Name: prefix + "up_proj.weight", Rows: layer.Width, Cols: layer.Hidden})
			file.add(storage.DenseSpec{Name: prefix + "down_proj.weight", Rows: layer.Hidden, Cols: layer.Width})
		}
	}
	header, err := json.Marshal(file.header)
	weights := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, file.data)
	return errors.Join(err,
		os.WriteFile(filepath.Join(folder, "model.safetensors"), weights, 0o600),
		os.WriteFile(filepath.Join(folder, "config.json"), config, 0o600),
		os.WriteFile(filepath.Join(folder, "tokenizer.json"), tokenizer(), 0o600))
}

// checkpoint is a safetensors file of bfloat16 tensors, being built.
type checkpoint struct {
	header map[string]any
	data   []byte
	random *rand.Rand
}

func (c *checkpoint) add(spec storage.DenseSpec) {
	start, shape := len(c.data), []int{spec.Rows, spec.Cols}
	if spec.Role == storage.RoleVector {
		shape = shape[1:]
	}
	for row := range spec.Rows {
		ranks := c.random.Perm(expertCount)
		for col := range spec.Cols {
			bits := math.Float32bits(float32(c.weight(spec, row, col, ranks)))
			c.data = binary.LittleEndian.AppendUint16(c.data, uint16(bits>>16))
		}
	}
	c.header[spec.Name] = map[string]any{"dtype": "BF16", "shape": shape, "data_offsets": []int{start, len(c.data)}}
}

func (c *checkpoint) weight(spec storage.DenseSpec, row, col int, ranks []int) float64 {
	writesResidual := strings.Contains(spec.Name, "o_proj") || strings.Contains(spec.Name, "down_proj")
	switch embedding := strings.Contains(spec.Name, "embed_tokens"); {
	case spec.Role == storage.RoleVector, spec.Role == storage.RoleRouter && row == col:
		return 1
	case spec.Role == storage.RoleRouter, writesResidual && row < expertCount:
		return 0
	case embedding && col < expertCount:
		return (float64(ranks[col]) - expertCount/2) / 16
	case embedding:
		return c.random.NormFloat64() / 8 // small, so that the logits depend on the layers
	}
	return c.random.NormFloat64() / math.Sqrt(float64(spec.Cols))
}
