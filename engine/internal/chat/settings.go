package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	maxSettingsBytes  = 8 << 20  // Gemma's tokenizer_config.json, among the largest, has 1.2 MB
	maxTokenizerBytes = 64 << 20 // and its tokenizer.json 33 MB
)

// settings is what the files around tokenizer.json say about text.
type settings struct {
	ends     []int32
	named    map[string]string // "bos_token" -> "<s>"
	added    []addedToken      // these overrule tokenizer.json's, as in transformers
	template string
}

// endIDs is an eos_token_id: null, a number or a list of numbers.
type endIDs []int32

func (e *endIDs) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int32)(e))
}

// tokenText is a token's text, written as a string or as an object with a content field.
type tokenText struct{ Content string }

func (t *tokenText) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, (*struct{ Content string })(t))
	}
	return json.Unmarshal(data, &t.Content)
}

// templateField is a chat_template: the source, or a list of named sources of which "default" is for plain chat.
type templateField string

func (t *templateField) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(t))
	}
	var list []struct{ Name, Template string }
	err := json.Unmarshal(data, &list)
	for _, entry := range list {
		if entry.Name == "default" {
			*t = templateField(entry.Template)
		}
	}
	return err
}

// settingsFile has the fields that matter in any of the JSON files.
type settingsFile struct {
	Ends       endIDs `json:"eos_token_id"`
	TextConfig struct {
		Ends endIDs `json:"eos_token_id"`
	} `json:"text_config"`

	BOS  tokenText `json:"bos_token"`
	EOS  tokenText `json:"eos_token"`
	Unk  tokenText `json:"unk_token"`
	Sep  tokenText `json:"sep_token"`
	Pad  tokenText `json:"pad_token"`
	CLS  tokenText `json:"cls_token"`
	Mask tokenText `json:"mask_token"`

	Added    map[int32]addedToken `json:"added_tokens_decoder"`
	Template templateField        `json:"chat_template"`
}

// namedTokens returns the special tokens that the file sets.
func (f *settingsFile) namedTokens() map[string]string {
	named := map[string]string{
		"bos_token": f.BOS.Content, "eos_token": f.EOS.Content, "unk_token": f.Unk.Content, "sep_token": f.Sep.Content,
		"pad_token": f.Pad.Content, "cls_token": f.CLS.Content, "mask_token": f.Mask.Content,
	}
	maps.DeleteFunc(named, func(_, text string) bool { return text == "" })
	return named
}

func readSettings(read func(string) ([]byte, error)) (*settings, error) {
	var model, generation, tokenizer, specials, legacy settingsFile
	source, err := readOptional(read, "chat_template.jinja")
	if err := cmp.Or(err,
		model.read(read, "config.json"),
		generation.read(read, "generation_config.json"),
		tokenizer.read(read, "tokenizer_config.json"),
		specials.read(read, "special_tokens_map.json"),
		legacy.read(read, "chat_template.json"),
	); err != nil {
		return nil, err
	}

	s := &settings{
		ends:     slices.Concat(model.Ends, model.TextConfig.Ends, generation.Ends),
		template: cmp.Or(string(source), string(tokenizer.Template), string(legacy.Template)),
	}
	// transformers lets the older special_tokens_map.json win only when tokenizer_config.json is of its age too.
	weaker, stronger := &specials, &tokenizer
	if tokenizer.Added == nil {
		weaker, stronger = stronger, weaker
	}
	s.named = weaker.namedTokens()
	maps.Copy(s.named, stronger.namedTokens())
	for _, id := range slices.Sorted(maps.Keys(tokenizer.Added)) {
		token := tokenizer.Added[id]
		token.ID = id
		s.added = append(s.added, token)
	}
	return s, nil
}

// stringOrNonFinite finds the bare Infinity and NaN that Python writes into JSON, and steps over strings.
var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

func (f *settingsFile) read(read func(string) ([]byte, error), name string) error {
	data, err := readOptional(read, name)
	if err != nil || data == nil {
		return err
	}
	if !json.Valid(data) {
		data = []byte(stringOrNonFinite.ReplaceAllStringFunc(string(data), func(match string) string {
			if strings.HasPrefix(match, `"`) {
				return match
			}
			return "null"
		}))
	}
	if err := json.Unmarshal(data, f); err != nil {
		return unusable(name, err)
	}
	return nil
}

func readOptional(read func(string) ([]byte, error), name string) ([]byte, error) {
	data, err := readLimited(read, name, maxSettingsBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func readLimited(read func(string) ([]byte, error), name string, limit int) ([]byte, error) {
	data, err := read(name)
	if err == nil && len(data) > limit {
		err = fmt.Errorf("it has %d bytes, and the limit is %d", len(data), limit)
	}
	if err != nil {
		return nil, unusable(name, err)
	}
	return data, nil
}

func unusable(name string, err error) error {
	return fmt.Errorf("cannot use the model's %s: %w; import the model again from a complete copy, or choose another",
		name, err)
}
