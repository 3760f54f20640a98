package history

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	maxQueryLength = 256 // characters; the rest of a longer query is ignored

	snippetBefore, snippetAfter = 24, 96 // characters, from the start of the match
)

func (t *Turn) searchedTexts() []string {
	texts := []string{t.Content}
	for _, a := range t.Attachments {
		texts = append(texts, a.Name, a.Text)
	}
	return texts
}

// index makes a title or a message findable by these texts alone.
func index(ctx context.Context, tx *sql.Tx, k key, texts ...string) error {
	_, err := tx.ExecContext(ctx, `INSERT OR REPLACE INTO search (rowid, words) VALUES (?, ?)`, k, indexedWords(texts))
	return err
}

func search(ctx context.Context, tx *sql.Tx, query string, offset, limit int) ([]Listed, error) {
	listed := []Listed{}
	words := slices.Collect(wordsOf(fmt.Sprintf("%.*s", maxQueryLength, query)))
	matches, err := firstMatches(ctx, tx, words)
	if err != nil || len(matches) == 0 {
		return listed, err
	}
	order, err := column[key](ctx, tx, `SELECT key FROM conversations `+inListOrder)
	if err != nil {
		return nil, err
	}
	order = slices.DeleteFunc(order, func(k key) bool { return matches[k] == 0 })
	if order = order[min(offset, len(order)):]; limit > 0 {
		order = order[:min(limit, len(order))]
	}
	longest := slices.MaxFunc(words, func(a, b word) int { return len(a.text) - len(b.text) })
	for _, k := range order {
		l, err := describeMatch(ctx, tx, matches[k], longest)
		if err != nil {
			return nil, err
		}
		listed = append(listed, l)
	}
	return listed, nil
}

// firstMatches maps each conversation that has all the words to its first message that has, or else to itself.
func firstMatches(ctx context.Context, tx *sql.Tx, words []word) (map[key]key, error) {
	if len(words) == 0 {
		return nil, nil
	}
	// A word holds no ASCII punctuation, so inside quotes it cannot be syntax.
	phrases := make([]string, len(words))
	for i, w := range words {
		if phrases[i] = `"` + w.tokens() + `"`; w.class == spaced {
			phrases[i] += "*"
		}
	}
	slices.Sort(phrases)
	// A common word matches nearly every message, and one string of keys is several times quicker than a row for each.
	var keys sql.NullString
	err := tx.QueryRowContext(ctx, `SELECT group_concat(rowid) FROM search WHERE search MATCH ?`,
		strings.Join(slices.Compact(phrases), " ")).Scan(&keys)
	if err != nil || !keys.Valid {
		return nil, err
	}
	matches := map[key]key{}
	for text := range strings.SplitSeq(keys.String, ",") {
		number, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, err
		}
		k := key(number)
		if first := matches[k.conversation()]; first <= k.conversation() || k < first && k != k.conversation() {
			matches[k.conversation()] = k
		}
	}
	return matches, nil
}

func describeMatch(ctx context.Context, tx *sql.Tx, match key, w word) (l Listed, err error) {
	var turn Turn
	err = tx.QueryRowContext(ctx, `SELECT c.id, title, pinned, updated, ifnull(m.id, ''), ifnull(content, '')
		FROM conversations c LEFT JOIN messages m ON m.key = ? WHERE c.key = ?`, match, match.conversation()).Scan(
		&l.ID, &l.Title, &l.Pinned, &l.Updated, &l.MessageID, &turn.Content)
	if l.Snippet = snippet(turn.Content, w); err != nil || l.Snippet != "" {
		return l, err
	}
	var a Attachment
	err = each(ctx, tx, `SELECT name, text FROM attachments WHERE message = ? ORDER BY position`, []any{match}, []any{&a.Name, &a.Text}, func() {
		if l.Snippet != "" {
			return
		}
		if l.Snippet = snippet(a.Name, w); l.Snippet == "" {
			if around := snippet(a.Text, w); around != "" {
				l.Snippet = oneLine(a.Name) + ": " + around
			}
		}
	})
	return l, err
}

// snippet returns one line of a text round a word, as it was written, or "" if the word is not there.
func snippet(text string, w word) string {
	at := locate(text, w)
	if at < 0 {
		return ""
	}
	start := at
	for range snippetBefore {
		_, size := utf8.DecodeLastRuneInString(text[:start])
		start -= size
	}
	end := at + len(fmt.Sprintf("%.*s", snippetAfter, text[at:]))
	if space := strings.IndexAny(text[start:at], " \n"); start > 0 && space >= 0 {
		start += space
	}
	line := oneLine(text[start:end])
	if start > 0 {
		line = "…" + line
	}
	if end < len(text) {
		line += "…"
	}
	return line
}

// locate returns where a word starts in a text that is not folded, or -1. It folds only as much as it must.
func locate(text string, w word) int {
	const step = 2 << 10 // bytes; each piece overlaps the next by more than a query
	boundary := func(at int) int {
		for at < len(text) && !utf8.RuneStart(text[at]) {
			at++
		}
		return min(at, len(text))
	}
	for start := 0; start < len(text); start = boundary(start + step) {
		end := boundary(start + step + utf8.UTFMax*len(w.text))
		if found := w.indexIn(fold(text[start:end])); found >= 0 {
			return boundary(start + sort.Search(end-start, func(n int) bool { return len(fold(text[start:boundary(start+n)])) >= found }))
		}
	}
	return -1
}
