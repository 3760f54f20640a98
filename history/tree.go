package history

import (
	"context"
	"database/sql"
	"errors"
	"slices"
)

// ErrNotFound is returned for a conversation or a message that is not in the history.
var ErrNotFound = errors.New("that conversation or message is not in the history, so it may have been deleted: choose another, or start a new one")

// tree is a whole conversation, as one transaction sees it.
type tree struct {
	Conversation
	key      key
	nodes    []*node         // by key, so parents come first
	children map[key][]*node // oldest first
}

type node struct {
	Turn
	key, parent key
	chosen      bool
}

// findKey returns the key that a query selects.
func findKey(ctx context.Context, tx *sql.Tx, query, id string) (found key, err error) {
	if err = tx.QueryRowContext(ctx, query, id).Scan(&found); errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return found, err
}

func conversationKey(ctx context.Context, tx *sql.Tx, id string) (key, error) {
	return findKey(ctx, tx, `SELECT key FROM conversations WHERE id = ? AND deleted IS NULL`, id)
}

func messageKey(ctx context.Context, tx *sql.Tx, id string) (key, error) {
	return findKey(ctx, tx, `SELECT key FROM messages WHERE id = ?`, id)
}

func treeOfConversation(ctx context.Context, tx *sql.Tx, id string) (*tree, error) {
	k, err := conversationKey(ctx, tx, id)
	if err != nil {
		return nil, err
	}
	return readTree(ctx, tx, k)
}

func treeOfMessage(ctx context.Context, tx *sql.Tx, id string) (*tree, *node, error) {
	k, err := messageKey(ctx, tx, id)
	if err != nil {
		return nil, nil, err
	}
	t, err := readTree(ctx, tx, k.conversation())
	if err != nil {
		return nil, nil, err
	}
	return t, t.at(k), nil
}

func readTree(ctx context.Context, tx *sql.Tx, k key) (*tree, error) {
	t := &tree{key: k, children: map[key][]*node{}}
	err := tx.QueryRowContext(ctx, `SELECT id, pinned, created, updated, title, model, sampling, max_tokens, thinking, drop_oldest, system
		FROM conversations WHERE key = ? AND deleted IS NULL`, k).Scan(
		&t.ID, &t.Pinned, &t.Created, &t.Updated, &t.Title, &t.Model, asJSON{&t.Sampling}, &t.MaxTokens, &t.Thinking, &t.DropOldest, &t.System)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, ErrNotFound
	} else if err != nil {
		return nil, err
	}

	n, whole := node{}, true
	err = each(ctx, tx, `SELECT key, id, parent, chosen, role, status, created, model, error, figures, content, reasoning
		FROM messages WHERE key BETWEEN ? AND ? ORDER BY key`, []any{k, k.last()},
		[]any{&n.key, &n.ID, &n.parent, &n.chosen, &n.Role, &n.Status, &n.Created, &n.Model, &n.Error, asJSON{&n.Figures}, &n.Content, &n.Reasoning},
		func() {
			whole = whole && n.key == t.nextKey() && n.parent >= k && n.parent < n.key
			t.link(new(n))
			n = node{}
		})
	if err != nil {
		return nil, err
	}
	var owner key
	var a Attachment
	err = each(ctx, tx, `SELECT message, name, bytes, tokens, text FROM attachments WHERE message BETWEEN ? AND ? ORDER BY message, position`,
		[]any{k, k.last()}, []any{&owner, &a.Name, &a.Bytes, &a.Tokens, &a.Text}, func() {
			if whole = whole && owner > k && owner < t.nextKey(); whole {
				t.at(owner).Attachments = append(t.at(owner).Attachments, a)
			}
		})
	if err == nil && !whole {
		err = errDamaged
	}
	return t, err
}

func (t *tree) nextKey() key { return t.key + key(len(t.nodes)) + 1 }

// at returns the message that has a key, or nil for the conversation's own.
func (t *tree) at(k key) *node {
	if k == t.key {
		return nil
	}
	return t.nodes[k-t.key-1]
}

func (t *tree) link(n *node) {
	n.Attachments = append([]Attachment{}, n.Attachments...)
	t.nodes = append(t.nodes, n)
	t.children[n.parent] = append(t.children[n.parent], n)
}

