package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Supported says what import takes, for the remedy of an error.
const Supported = "import a bf16, f16, f32 or block FP8 release, or an MLX one"

// Layout is how MLX has quantized one module. Mode is empty for affine.
type Layout struct {
	Bits  int    `json:"bits"`
	Group int    `json:"group_size"`
	Mode  string `json:"mode"`
}

// FloatLayouts are the modes whose codes are small floats. Each has one width and one group.
var FloatLayouts = []Layout{{4, 32, "mxfp4"}, {8, 32, "mxfp8"}, {4, 16, "nvfp4"}}

// Valid reports whether MLX has this layout.
func (l Layout) Valid() bool {
	if l.Mode != "" {
		return slices.Contains(FloatLayouts, l)
	}
	return slices.Contains([]int{2, 3, 4, 5, 6, 8}, l.Bits) && slices.Contains([]int{32, 64, 128}, l.Group)
}

// Quantization is the quantization block of a config. The zero value stands for a config without one.
type Quantization struct {
	Default Layout
	// Modules has MLX's overrides by the module's path, with the zero Layout for one that is not quantized.
	Modules map[string]Layout
	// Block is the rows and columns of FP8 weights that share a scale.
	Block [2]int
}

type block = map[string]json.RawMessage

// ParseConfig reads a config's quantization, and refuses a config that asks for what import cannot do.
func ParseConfig(config []byte) (Quantization, error) {
	type blocks struct {
		MLX   block `json:"quantization"`
		Other block `json:"quantization_config"` // MLX repeats its block here, or leaves the original's
	}
	var fields struct {
		blocks
		Text        blocks `json:"text_config"`
		ModelFile   string `json:"model_file"`
		Activations bool   `json:"quantize_activations"`
	}
	if err := json.Unmarshal(config, &fields); err != nil {
		return Quantization{}, fmt.Errorf("config.json is not understood (%w): correct it or download it again", err)
	}
	if fields.ModelFile != "" {
		return Quantization{}, fmt.Errorf("config.json has a model_file (%q), and Sluice never runs code from a model: "+
			"import a release that needs none", fields.ModelFile)
	}
	if fields.Activations {
		return Quantization{}, fmt.Errorf("config.json sets quantize_activations, which is not supported: %s", Supported)
	}
	for _, entries := range []block{fields.MLX, fields.Text.MLX, fields.Other, fields.Text.Other} {
		if len(entries) == 0 {
			continue
		}
		quantization, err := parseBlock(entries)
		if err != nil {
			return Quantization{}, fmt.Errorf("config.json: %w: %s", err, Supported)
		}
		return quantization, nil
	}
	return Quantization{}, nil
}

func parseBlock(entries block) (Quantization, error) {
	whole, err := json.Marshal(entries)
	if err != nil {
		return Quantization{}, err
	}
	var scheme struct {
		Method    string `json:"quant_method"`
		Algorithm string `json:"quant_algo"` // ModelOpt's
		Format    string `json:"format"`     // compressed-tensors'
		Element   string `json:"fmt"`
		Block     []int  `json:"weight_block_size"`
	}
	_ = json.Unmarshal(whole, &scheme) // fills what it can, and a foreign scheme's name says more than its error
	switch {
	case scheme.Method == "mxfp4":
		return Quantization{Default: FloatLayouts[0]}, nil
	case scheme.Method == "fp8" && cmp.Or(scheme.Element, "e4m3") != "e4m3":
		return Quantization{}, fmt.Errorf("fp8 in the format %q is not supported", scheme.Element)
	case scheme.Method == "fp8" && (len(scheme.Block) != 2 || slices.Min(scheme.Block) < 1 || slices.Max(scheme.Block) > 1<<24):
		return Quantization{}, errors.New("fp8 without a weight_block_size of rows and columns is not supported")
	case scheme.Method == "fp8":
		return Quantization{Block: [2]int(scheme.Block)}, nil
	case scheme.Method != "" || scheme.Algorithm != "":
		name := strings.Fields(scheme.Method + " " + scheme.Algorithm + " " + scheme.Format)
		return Quantization{}, fmt.Errorf("%q quantization is not supported", strings.Join(name, " "))
	case entries["bits"] == nil && entries["group_size"] == nil && entries["mode"] == nil:
		return Quantization{}, errors.New("the quantization gives no bits and group_size")
	}

	quantization := Quantization{Modules: map[string]Layout{}}
	if quantization.Default, err = parseLayout(whole); err != nil {
		return Quantization{}, err
	}
	for module, entry := range entries {
		switch {
		case string(entry) == "false":
			quantization.Modules[module] = Layout{}
		case entry[0] == '{':
			if quantization.Modules[module], err = parseLayout(entry); err != nil {
				return Quantization{}, fmt.Errorf("%s: %w", module, err)
			}
		}
	}
	return quantization, nil
}

// parseLayout fills in what is not given as MLX does. An override inherits nothing from its block: without a mode it
// is affine, even in an mxfp4 model.
func parseLayout(entry []byte) (layout Layout, err error) {
	if err := json.Unmarshal(entry, &layout); err != nil {
		return Layout{}, fmt.Errorf("the quantization is not understood (%w)", err)
	}
	usual := Layout{Bits: 4, Group: 64}
	if i := slices.IndexFunc(FloatLayouts, func(l Layout) bool { return l.Mode == layout.Mode }); i >= 0 {
		usual = FloatLayouts[i]
	} else if layout.Mode != "" && layout.Mode != "affine" {
		return Layout{}, fmt.Errorf("%q quantization is not supported", layout.Mode)
	}
	layout = Layout{cmp.Or(layout.Bits, usual.Bits), cmp.Or(layout.Group, usual.Group), usual.Mode}
	if !layout.Valid() {
		return Layout{}, fmt.Errorf("%s quantization to %d bits in groups of %d is not supported",
			cmp.Or(layout.Mode, "affine"), layout.Bits, layout.Group)
	}
	return layout, nil
}
