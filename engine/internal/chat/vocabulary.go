package chat

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxFramingTokens limits what a post-processor adds on each side of a prompt. Real ones add one token or none.
const maxFramingTokens = 64

// vocabulary is the part of tokenizer.json that is applied in Go.
type vocabulary struct {
	added         *addedTokens
	pieces        *pieceTable
	before, after []int32 // what the post-processor puts around a raw prompt
}

// stage is a normalizer, post-processor or decoder of tokenizer.json, with the fields of every kind that is read here.
type stage struct {
	Type                              string
	Normalizers, Processors, Decoders []stage

	Pattern              struct{ String string }
	Content, Replacement string
	Start, Stop          int
	PrependScheme        string `json:"prepend_scheme"`
	AddPrefixSpace       *bool  `json:"add_prefix_space"`

	Single        []struct{ SpecialToken *struct{ ID string } }
	SpecialTokens map[string]struct{ IDs []int32 } `json:"special_tokens"`
}

// steps returns the stages that s runs, in order, with sequences opened.
func (s *stage) steps() []stage {
	if s.Type == "" {
		return nil
	}
	if s.Type != "Sequence" {
		return []stage{*s}
	}
	var steps []stage
	for _, child := range slices.Concat(s.Normalizers, s.Processors, s.Decoders) {
		steps = append(steps, child.steps()...)
	}
	return steps
}

// tokenizerFile is tokenizer.json. Truncation and padding are left out, so that neither can ever apply.
type tokenizerFile struct {
	Added         []addedToken    `json:"added_tokens"`
	Normalizer    json.RawMessage `json:"normalizer"`
	PreTokenizer  json.RawMessage `json:"pre_tokenizer"`
	PostProcessor stage           `json:"post_processor"`
	Decoder       stage           `json:"decoder"`
	Model         struct {
		bpeModel
		SubwordPrefix string `json:"continuing_subword_prefix"`
		WordSuffix    string `json:"end_of_word_suffix"`
	} `json:"model"`
}

// bpeModel keeps its two large fields as JSON, which costs a tenth of what Go maps and slices would.
type bpeModel struct {
	Type         string          `json:"type"`
	Unknown      *string         `json:"unk_token"`
	FuseUnknown  bool            `json:"fuse_unk"`
	ByteFallback bool            `json:"byte_fallback"`
	IgnoreMerges bool            `json:"ignore_merges"`
	Vocab        json.RawMessage `json:"vocab"`
	Merges       json.RawMessage `json:"merges"`
}

// parseTokenizer divides tokenizer.json into what Go applies and a smaller tokenizer.json for the native library.
func parseTokenizer(data []byte, s *settings) (*vocabulary, []byte, error) {
	var file tokenizerFile
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, nil, err
	}
	model := file.Model.bpeModel
	isBPE := (model.Type == "BPE" || model.Type == "") && model.Merges != nil
	if !isBPE || file.Model.SubwordPrefix != "" || file.Model.WordSuffix != "" {
		return nil, nil, fmt.Errorf("its %q model is not supported, only byte-level and SentencePiece-style BPE",
			model.Type)
	}
	model.Type = "BPE"
	prepends, err := prependsSpace(file.Normalizer)
	if err != nil {
		return nil, nil, err
	}

	v := &vocabulary{}
	if v.pieces, err = newPieceTable(file.Decoder.steps()); err != nil {
		return nil, nil, err
	}
	named, err := v.readVocab(model.Vocab, slices.Collect(maps.Values(s.named)))
	if err != nil {
		return nil, nil, fmt.Errorf("vocab: %w", err)
	}
	if v.added, err = newAddedTokens(slices.Concat(named, file.Added, s.added), prepends); err != nil {
		return nil, nil, err
	}
	for _, token := range v.added.tokens {
		shown := token.Content
		if token.Special {
			shown = ""
		} else if token.Normalized && prepends {
			shown = " " + shown // it takes the space before it when text is encoded
		}
		if err := v.pieces.set(int64(token.ID), shown); err != nil {
			return nil, nil, err
		}
	}
	if err := v.readPostProcessor(file.PostProcessor.steps()); err != nil {
		return nil, nil, err
	}
	if model.Merges, err = v.compactMerges(model.Merges); err != nil {
		return nil, nil, fmt.Errorf("merges: %w", err)
	}
	pipeline, err := json.Marshal(map[string]any{
		"normalizer": wrapNormalizer(file.Normalizer), "pre_tokenizer": file.PreTokenizer, "model": model,
	})
	return v, pipeline, err
}

