package storage

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"sluice/storage/internal/checkpoint"
)

// canonical returns the name that a tensor or a module has in a text-only checkpoint.
func canonical(name string) string {
	if rest, isVendors := strings.CutPrefix(name, "model.language_model."); isVendors {
		return "model." + rest
	}
	return strings.TrimPrefix(name, "language_model.") // MLX's
}

func byCanonicalName(tensors map[string]*checkpoint.Tensor) (map[string]*checkpoint.Tensor, error) {
	renamed := make(map[string]*checkpoint.Tensor, len(tensors))
	for name, tensor := range tensors {
		if other := renamed[canonical(name)]; other != nil {
			return nil, fmt.Errorf("tensors %s and %s are the same weight: download the model again into an empty folder",
				min(name, other.Name), max(name, other.Name))
		}
		renamed[canonical(name)] = tensor
	}
	return renamed, nil
}

const draftHead = "the draft head"

// extras are the parts of a model that text generation does without.
var extras = []struct {
	part    string
	pattern *regexp.Regexp
}{
	{"the vision tower", regexp.MustCompile(`^(model\.)?(visual|vision_tower|vision_embedder|embed_vision|multi_modal_projector)\.`)},
	{"the audio tower", regexp.MustCompile(`^(model\.)?(audio_tower|embed_audio)\.`)},
	{draftHead, regexp.MustCompile(`^(model\.)?mtp\.`)},
}

// extraOf returns the extra that a tensor belongs to, or "".
func extraOf(name string, drafts []string) string {
	for _, extra := range extras {
		if extra.pattern.MatchString(name) {
			return extra.part
		}
	}
	if slices.ContainsFunc(drafts, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
		return draftHead
	}
	return ""
}

// foreignSuffixes gives away a quantization that config.json need not name, and that would change the weights.
var foreignSuffixes = map[string]string{
	"weight_scale_2": "ModelOpt NVFP4", "weight_packed": "compressed-tensors", "qweight": "AWQ or GPTQ",
	"global_scale": "nvfp4 with a global scale", "absmax": "bitsandbytes", "SCB": "bitsandbytes",
}

// setAside takes the extras' tensors out of the search, with a note, and refuses a foreign quantization of the rest.
func (f *finder) setAside(drafts []string) error {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(f.tensors)) {
		if part := extraOf(name, drafts); part != "" {
			parts = append(parts, part)
			delete(f.tensors, name)
		} else if scheme := foreignSuffixes[name[strings.LastIndex(name, ".")+1:]]; scheme != "" {
			return fmt.Errorf("the quantization of tensor %s, %s, is not supported: %s", f.tensors[name].Name, scheme, checkpoint.Supported)
		}
	}
	if slices.Sort(parts); len(parts) > 0 {
		parts = slices.Compact(parts)
		list := strings.Replace(strings.Join(parts, " and "), " and ", ", ", max(0, len(parts)-2))
		f.note("Left out %s, which generating text does not need.", list)
	}
	return nil
}

// noteUnused reports the tensors that nothing asked for, apart from rotary frequencies, which follow from the config.
func (f *finder) noteUnused() {
	if f.has("lm_head.weight") && !f.used["lm_head.weight"] {
		f.note("Left out lm_head, because config.json ties it to the embedding. If they differ, set tie_word_embeddings to false.")
	}
	var unused []string
	for name, tensor := range f.tensors {
		if !f.used[name] && !strings.HasPrefix(name, "lm_head.") && !strings.HasSuffix(name, ".inv_freq") {
			unused = append(unused, tensor.Name)
		}
	}
	if slices.Sort(unused); len(unused) > 0 {
		f.note("Left out tensors that no layer uses: %s.", someOf(unused))
	}
}

// someOf lists the first few names and counts the rest.
func someOf(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
