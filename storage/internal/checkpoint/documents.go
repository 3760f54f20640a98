package checkpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Document is a text file that goes with the weights.
type Document struct {
	Name     string
	Limit    int64
	Required bool
}

// The documents that other code knows by name.
var (
	Config    = Document{"config.json", 8 << 20, true} // per-module quantization entries can run to megabytes
	tokenizer = Document{"tokenizer.json", 64 << 20, true}
	index     = Document{"model.safetensors.index.json", 64 << 20, false}
)

// Documents lists what a pack carries.
var Documents = []Document{
	Config,
	{"generation_config.json", 1 << 20, false},
	tokenizer,
	{"tokenizer_config.json", 8 << 20, false},
	{"special_tokens_map.json", 1 << 20, false},
	{"chat_template.jinja", 1 << 20, false},
	{"chat_template.json", 1 << 20, false},
}

// Read returns the document as UTF-8 without a byte order mark, and JSON as an object that encoding/json accepts.
// It returns nil if the source lacks a document that is not required.
func (d Document) Read(ctx context.Context, source Source) ([]byte, error) {
	size, exists := source.Files()[d.Name]
	if !exists {
		if d.Required {
			return nil, fmt.Errorf("%s is missing: copy it from the model's repository into the folder", d.Name)
		}
		return nil, nil
	}
	if err := d.checkSize(size); err != nil {
		return nil, err
	}
	data, err := readRange(ctx, source, d.Name, 0, size)
	if err != nil {
		return nil, err
	}
	return d.normalize(data)
}

func (d Document) checkSize(size int64) error {
	if size > d.Limit {
		return fmt.Errorf("%s has %s bytes, and the limit is %s: check that it is the model's own file",
			d.Name, humanize.Comma(size), humanize.IBytes(uint64(d.Limit)))
	}
	return nil
}

func (d Document) normalize(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s is not text (%w): download it again", d.Name, err)
	}
	if err := refuseLFSPointer(d.Name, data); err != nil {
		return nil, err
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	if strings.HasSuffix(d.Name, ".json") {
		if d != tokenizer && d != index { // these are large, and hold no settings
			data = nonFinite.ReplaceAllFunc(data, finiteStandIn)
		}
		if err := json.Unmarshal(data, &struct{}{}); err != nil {
			return nil, fmt.Errorf("%s is not a valid JSON object (%w): correct it or download it again", d.Name, err)
		}
	}
	return data, d.checkSize(int64(len(data)))
}

// nonFinite matches the two ways in which Python writes infinities and NaN. It also matches whole strings, so that
// the same words inside one are passed over.
var nonFinite = regexp.MustCompile(`\{\s*"__float__"\s*:\s*"(?:-?Infinity|NaN)"\s*\}|"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// finiteStandIn gives an infinity a value that still fits a float32.
func finiteStandIn(match []byte) []byte {
	switch {
	case match[0] == '"':
		return match
	case bytes.Contains(match, []byte("NaN")):
		return []byte("null")
	case bytes.Contains(match, []byte("-")):
		return []byte("-3.4e38")
	default:
		return []byte("3.4e38")
	}
}
