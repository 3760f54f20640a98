package chat

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// mark follows the first character of an added token that must stay text. It carries that fact through a template,
// which may trim, split or repeat content. It is a Unicode noncharacter; one that was in the text is doubled.
const mark = "\uFDD0"

var markRemover = strings.NewReplacer(mark+mark, mark, mark, "")

func escapeMarks(text string) string { return strings.ReplaceAll(text, mark, mark+mark) }

func removeMarks(text string) string {
	if !strings.Contains(text, mark) {
		return text
	}
	return markRemover.Replace(text)
}

// maxAddedTokenBytes bounds the work at each position of a text. Real added tokens have under 100 bytes.
const maxAddedTokenBytes = 1024

// addedToken is a token that is found in text before BPE runs.
type addedToken struct {
	ID         int32
	Content    string
	Special    bool // never shown in a reply
	Normalized bool // looked for only in the text that the other added tokens leave
	SingleWord bool `json:"single_word"`
	LStrip     bool // takes the white space before it
	RStrip     bool // and after it
}

// isMarkup tells tokens such as <think> from the words and runs of white space that some vocabularies add.
func (t *addedToken) isMarkup() bool {
	return t.Special || strings.ContainsFunc(t.Content, func(char rune) bool {
		return char != '▁' && (unicode.IsPunct(char) || unicode.IsSymbol(char))
	})
}

// addedTokens finds added tokens by the rules of the tokenizers library.
type addedTokens struct {
	tokens   []addedToken // sorted by content, which is unique and not empty
	opens    [256]bool    // whether any token starts with the byte
	prepends bool         // the normalizer puts a space before text, and so before each normalized token's content
}

// newAddedTokens indexes tokens. Of several with the same content, the last counts.
func newAddedTokens(tokens []addedToken, prepends bool) (*addedTokens, error) {
	tokens = slices.DeleteFunc(tokens, func(token addedToken) bool { return token.Content == "" })
	slices.Reverse(tokens)
	slices.SortStableFunc(tokens, func(a, b addedToken) int { return strings.Compare(a.Content, b.Content) })
	tokens = slices.CompactFunc(tokens, func(a, b addedToken) bool { return a.Content == b.Content })
	a := &addedTokens{tokens: tokens, prepends: prepends}
	for _, token := range tokens {
		if len(token.Content) > maxAddedTokenBytes {
			return nil, fmt.Errorf("added token %d has %d bytes, and the limit is %d",
				token.ID, len(token.Content), maxAddedTokenBytes)
		}
		a.opens[token.Content[0]] = true
	}
	return a, nil
}

// longest returns the longest wanted token that text starts with, or nil.
func (a *addedTokens) longest(text string, wanted func(*addedToken) bool) *addedToken {
	if text == "" || !a.opens[text[0]] {
		return nil
	}
	var best *addedToken
	candidates := a.tokens // those that start with text[:i] and go on
	for i := 0; i < len(text) && len(candidates) > 0; i++ {
		byByte := func(token addedToken, value int) int { return int(token.Content[i]) - value }
		low, _ := slices.BinarySearchFunc(candidates, int(text[i]), byByte)
		high, _ := slices.BinarySearchFunc(candidates, int(text[i])+1, byByte)
		if low < high && len(candidates[low].Content) == i+1 {
			if wanted(&candidates[low]) {
				best = &candidates[low]
			}
			low++
		}
		candidates = candidates[low:high]
	}
	return best
}

// exact returns the token whose content is text, or nil.
func (a *addedTokens) exact(text string) *addedToken {
	return a.longest(text, func(token *addedToken) bool { return len(token.Content) == len(text) })
}

// protect returns text with a mark in every occurrence of a protected token, overlapping ones included.
func (a *addedTokens) protect(text string, protected func(*addedToken) bool) string {
	text = escapeMarks(text)
	var marked strings.Builder
	copied := 0
	for i, char := range text {
		if a.longest(text[i:], protected) != nil {
			end := i + utf8.RuneLen(char)
			marked.WriteString(text[copied:end])
			marked.WriteString(mark)
			copied = end
		}
	}
	if copied == 0 {
		return text
	}
	marked.WriteString(text[copied:])
	return marked.String()
}

// part is an added token, or else the text between two.
type part struct {
	token *addedToken
	text  string
	place place
}

// split divides marked text: first at the tokens that are not normalized, then what is left at the others.
func (a *addedTokens) split(text string) iter.Seq[part] {
	return func(yield func(part) bool) {
		a.splitPart(part{text: text, place: atStart}, false, func(outer part) bool {
			if outer.token != nil {
				return yield(outer)
			}
			return a.splitPart(outer, true, yield)
		})
	}
}

func (a *addedTokens) splitPart(whole part, normalized bool, yield func(part) bool) bool {
	text, place := whole.text, whole.place
	wanted := func(token *addedToken) bool { return token.Normalized == normalized }
	done := 0 // text[:done] has been yielded
	for i := 0; i < len(text); {
		token := a.longest(text[i:], wanted)
		if token == nil {
			i++
			continue
		}
		start, end := i, i+len(token.Content)
		if normalized && a.prepends && start > 0 {
			if start == done || text[start-1] != ' ' {
				i++
				continue
			}
			start--
		}
		i = end
		if !token.standsAt(text, start, end) {
			continue
		}
		if token.LStrip {
			start = len(strings.TrimRightFunc(text[:start], unicode.IsSpace))
		}
		if token.RStrip {
			end = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
		}
		if done < start && !yield(part{text: text[done:start], place: place}) || !yield(part{token: token}) {
			return false
		}
		done, i, place = end, end, afterToken
		if normalized {
			place = midText
		}
	}
	return done == len(text) || yield(part{text: text[done:], place: place})
}

// standsAt reports whether the token, found at text[start:end], counts there.
func (t *addedToken) standsAt(text string, start, end int) bool {
	// A token of one character has no inside to mark.
	if strings.HasPrefix(text[end:], mark) && utf8.RuneCountInString(t.Content) == 1 && t.isMarkup() {
		return false
	}
	before, _ := utf8.DecodeLastRuneInString(text[:start])
	after, _ := utf8.DecodeRuneInString(text[end:])
	return !t.SingleWord || !isWordCharacter(before) && !isWordCharacter(after)
}

// isWordCharacter is Unicode's \w.
func isWordCharacter(char rune) bool {
	return unicode.In(char, unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.M, unicode.Nd, unicode.Pc,
		unicode.Join_Control)
}
