package window

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"sluice/app/backend"
)

// Chats is the page's hold on conversations.
type Chats struct{ app *App }

// List returns conversations, or those that match a query.
func (c *Chats) List(query string, offset, limit int) ([]backend.Listed, error) {
	defer c.app.change(func(*State) {}) // a damaged database leaves a notice
	return c.app.backend().Conversations(c.app.ctx, query, offset, limit)
}

// Thread returns a conversation's chosen branch.
func (c *Chats) Thread(id string) (*backend.Thread, error) {
	return c.app.backend().Thread(c.app.ctx, id)
}

// Branch chooses the branch through a message.
func (c *Chats) Branch(message string) (*backend.Thread, error) {
	return c.app.backend().ChooseBranch(c.app.ctx, message)
}

// Update saves a conversation's title, pin and settings.
func (c *Chats) Update(conversation backend.Conversation) error {
	return c.app.backend().UpdateConversation(c.app.ctx, conversation)
}

// Delete stops a conversation's reply and deletes it.
func (c *Chats) Delete(id string) error {
	c.app.stopReplies(func(r Reply) bool { return r.Conversation == id })
	return c.app.backend().DeleteConversation(c.app.ctx, id)
}

// Restore undoes Delete.
func (c *Chats) Restore(id string) error { return c.app.backend().RestoreConversation(c.app.ctx, id) }

// Ask stores a message, and starts its reply: the thread's last turn, which reply events then follow.
func (c *Chats) Ask(question backend.Question) (*backend.Thread, error) {
	a := c.app
	thread, err := a.backend().Ask(a.ctx, question)
	if err != nil {
		return nil, err
	}
	reply := Reply{ID: thread.Turns[len(thread.Turns)-1].ID, Conversation: thread.Conversation.ID}
	ctx, forget := a.cancellable(reply.ID)
	a.change(func(s *State) { s.Replies, s.LoadError = append(s.Replies, reply), "" })
	a.spawn(func() {
		defer forget()
		out := newStream(reply.ID, func(update Update) { a.emit("reply", update) })
		stage := ""
		turn, _, err := a.backend().Answer(ctx, reply.ID, backend.AnswerOptions{Load: a.loadOptions()}, backend.ReplyObserver{
			Text: out.text, Reasoning: out.reasoning,
			Progress: func(p backend.Progress) {
				if out.progress(p); p.Stage != stage {
					stage = p.Stage
					a.change(func(*State) {}) // the model may have gone or come
				}
			},
		})
		out.finish(turn, err)
		a.change(func(s *State) { s.Replies = slices.DeleteFunc(s.Replies, func(r Reply) bool { return r == reply }) })
	})
	return thread, nil
}

// Stop ends a reply. Its last update still arrives.
func (c *Chats) Stop(reply string) { c.app.cancel(reply) }

func (a *App) stopReplies(which func(Reply) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, reply := range a.state.Replies {
		if cancel, running := a.cancels[reply.ID]; running && which(reply) {
			cancel()
		}
	}
}

// PickFiles asks for files to attach.
func (c *Chats) PickFiles() ([]string, error) {
	return c.app.desktop.PickFiles("Attach text, code or PDF files")
}

// Attach reads a file's text.
func (c *Chats) Attach(path string) (*backend.Attachment, error) {
	return c.app.backend().ReadAttachment(c.app.ctx, path)
}

// CountTokens says how long a text is to a model.
func (c *Chats) CountTokens(model, text string) (int, error) {
	return c.app.backend().CountTokens(c.app.ctx, model, backend.Request{Prompt: text})
}

// ThinkingChoices returns what a conversation with a model can set its thinking to.
func (c *Chats) ThinkingChoices(model string) (names []string, err error) {
	choices, err := c.app.backend().ThinkingChoices(c.app.ctx, model)
	names = make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return names, err
}

var exportExtensions = map[string]string{"markdown": ".md", "json": ".json"}

// Export asks where to write some conversations, or all if none is named. It returns the path, or "" after a cancel.
func (c *Chats) Export(ids []string, format, title string) (string, error) {
	name := strings.Map(func(r rune) rune {
		if r < ' ' || strings.ContainsRune(`/\:`, r) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%.60s", title))
	path, err := c.app.desktop.PickSavePath("Export", strings.Trim(name, " .")+exportExtensions[format])
	if err != nil || path == "" {
		return "", err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600))
	if err != nil {
		return "", fmt.Errorf("%s cannot be written (%w): choose another folder", path, err)
	}
	defer func() { _ = file.Cleanup() }() // a failed export leaves any earlier file as it was
	if err := c.app.backend().ExportConversations(c.app.ctx, ids, format, file); err != nil {
		return "", err
	}
	return path, file.CloseAtomicallyReplace()
}

// Imported counts the conversations of an export that were new, and that were here already.
type Imported struct {
	Added   int `json:"added"`
	Skipped int `json:"skipped"`
}

// Import asks for JSON exports, and adds their conversations. It returns nil after a cancel.
func (c *Chats) Import() (*Imported, error) {
	paths, err := c.app.desktop.PickFiles("Import conversations from JSON")
	if err != nil || len(paths) == 0 {
		return nil, err
	}
	var total Imported
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		added, skipped, err := c.app.backend().ImportConversations(c.app.ctx, file)
		if file.Close(); err != nil {
			return nil, err
		}
		total.Added, total.Skipped = total.Added+added, total.Skipped+skipped
	}
	return &total, nil
}
