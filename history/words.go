package history

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// The index stores what this file makes of a text, so a change here needs a migration that indexes everything again.

// ignored are the marks that people leave out when they type. Japanese voicing marks and Indic vowels are not among them.
var ignored = &unicode.RangeTable{R16: []unicode.Range16{
	{Lo: 0x00ad, Hi: 0x00ad, Stride: 1}, // soft hyphen
	{Lo: 0x0300, Hi: 0x036f, Stride: 1}, // accents
	{Lo: 0x05b0, Hi: 0x05bd, Stride: 1}, // Hebrew vowels
	{Lo: 0x064b, Hi: 0x0652, Stride: 1}, // Arabic vowels
	{Lo: 0xfe00, Hi: 0xfe0f, Stride: 1}, // variation selectors
}}

// plainLetters are for letters that Unicode does not take apart.
var plainLetters = strings.NewReplacer("ø", "o", "ł", "l", "đ", "d", "ı", "i", "æ", "ae", "œ", "oe")

// fold gives one spelling to texts that differ in case, accents, width or normal form.
func fold(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(text)
	}
	bare := strings.Map(func(r rune) rune {
		if unicode.Is(ignored, r) {
			return -1
		}
		return r
	}, norm.NFKD.String(text))
	return norm.NFC.String(plainLetters.Replace(cases.Fold().String(bare)))
}

type class int

const (
	separator class = iota
	spaced          // part of a word, which is found by its start
	unspaced        // of a script whose words have no spaces round them, or an emoji: found anywhere
)

func classOf(r rune) class {
	const firstUnspaced, longVowel = 0x0e00, 'ー' // the second belongs to no one script
	switch {
	case r >= firstUnspaced && (r == longVowel || unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul,
		unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar, unicode.So)):
		return unspaced
	case unicode.IsLetter(r) || unicode.IsNumber(r) || unicode.IsMark(r):
		return spaced
	}
	return separator
}

// word is a run of folded characters of one class.
type word struct {
	text  string
	class class
}

func wordsOf(text string) iter.Seq[word] {
	return func(yield func(word) bool) {
		folded, start, current := fold(text)+" ", 0, separator
		for i, r := range folded {
			if next := classOf(r); next != current {
				if current != separator && !yield(word{folded[start:i], current}) {
					return
				}
				start, current = i, next
			}
		}
	}
}

// tokens returns a word as the index's tokenizer is to see it. Each unspaced character is a token, so that any run of
// them can be found as a phrase.
func (w word) tokens() string {
	if w.class == unspaced {
		return strings.Join(strings.Split(w.text, ""), " ")
	}
	return w.text
}

// indexedWords returns each different word of some texts once.
func indexedWords(texts []string) string {
	const runEnd = " ¶" // a token that no query has, which keeps a phrase from spanning two runs
	var all strings.Builder
	seen := map[string]bool{}
	for _, text := range texts {
		for w := range wordsOf(text) {
			if seen[w.text] {
				continue
			}
			seen[w.text] = true
			if all.WriteString(w.tokens()); w.class == unspaced {
				all.WriteString(runEnd)
			}
			all.WriteByte(' ')
		}
	}
	return all.String()
}

// indexIn returns where the index would find the word in a folded text, or -1.
func (w word) indexIn(folded string) int {
	for at := 0; ; at++ {
		next := strings.Index(folded[at:], w.text)
		if next < 0 {
			return -1
		}
		at += next
		if before, _ := utf8.DecodeLastRuneInString(folded[:at]); w.class == unspaced || classOf(before) != spaced {
			return at
		}
	}
}
