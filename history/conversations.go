package history

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	// UndoTime is how long a deleted conversation can be restored. Then it is erased.
	UndoTime = time.Minute

	madeTitleLength = 60 // characters
	maxTitleLength  = 200
)

// oneLine turns each run of white space and control characters into a space.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}

// titleOf names a conversation after its first message.
func titleOf(text string, attachments []Attachment) string {
	title := oneLine(fmt.Sprintf("%.*s", 10*madeTitleLength, strings.TrimSpace(text)))
	if title == "" && len(attachments) > 0 {
		title = oneLine(attachments[0].Name)
	}
	if utf8.RuneCountInString(title) <= madeTitleLength {
		return cmp.Or(title, "Untitled")
	}
	title = string([]rune(title)[:madeTitleLength])
	if space := strings.LastIndexByte(title, ' '); space > len(title)/2 {
		title = title[:space]
	}
	return title + "…"
}

// List returns up to limit conversations, or all if that is 0: the pinned ones first, then the newest. With a query it
// returns those that have all of its words in their title or in one message.
func (s *Store) List(ctx context.Context, query string, offset, limit int) (listed []Listed, err error) {
	if offset < 0 || limit < 0 {
		return nil, fmt.Errorf("a list cannot start at %d and hold %d: give numbers from 0 up", offset, limit)
	}
	s.settleOrphans(ctx)
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		if strings.TrimSpace(query) != "" {
			listed, err = search(ctx, tx, query, offset, limit)
			return err
		}
		var l Listed
		listed = []Listed{}
		return each(ctx, tx, `SELECT id, title, pinned, updated FROM conversations `+inListOrder+` LIMIT ? OFFSET ?`,
			[]any{cmp.Or(limit, -1), offset}, []any{&l.ID, &l.Title, &l.Pinned, &l.Updated}, func() { listed = append(listed, l) })
	})
	return listed, err
}

const inListOrder = `WHERE deleted IS NULL ORDER BY pinned DESC, updated DESC, key DESC`

// Newest returns the id of the conversation that had a message last, or "" if there is none.
func (s *Store) Newest(ctx context.Context) (id string, err error) {
	err = s.read(ctx, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, `SELECT ifnull((SELECT id FROM conversations WHERE deleted IS NULL
			ORDER BY updated DESC, key DESC LIMIT 1), '')`).Scan(&id)
	})
	return id, err
}

// Update stores a conversation's title, pin, system prompt, sampling, token limit, thinking and DropOldest.
func (s *Store) Update(ctx context.Context, c Conversation) error {
	title := oneLine(c.Title)
	if length := utf8.RuneCountInString(title); length == 0 || length > maxTitleLength {
		return fmt.Errorf("the title has %d characters: give it from 1 to %d", length, maxTitleLength)
	}
	return s.write(ctx, func(tx *sql.Tx) error {
		k, err := conversationKey(ctx, tx, c.ID)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `UPDATE conversations SET title = ?, pinned = ?, system = ?, sampling = ?, max_tokens = ?,
			thinking = ?, drop_oldest = ? WHERE key = ?`, title, c.Pinned, c.System, asJSON{c.Sampling}, c.MaxTokens, c.Thinking, c.DropOldest, k)
		if err != nil {
			return err
		}
		return index(ctx, tx, k, title)
	})
}

// Delete hides a conversation, and erases it once UndoTime has passed: then, or when the history is next opened.
func (s *Store) Delete(ctx context.Context, id string) error {
	err := s.write(ctx, func(tx *sql.Tx) error {
		k, err := conversationKey(ctx, tx, id)
		if err == nil {
			_, err = tx.ExecContext(ctx, `UPDATE conversations SET deleted = ? WHERE key = ?`, time.Now().UnixMilli(), k)
		}
		return err
	})
	if err == nil {
		s.purgeLater()
	}
	return err
}

// Restore undoes Delete.
func (s *Store) Restore(ctx context.Context, id string) error {
	return s.write(ctx, func(tx *sql.Tx) error {
		_, err := findKey(ctx, tx, `UPDATE conversations SET deleted = NULL WHERE id = ? RETURNING key`, id)
		if errors.Is(err, ErrNotFound) {
			return errors.New("that conversation is not in the history, where a deleted one stays for only a minute: import it, if you have an export")
		}
		return err
	})
}

// purgeLater purges once the conversations that are deleted now can no longer be restored, unless the store has closed.
func (s *Store) purgeLater() {
	time.AfterFunc(UndoTime+time.Second, func() {
		ctx := context.Background()
		_ = s.use(ctx, func(db *sql.DB) error { return s.purge(ctx, db) }) // a failure is left for the next opening
	})
}

// purge erases the conversations whose UndoTime has passed, leaving none of their text in the file or its log.
func (s *Store) purge(ctx context.Context, db *sql.DB) error {
	var due, deleted int
	before := time.Now().Add(-UndoTime).UnixMilli()
	err := db.QueryRowContext(ctx, `SELECT count(*) FILTER (WHERE deleted <= ?), count(*) FROM conversations WHERE deleted IS NOT NULL`,
		before).Scan(&due, &deleted)
	if due < deleted {
		s.purgeLater()
	}
	if err != nil || due == 0 {
		return err
	}
	err = transact(ctx, db, nil, func(tx *sql.Tx) error {
		keys, err := column[key](ctx, tx, `DELETE FROM conversations WHERE deleted <= ? RETURNING key`, before)
		for _, k := range keys {
			if err == nil {
				_, err = tx.ExecContext(ctx, `DELETE FROM messages WHERE key BETWEEN ?1 AND ?2;
					DELETE FROM attachments WHERE message BETWEEN ?1 AND ?2;
					DELETE FROM search WHERE rowid BETWEEN ?1 AND ?2`, k, k.last())
			}
		}
		return err
	})
	if err == nil {
		_, err = db.ExecContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`)
	}
	return err
}
