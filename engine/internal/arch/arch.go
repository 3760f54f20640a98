// Package arch builds a decoder from a config.json, with one file for each architecture.
//
// Field names and defaults are those of transformers. An option that would change the maths and is not implemented is
// refused by name, never ignored.
package arch

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sluice/engine/internal/layers"
)

var builders = map[string]func(config []byte) (*layers.Decoder, error){
	"gemma4":        gemma4,
	"glm4_moe_lite": glm4MoELite,
	"gpt_oss":       gptOSS,
	"granitemoe":    graniteMoE,
	"llama":         llama,
	"olmoe":         olmoe,
	"qwen3":         qwen3,
	"qwen3_5":       qwen35,
	"qwen3_5_moe":   qwen35MoE,
	"qwen3_moe":     qwen3MoE,
	"qwen3_next":    qwen3Next,
	"qwen4_exp":     qwen4Exp,
}

// Supported lists the model types that Build knows.
func Supported() []string { return slices.Sorted(maps.Keys(builders)) }

// Build returns the model type and its decoder, with nothing loaded.
func Build(config []byte) (string, *layers.Decoder, error) {
	var head struct {
		ModelType string                     `json:"model_type"`
		Text      map[string]json.RawMessage `json:"text_config"`
		Tied      json.RawMessage            `json:"tie_word_embeddings"`
	}
	if err := decode(config, &head); err != nil {
		return "", nil, err
	}
	modelType := strings.TrimSuffix(head.ModelType, "_text") // saved without its vision tower
	build, known := builders[modelType]
	if !known {
		return "", nil, fmt.Errorf("config.json has model_type %q, which Sluice cannot run: choose a model of type %s",
			head.ModelType, strings.Join(Supported(), ", "))
	}
	if head.Text != nil {
		if head.Tied != nil { // transformers ties by the outer config
			head.Text["tie_word_embeddings"] = head.Tied
		}
		config, _ = json.Marshal(head.Text) // it was just decoded
	}
	decoder, err := build(config)
	if err != nil {
		return "", nil, err
	}
	decoder.Measure()
	return modelType, decoder, nil
}

func decode(config []byte, into any) error {
	err := json.Unmarshal(config, into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := mistyped.Field[strings.LastIndex(mistyped.Field, ".")+1:]
		return invalid("%s is a JSON %s, but must be of type %s", field, mistyped.Value, mistyped.Type)
	}
	if err != nil {
		return invalid("%v", err)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("config.json: %s: restore the model's original config.json", fmt.Sprintf(format, args...))
}

func unsupported(option string, value any) error {
	return fmt.Errorf("config.json sets %s to %v, which Sluice does not implement: choose a model without it", option, value)
}