// chosenChild falls back on the newest, and is nil at the end of a branch.
func (t *tree) chosenChild(parent key) (child *node) {
	for _, child = range t.children[parent] {
		if child.chosen {
			break
		}
	}
	return child
}

// end returns the last message of the chosen branch, or nil if there is none.
func (t *tree) end() (last *node) {
	for n := t.chosenChild(t.key); n != nil; n = t.chosenChild(n.key) {
		last = n
	}
	return last
}

// threadTo returns the branch that ends with a message.
func (t *tree) threadTo(last *node) *Thread {
	thread := &Thread{Conversation: t.Conversation, Turns: []Turn{}}
	for n := last; n != nil; n = t.at(n.parent) {
		turn := n.Turn
		for _, sibling := range t.children[n.parent] {
			turn.Siblings = append(turn.Siblings, sibling.ID)
		}
		thread.Turns = append(thread.Turns, turn)
	}
	slices.Reverse(thread.Turns)
	return thread
}

// choose makes the chosen branch go through a message. The choices below it stay as they are.
func (t *tree) choose(ctx context.Context, tx *sql.Tx, through *node) error {
	for n := through; n != nil; n = t.at(n.parent) {
		if n.chosen {
			continue
		}
		for _, sibling := range t.children[n.parent] {
			sibling.chosen = sibling == n
		}
		if _, err := tx.ExecContext(ctx, `UPDATE messages SET chosen = (key = ?1) WHERE parent = ?2 AND (chosen OR key = ?1)`, n.key, n.parent); err != nil {
			return err
		}
	}
	return nil
}

// plant stores a conversation that has no messages yet.
func plant(ctx context.Context, tx *sql.Tx, c Conversation) (*tree, error) {
	t := &tree{Conversation: c, children: map[key][]*node{}}
	err := tx.QueryRowContext(ctx, `INSERT INTO conversations (key, id, pinned, created, updated, title, model, sampling, max_tokens, thinking, drop_oldest, system)
		VALUES ((SELECT ifnull(max(key), 0) FROM conversations) + ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING key`, keysPerConversation,
		c.ID, c.Pinned, c.Created, c.Updated, c.Title, c.Model, asJSON{c.Sampling}, c.MaxTokens, c.Thinking, c.DropOldest, c.System).Scan(&t.key)
	if err != nil {
		return nil, err
	}
	return t, index(ctx, tx, t.key, c.Title)
}

// add stores a message, and gives it its key.
func (t *tree) add(ctx context.Context, tx *sql.Tx, n *node) error {
	if n.key = t.nextKey(); n.key > t.key.last() {
		return errors.New("this conversation can hold no more messages: start a new one")
	}
	t.link(n)
	_, err := tx.ExecContext(ctx, `INSERT INTO messages (key, id, parent, chosen, role, status, created, model, error, figures, content, reasoning)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		n.key, n.ID, n.parent, n.chosen, n.Role, n.Status, n.Created, n.Model, n.Error, asJSON{n.Figures}, n.Content, n.Reasoning)
	if err != nil || n.Status == Running { // which is indexed when it ends
		return err
	}
	for position, a := range n.Attachments {
		_, err := tx.ExecContext(ctx, `INSERT INTO attachments (message, position, name, bytes, tokens, text) VALUES (?, ?, ?, ?, ?, ?)`,
			n.key, position, a.Name, a.Bytes, a.Tokens, a.Text)
		if err != nil {
			return err
		}
	}
	return index(ctx, tx, n.key, n.searchedTexts()...)
}

// Thread returns a conversation's chosen branch.
func (s *Store) Thread(ctx context.Context, id string) (thread *Thread, err error) {
	s.settleOrphans(ctx)
	err = s.read(ctx, func(tx *sql.Tx) error {
		t, err := treeOfConversation(ctx, tx, id)
		if err == nil {
			thread = t.threadTo(t.end())
		}
		return err
	})
	return thread, err
}

// Choose makes the branch through a message the chosen one, down to where it was last left, and returns it.
func (s *Store) Choose(ctx context.Context, messageID string) (thread *Thread, err error) {
	s.settleOrphans(ctx)
	err = s.write(ctx, func(tx *sql.Tx) error {
		t, n, err := treeOfMessage(ctx, tx, messageID)
		if err == nil {
			err = t.choose(ctx, tx, n)
			thread = t.threadTo(t.end())
		}
		return err
	})
	return thread, err
}
