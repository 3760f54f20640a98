package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"sluice/engine/generate"
	"sluice/history"
)

// The history's descriptions of a conversation are the backend's too.
type (
	// Conversation is a conversation's title and settings.
	Conversation = history.Conversation
	// Sampling is a conversation's [generate.Sampling], and converts to it.
	Sampling = history.Sampling
	// Listed is a conversation in a list.
	Listed = history.Listed
	// Thread is a conversation's chosen branch.
	Thread = history.Thread
	// Turn is one message of a conversation.
	Turn = history.Turn
	// Figures are a reply's measurements.
	Figures = history.Figures
	// Attachment is the text of a file that was sent with a message.
	Attachment = history.Attachment
	// Question is a message to add, or a reply to ask for again.
	Question = history.Question
)

// maxImportBytes limits a file of conversations, which is checked whole before any of it is stored.
const maxImportBytes = 256 << 20

// lazyHistory lets a backend that never chats leave the history alone.
type lazyHistory struct {
	once      sync.Once
	store     *history.Store
	answering sync.RWMutex // read-held by each Answer
}

func (b *Backend) history() *history.Store {
	b.chats.once.Do(func() { b.chats.store = history.New(b.config.Home, b.notify) })
	return b.chats.store
}

// closeHistory waits for cancelled replies to be saved.
func (b *Backend) closeHistory() {
	b.chats.answering.Lock()
	defer b.chats.answering.Unlock()
	b.history().Close()
}

// Conversations lists up to limit conversations, or all if that is 0: the pinned ones first, then the newest. With a
// query it lists those that have all of its words in their title or in one message.
func (b *Backend) Conversations(ctx context.Context, query string, offset, limit int) ([]Listed, error) {
	return b.history().List(ctx, query, offset, limit)
}

// NewestConversation returns the id of the conversation that had a message last, or "" if there is none.
func (b *Backend) NewestConversation(ctx context.Context) (string, error) {
	return b.history().Newest(ctx)
}

// Thread returns a conversation's chosen branch.
func (b *Backend) Thread(ctx context.Context, id string) (*Thread, error) {
	return b.history().Thread(ctx, id)
}

// ChooseBranch chooses the branch through a message, down to where it was last left.
func (b *Backend) ChooseBranch(ctx context.Context, messageID string) (*Thread, error) {
	return b.history().Choose(ctx, messageID)
}

// UpdateConversation stores a conversation's title, pin, system prompt, sampling, token limit, thinking and DropOldest.
func (b *Backend) UpdateConversation(ctx context.Context, c Conversation) error {
	if err := checkConversation(c); err != nil {
		return err
	}
	return b.history().Update(ctx, c)
}

func checkConversation(c Conversation) error {
	request := Request{
		Messages: []Message{{Content: c.System}}, Thinking: generate.Thinking(c.Thinking),
		Sampling: generate.Sampling(c.Sampling), MaxTokens: c.MaxTokens,
	}
	return cmp.Or(request.Validate(), checkEncoding(&request), checkEncoding(&Request{Prompt: c.Title}))
}

// DeleteConversation hides a conversation, and erases it after [history.UndoTime]. The cached prefixes that only it used
// go at once.
func (b *Backend) DeleteConversation(ctx context.Context, id string) error {
	err := b.history().Delete(ctx, id)
	if err == nil {
		b.forgetPrefixes(id)
	}
	return err
}

// RestoreConversation undoes DeleteConversation.
func (b *Backend) RestoreConversation(ctx context.Context, id string) error {
	return b.history().Restore(ctx, id)
}

// ExportConversations writes conversations, or all if there are no ids: as "markdown", their chosen branches, or as
// "json", everything.
func (b *Backend) ExportConversations(ctx context.Context, ids []string, format string, w io.Writer) error {
	return b.history().Export(ctx, ids, format, w)
}

// ImportConversations adds all the conversations of a JSON export, or none. One that the history has already gains the
// messages that it lacks, and is skipped if it lacks none.
func (b *Backend) ImportConversations(ctx context.Context, r io.Reader) (added, skipped int, err error) {
	tooLarge := fmt.Errorf("the file is larger than the limit of %d MiB: export fewer conversations at a time", maxImportBytes>>20)
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > maxImportBytes {
			return 0, 0, tooLarge
		}
	}
	switch data, err := io.ReadAll(io.LimitReader(DecodeText(r), maxImportBytes+1)); {
	case err != nil:
		return 0, 0, fmt.Errorf("the file cannot be read as text (%w): choose a file that Sluice exported as JSON", err)
	case len(data) > maxImportBytes:
		return 0, 0, tooLarge
	default:
		return b.history().Import(ctx, data, checkConversation)
	}
}

// Ask stores a question and an empty running reply, which is the thread's last turn. [Backend.Answer] must follow.
func (b *Backend) Ask(ctx context.Context, q Question) (*Thread, error) {
	if q.Conversation.ID == "" {
		if q.Conversation.Model == "" {
			return nil, errors.New("the conversation has no model: choose one first")
		}
		if err := checkConversation(q.Conversation); err != nil {
			return nil, err
		}
	}
	alone := Request{Messages: []Message{{Content: framed(q.Text, q.Attachments)}}}
	if err := cmp.Or(alone.Validate(), checkEncoding(&alone)); err != nil {
		return nil, err
	}
	return b.history().Ask(ctx, q)
}
