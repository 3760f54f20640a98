package backend

import (
	"context"
	"errors"
	"fmt"
	"sort"
	"strings"

	"sluice/engine/generate"
	"sluice/history"
)

// framed returns a user's message as the model reads it: its files, and then what was written about them.
func framed(text string, attachments []Attachment) string {
	var parts []string
	for _, a := range attachments {
		tag := "file"
		for n := 2; strings.Contains(a.Text, "</"+tag+">"); n *= 2 { // so that no text can end its own frame
			tag = fmt.Sprint("file-", n)
		}
		parts = append(parts, fmt.Sprintf("<%s name=%q>\n%s\n</%[1]s>", tag, a.Name, strings.TrimSuffix(a.Text, "\n")))
	}
	if text != "" {
		parts = append(parts, text)
	}
	return strings.Join(parts, "\n\n")
}

// messagesOf returns turns as a template needs them, with alternating roles: a reply that has no text is left out, and
// the user's messages on either side of it become one.
func messagesOf(system string, turns []Turn) (messages []Message) {
	if system != "" {
		messages = append(messages, Message{Role: "system", Content: system})
	}
	for _, turn := range turns {
		text := framed(turn.Content, turn.Attachments)
		switch last := len(messages) - 1; {
		case turn.Role == history.Assistant && strings.TrimSpace(text) == "":
		case last >= 0 && messages[last].Role == turn.Role:
			messages[last].Content += "\n\n" + text
		default:
			messages = append(messages, Message{Role: turn.Role, Content: text, Reasoning: turn.Reasoning})
		}
	}
	return messages
}

// turnsToOmit returns how many of the first turns to leave out, so that a prompt and a reply fit in limit tokens.
//
// Moving the cut makes the model read everything after it again. So the last reply's cut is kept while it leaves a
// quarter of the context for the reply, and a new one frees half.
func (b *Backend) turnsToOmit(ctx context.Context, c Conversation, turns []Turn, request Request, limit int) (omitted int, err error) {
	fits := func(omitted, most int) bool {
		request.Messages = messagesOf(c.System, turns[omitted:])
		if err != nil || request.TextBytes() > generate.MaxTextBytes {
			return false
		}
		var tokens int
		tokens, err = b.CountTokens(ctx, c.Model, request)
		if _, noRoom := errors.AsType[*FullError](err); noRoom {
			err = nil
			return false
		}
		return tokens <= most
	}
	room := limit / 4
	if request.MaxTokens > 0 {
		room = min(room, request.MaxTokens)
	}
	if fits(0, limit-room) {
		return 0, err
	}
	var cuts []int // a prompt starts with a user's message
	previous := 0
	for i, turn := range turns {
		if turn.Role == history.User {
			cuts = append(cuts, i)
		} else if f := turn.Figures; f != nil && turn.Status != history.Full && f.Omitted >= 0 && f.Omitted < i {
			previous = f.Omitted
		}
	}
	if previous > 0 && turns[previous].Role == history.User && fits(previous, limit-room) {
		return previous, err
	}
	return cuts[sort.Search(len(cuts)-1, func(i int) bool { return fits(cuts[i], limit/2) })], err
}
