package history

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
)

// claimed is a running reply of this store's.
type claimed struct {
	lock  *flock.Flock
	begun atomic.Bool
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// Ask stores a question and an empty running reply to it, which is the last turn of the branch that it chooses and
// returns. The caller must Begin and Finish that reply.
func (s *Store) Ask(ctx context.Context, q Question) (thread *Thread, err error) {
	s.settleOrphans(ctx)
	reply := Turn{ID: newID(), Role: Assistant, Status: Running, Created: time.Now().UnixMilli()}
	err = s.write(ctx, func(tx *sql.Tx) error {
		t, err := conversationFor(ctx, tx, q, reply.Created)
		if err != nil {
			return err
		}
		asked, err := t.addQuestion(ctx, tx, q, reply.Created)
		if err != nil {
			return err
		}
		reply.Model = t.Model
		n := &node{Turn: reply, parent: asked}
		if err := cmp.Or(t.add(ctx, tx, n), s.claim(reply.ID)); err != nil {
			return err
		}
		thread = t.threadTo(n)
		return t.choose(ctx, tx, n)
	})
	if err != nil {
		s.release(reply.ID)
		return nil, err
	}
	return thread, nil
}

// conversationFor starts a question's conversation, or marks it as the one that was used last.
func conversationFor(ctx context.Context, tx *sql.Tx, q Question, now int64) (*tree, error) {
	c := q.Conversation
	if c.ID == "" {
		c.ID, c.Created, c.Updated, c.Title = newID(), now, now, cmp.Or(oneLine(c.Title), titleOf(q.Text, q.Attachments))
		return plant(ctx, tx, c)
	}
	t, err := treeOfConversation(ctx, tx, c.ID)
	if err != nil {
		return nil, err
	}
	t.Model, t.Updated = cmp.Or(c.Model, t.Model), now
	_, err = tx.ExecContext(ctx, `UPDATE conversations SET model = ?, updated = ? WHERE key = ?`, t.Model, t.Updated, t.key)
	return t, err
}

// addQuestion returns the key of the message to be answered.
func (t *tree) addQuestion(ctx context.Context, tx *sql.Tx, q Question, now int64) (key, error) {
	n := &node{Turn: Turn{ID: newID(), Role: User, Content: q.Text, Attachments: q.Attachments, Created: now}, parent: t.key}
	replaced := slices.IndexFunc(t.nodes, func(n *node) bool { return n.ID == q.Replace })
	switch last := t.end(); {
	case replaced >= 0 && t.nodes[replaced].Role == Assistant:
		return t.nodes[replaced].parent, nil
	case replaced >= 0:
		n.parent = t.nodes[replaced].parent
	case q.Replace != "":
		return 0, ErrNotFound
	case last != nil && last.Status == Running:
		return 0, errors.New("a reply is still being written in this conversation: wait for it, or stop it")
	case last != nil:
		n.parent = last.key
	}
	if strings.TrimSpace(q.Text) == "" && len(q.Attachments) == 0 {
		return 0, errors.New("the message is empty: write something, or attach a file")
	}
	err := t.add(ctx, tx, n)
	return n.key, err
}

// Begin returns the branch that ends with a reply from Ask, whether or not it is still the chosen one. It does so once.
// If it fails, the reply reads as interrupted.
func (s *Store) Begin(ctx context.Context, id string) (thread *Thread, err error) {
	if held, ok := s.writing.Load(id); !ok || held.(*claimed).begun.Swap(true) {
		return nil, errors.New("that reply is not waiting to be written: regenerate it")
	}
	err = s.read(ctx, func(tx *sql.Tx) error {
		t, n, err := treeOfMessage(ctx, tx, id)
		if err == nil {
			thread = t.threadTo(n)
		}
		return err
	})
	if err != nil {
		s.release(id)
	}
	return thread, err
}

// Save stores the text of a running reply so far.
func (s *Store) Save(ctx context.Context, id, content, reasoning string) error {
	return s.write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE messages SET content = ?, reasoning = ? WHERE id = ? AND status = 'running'`, content, reasoning, id)
		return err
	})
}

// Finish stores a running reply's text, status, error and figures for good. If it fails, the reply reads as interrupted.
func (s *Store) Finish(ctx context.Context, reply Turn) error {
	defer s.release(reply.ID)
	return s.write(ctx, func(tx *sql.Tx) error {
		finished, err := column[key](ctx, tx, `UPDATE messages SET content = ?, reasoning = ?, status = ?, error = ?, figures = ?
			WHERE id = ? AND status = 'running' RETURNING key`,
			reply.Content, reply.Reasoning, reply.Status, reply.Error, asJSON{reply.Figures}, reply.ID)
		if err != nil || len(finished) == 0 {
			return cmp.Or(err, ErrNotFound)
		}
		return index(ctx, tx, finished[0], reply.Content)
	})
}

func (s *Store) replyLock(id string) *flock.Flock {
	return flock.New(filepath.Join(s.lockFolder(), "reply-"+filepath.Base(id)))
}

// claim must come before a running reply is committed, and release after its end is.
func (s *Store) claim(id string) error {
	if _, held := s.writing.Load(id); held {
		return nil
	}
	lock := s.replyLock(id)
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("the reply cannot be saved (%w): check that the data folder can be written to", err)
	}
	s.writing.Store(id, &claimed{lock: lock})
	return nil
}

func (s *Store) release(id string) {
	if held, ok := s.writing.LoadAndDelete(id); ok {
		discard(held.(*claimed).lock)
	}
}

func discard(lock *flock.Flock) {
	os.Remove(lock.Path())
	lock.Close()
}

// settleOrphans marks as interrupted the running replies that nobody is writing. A failure is left for the next time, so
// that a full disk does not stop the history from being read.
func (s *Store) settleOrphans(ctx context.Context) {
	var running []string
	_ = s.read(ctx, func(tx *sql.Tx) (err error) {
		running, err = column[string](ctx, tx, `SELECT id FROM messages WHERE status = 'running'`)
		return err
	})
	for _, id := range running {
		lock := s.replyLock(id)
		if free, _ := lock.TryRLock(); !free {
			continue
		}
		_ = s.write(ctx, func(tx *sql.Tx) error {
			var k key
			var content string
			err := tx.QueryRowContext(ctx, `UPDATE messages SET status = 'interrupted' WHERE id = ? AND status = 'running'
				RETURNING key, content`, id).Scan(&k, &content)
			if err != nil { // such as no row, if it has just been finished
				return err
			}
			return index(ctx, tx, k, content)
		})
		discard(lock)
	}
}