// prependsSpace reports whether the normalizer puts SentencePiece's dummy space before text.
func prependsSpace(normalizer json.RawMessage) (bool, error) {
	var root stage
	if normalizer != nil {
		if err := json.Unmarshal(normalizer, &root); err != nil {
			return false, err
		}
	}
	prepends := false
	for _, step := range root.steps() {
		// Only Unigram models use one, and the native library aborts the process on a damaged one.
		if step.Type == "Precompiled" {
			return false, errors.New("its Precompiled normalizer is not supported")
		}
		prepends = prepends || step.Type == "Prepend"
	}
	return prepends, nil
}

// readVocab fills the piece table. It returns the entries among named, which are special even if not listed as added.
func (v *vocabulary) readVocab(vocab []byte, named []string) ([]addedToken, error) {
	// Checking for duplicate names would build the map that reading a token at a time avoids.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(vocab), jsontext.AllowDuplicateNames(true))
	if _, err := expect(decoder, '{'); err != nil {
		return nil, err
	}
	var found []addedToken
	for decoder.PeekKind() != '}' {
		text, err := expect(decoder, '"')
		if err != nil {
			return nil, err
		}
		number, err := expect(decoder, '0')
		if err != nil {
			return nil, err
		}
		id, err := json.Number(number).Int64()
		if err != nil {
			return nil, err
		}
		if err := v.pieces.set(id, text); err != nil {
			return nil, err
		}
		if slices.Contains(named, text) {
			found = append(found, addedToken{ID: int32(id), Content: text, Special: true})
		}
	}
	return found, nil
}

// compactMerges rewrites pairs as "left right" where it can, which takes the native parser far less memory. It drops
// the merges that make a markup token, since they would turn a message's text into one.
func (v *vocabulary) compactMerges(merges []byte) ([]byte, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(merges))
	if _, err := expect(decoder, '['); err != nil {
		return nil, err
	}
	joined, paired := []byte("["), []byte("[")
	joinable := true
	for decoder.PeekKind() != ']' {
		left, right, err := readMerge(decoder)
		if err != nil {
			return nil, err
		}
		if token := v.added.exact(left + right); token != nil && token.isMarkup() {
			continue
		}
		// The library splits a joined merge at its space, and skips one that looks like the header of merges.txt.
		joinable = joinable && !strings.Contains(left+right, " ") && !strings.HasPrefix(left, "#version")
		joined = append(appendQuoted(joined, left+" "+right), ',')
		paired = append(appendQuoted(append(paired, '['), left), ',')
		paired = append(appendQuoted(paired, right), "],"...)
	}
	if !joinable {
		joined = paired
	}
	return append(bytes.TrimSuffix(joined, []byte(",")), ']'), nil
}

// readMerge reads "left right" or ["left", "right"].
func readMerge(decoder *jsontext.Decoder) (left, right string, err error) {
	if decoder.PeekKind() == '"' {
		both, err := expect(decoder, '"')
		left, right, _ = strings.Cut(both, " ")
		return left, right, err
	}
	var parts [4]string
	for i, kind := range []jsontext.Kind{'[', '"', '"', ']'} {
		if parts[i], err = expect(decoder, kind); err != nil {
			return "", "", err
		}
	}
	return parts[1], parts[2], nil
}

func expect(decoder *jsontext.Decoder, kind jsontext.Kind) (string, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return "", err
	}
	if token.Kind() != kind {
		return "", fmt.Errorf("found %v where %v belongs", token.Kind(), kind)
	}
	return token.String(), nil
}

func appendQuoted(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text) // fails only on invalid UTF-8, which the decoder has refused
	return dst
}

func (v *vocabulary) readPostProcessor(steps []stage) error {
	for _, step := range steps {
		if step.Type == "ByteLevel" {
			continue // it changes only offsets
		}
		if step.Type != "TemplateProcessing" {
			return fmt.Errorf("its %s post-processor is not supported", step.Type)
		}
		side := &v.before
		for _, item := range step.Single {
			if item.SpecialToken == nil {
				side = &v.after
				continue
			}
			ids := step.SpecialTokens[item.SpecialToken.ID].IDs
			if len(*side)+len(ids) > maxFramingTokens ||
				slices.ContainsFunc(ids, func(id int32) bool { return id < 0 || int(id) >= len(v.pieces.spans) }) {
				return fmt.Errorf("its post-processor adds too many tokens, or unknown ones, for %q", item.SpecialToken.ID)
			}
			*side = append(*side, ids...)
		}
	}
	return nil
}
