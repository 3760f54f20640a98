package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// Affine is the layout of one module in MLX's affine quantization.
type Affine struct {
	Bits  int `json:"bits"`
	Group int `json:"group_size"`
}

// Valid reports whether MLX has this layout.
func (a Affine) Valid() bool {
	return slices.Contains([]int{2, 3, 4, 5, 6, 8}, a.Bits) && slices.Contains([]int{32, 64, 128}, a.Group)
}

// Quantization is the quantization block of a config. The zero value stands for a config without one.
type Quantization struct {
	defaults Affine
	modules  map[string]Affine // the zero Affine where the config says that a module is not quantized
}

// Of returns the layout that the config gives a module, if any. The module is quantized only if it has scales.
func (q Quantization) Of(module string) (layout Affine, ok bool) {
	layout, listed := q.modules[module]
	if !listed {
		layout = q.defaults
	}
	return layout, layout.Valid()
}

type block = map[string]json.RawMessage

// ParseConfig reads a config's quantization, and refuses a config that asks for what import cannot do.
func ParseConfig(config []byte) (Quantization, error) {
	type blocks struct {
		MLX   block `json:"quantization"`
		Other block `json:"quantization_config"` // MLX repeats its block here
	}
	var fields struct {
		blocks
		Text      blocks `json:"text_config"`
		ModelFile string `json:"model_file"`
	}
	if err := json.Unmarshal(config, &fields); err != nil {
		return Quantization{}, fmt.Errorf("config.json is not understood (%w): correct it or download it again", err)
	}
	if fields.ModelFile != "" {
		return Quantization{}, fmt.Errorf("config.json has a model_file (%q), and Sluice never runs code from a model: "+
			"import a release that needs none", fields.ModelFile)
	}
	for _, entries := range []block{fields.MLX, fields.Other, fields.Text.MLX, fields.Text.Other} {
		if len(entries) == 0 {
			continue
		}
		quantization, err := parseBlock(entries)
		if err != nil {
			return Quantization{}, fmt.Errorf("config.json: %w: import the bf16, f16 or f32 release, or an MLX affine one "+
				"(2, 3, 4, 5, 6 or 8 bits in groups of 32, 64 or 128)", err)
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
	defaults, err := parseLayout(whole, Affine{})
	if err != nil {
		return Quantization{}, err
	}
	quantization := Quantization{defaults: defaults, modules: map[string]Affine{}}
	for module, entry := range entries {
		switch {
		case string(entry) == "false":
			quantization.modules[module] = Affine{}
		case entry[0] == '{':
			if quantization.modules[module], err = parseLayout(entry, defaults); err != nil {
				return Quantization{}, fmt.Errorf("%s: %w", module, err)
			}
		}
	}
	return quantization, nil
}

func parseLayout(entry []byte, defaults Affine) (Affine, error) {
	fields := struct {
		Affine
		Mode      string `json:"mode"`
		Method    string `json:"quant_method"`
		Algorithm string `json:"quant_algo"`
	}{Affine: defaults}
	err := json.Unmarshal(entry, &fields) // fills what it can, and a foreign scheme's name says more than its error
	switch scheme := cmp.Or(fields.Method, fields.Algorithm, fields.Mode, "affine"); {
	case scheme != "affine":
		return Affine{}, fmt.Errorf("%q quantization is not supported", scheme)
	case err != nil:
		return Affine{}, fmt.Errorf("the quantization is not understood (%w)", err)
	case fields.Affine == Affine{}:
		return Affine{}, errors.New("the quantization gives no bits and group_size")
	case !fields.Valid():
		return Affine{}, fmt.Errorf("%d bits in groups of %d are not supported", fields.Bits, fields.Group)
	}
	return fields.Affine, nil
}
