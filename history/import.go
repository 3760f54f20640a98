package history

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// Import adds the conversations of a JSON export: all of them, or none if one is unsound or is refused by check.
//
// Nothing that the history has is changed. A conversation that it has already gains only the messages that it lacks,
// and is skipped if it lacks none.
func (s *Store) Import(ctx context.Context, data []byte, check func(Conversation) error) (added, skipped int, err error) {
	conversations, err := parseExport(data, check)
	if err != nil {
		return 0, 0, err
	}
	err = s.write(ctx, func(tx *sql.Tx) error {
		added = 0
		for _, e := range conversations {
			changed, err := merge(ctx, tx, e)
			if err != nil {
				return err
			}
			if changed {
				added++
			}
		}
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	return added, len(conversations) - added, nil
}

func parseExport(data []byte, check func(Conversation) error) ([]exported, error) {
	const remedy = "choose a file that Sluice exported as JSON"
	var file struct {
		Format        string     `json:"format"`
		Version       int        `json:"version"`
		Conversations []exported `json:"conversations"`
	}
	// A value of the wrong type does not stop the others from being read, so a newer version is recognized.
	switch err := json.Unmarshal(data, &file); {
	case file.Format == formatName && file.Version > formatVersion:
		return nil, fmt.Errorf("the file is of version %d, from a newer Sluice, and this one reads up to version %d: update Sluice",
			file.Version, formatVersion)
	case err != nil:
		return nil, fmt.Errorf("the file cannot be read as conversations (%w): %s", err, remedy)
	case file.Format != formatName || file.Version < 1 || file.Conversations == nil:
		return nil, errors.New("the file is JSON, but holds no conversations of Sluice's: " + remedy)
	}
	for i := range file.Conversations {
		e := &file.Conversations[i]
		if err := cmp.Or(e.arrange(), check(e.Conversation)); err != nil {
			return nil, fmt.Errorf("nothing was imported, because of conversation %d (%.60q): %w", i+1, e.Title, err)
		}
	}
	return file.Conversations, nil
}

// arrange checks that the messages form a tree, and puts parents before their children, keeping the order of siblings.
func (e *exported) arrange() error {
	unsound := func(format string, arguments ...any) error {
		return fmt.Errorf(format+": mend the file, or export it again", arguments...)
	}
	if e.ID == "" {
		return unsound("it has no id")
	}
	roles, children := map[string]string{}, map[string][]exportedMessage{}
	for _, m := range e.Messages {
		switch {
		case m.ID == "" || roles[m.ID] != "":
			return unsound("the message id %.40q is empty or is used twice", m.ID)
		case m.Role != User && m.Role != Assistant:
			return unsound("message %.40q has the role %.40q, not user or assistant", m.ID, m.Role)
		case m.Role == User && m.Status != "", !slices.Contains([]string{"", Running, Finished, Stopped, Failed, Interrupted, Full}, m.Status):
			return unsound("message %.40q cannot have the status %.40q", m.ID, m.Status)
		case m.Role == Assistant && m.Status == "":
			m.Status = Finished
		case m.Status == Running:
			m.Status = Interrupted
		}
		m.Siblings = nil
		roles[m.ID], children[m.Parent] = m.Role, append(children[m.Parent], m)
	}
	for _, m := range e.Messages {
		switch {
		case m.Parent != "" && roles[m.Parent] == "":
			return unsound("the parent of message %.40q is missing", m.ID)
		case m.Role == Assistant && roles[m.Parent] != User:
			return unsound("reply %.40q follows no message of a user", m.ID)
		}
	}
	ordered := children[""]
	for i := 0; i < len(ordered); i++ {
		ordered = append(ordered, children[ordered[i].ID]...)
	}
	if len(ordered) < len(e.Messages) {
		return unsound("some of its messages are their own ancestors, in a cycle")
	}
	e.Messages, e.Title = ordered, strings.TrimSpace(fmt.Sprintf("%.*s", maxTitleLength, oneLine(e.Title)))
	if e.Title == "" && len(ordered) > 0 {
		e.Title = titleOf(ordered[0].Content, ordered[0].Attachments)
	}
	e.Title = cmp.Or(e.Title, titleOf("", nil))
	return nil
}

// merge stores what the history lacks of a conversation, and reports whether there was any.
func merge(ctx context.Context, tx *sql.Tx, e exported) (changed bool, err error) {
	restored, err := column[key](ctx, tx, `UPDATE conversations SET deleted = NULL WHERE id = ? AND deleted IS NOT NULL RETURNING key`, e.ID)
	if err != nil {
		return false, err
	}
	t, err := treeOfConversation(ctx, tx, e.ID)
	isNew := errors.Is(err, ErrNotFound)
	if isNew {
		t, err = plant(ctx, tx, e.Conversation)
	}
	if err != nil {
		return false, err
	}
	keys, decided := map[string]key{"": t.key}, map[key]bool{}
	for _, n := range t.nodes {
		keys[n.ID], decided[n.parent] = n.key, true
	}
	had := len(t.nodes)
	for _, m := range e.Messages {
		if keys[m.ID] != 0 {
			continue
		}
		n := &node{Turn: m.Turn, parent: keys[m.Parent]}
		if n.chosen = m.Chosen && !decided[n.parent]; n.chosen {
			decided[n.parent] = true
		}
		if err := t.add(ctx, tx, n); err != nil {
			if failure, ok := errors.AsType[*sqlite.Error](err); ok && failure.Code() == sqlite3.SQLITE_CONSTRAINT_UNIQUE {
				err = fmt.Errorf("nothing was imported, because message %.40q is in two conversations: mend the file, or export it again", m.ID)
			}
			return false, err
		}
		keys[m.ID] = n.key
	}
	if !isNew && len(t.nodes) > had {
		_, err = tx.ExecContext(ctx, `UPDATE conversations SET updated = max(updated, ?) WHERE key = ?`, e.Updated, t.key)
	}
	return isNew || len(restored) > 0 || len(t.nodes) > had, err
}
