package openai

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"sluice/engine/generate"
)

// logprobBytes is about what a token or an alternative takes in JSON.
const logprobBytes = 80

// logprobOf gives OpenAI's stand-in for a value that JSON cannot hold.
func logprobOf(token generate.Token) float32 {
	const least = -9999
	if token.Logprob > least {
		return token.Logprob
	}
	return least
}

// spell writes a token that has part of a character as escapes, after a prefix.
func spell(token generate.Token, prefix string) string {
	if utf8.Valid(token.Bytes) {
		return string(token.Bytes)
	}
	var escapes strings.Builder
	for _, b := range token.Bytes {
		fmt.Fprintf(&escapes, `\x%02x`, b)
	}
	return prefix + escapes.String()
}

type logprob struct {
	Token   string    `json:"token"`
	Logprob float32   `json:"logprob"`
	Bytes   []uint16  `json:"bytes"`                 // as []byte they would be written in base64
	Top     []logprob `json:"top_logprobs,omitzero"` // nil only for an alternative
}

func describeToken(token generate.Token) logprob {
	described := logprob{Token: spell(token, ""), Logprob: logprobOf(token)}
	for _, b := range token.Bytes {
		described.Bytes = append(described.Bytes, uint16(b))
	}
	return described
}

// describeTokens gives the form of chat completions and responses.
func describeTokens(tokens []generate.Token) []logprob {
	described := make([]logprob, len(tokens))
	for i, token := range tokens {
		described[i] = describeToken(token)
		described[i].Top = make([]logprob, len(token.Top))
		for j, other := range token.Top {
			described[i].Top[j] = describeToken(other)
		}
	}
	return described
}

// tabulateTokens gives the form of completions. It moves the offset, which counts characters, past the tokens.
func tabulateTokens(tokens []generate.Token, offset *int) object {
	const partial = "bytes:"
	var (
		names   []string
		values  []float32
		tops    []map[string]float32
		offsets []int
	)
	for _, token := range tokens {
		name := spell(token, partial)
		top := map[string]float32{}
		for _, other := range token.Top {
			top[spell(other, partial)] = logprobOf(other)
		}
		top[name] = logprobOf(token)
		names, values, tops, offsets = append(names, name), append(values, top[name]), append(tops, top), append(offsets, *offset)
		for _, b := range token.Bytes {
			if utf8.RuneStart(b) {
				*offset++
			}
		}
	}
	return object{"tokens": names, "token_logprobs": values, "top_logprobs": tops, "text_offset": offsets}
}
