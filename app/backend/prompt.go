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
	if previous := lastCut(turns); previous > 0 && fits(previous, limit-room) {
		return previous, err
	}
	var cuts []int // a prompt starts with a user's message
	for i, turn := range turns {
		if turn.Role == history.User {
			cuts = append(cuts, i)
		}
	}
	return cuts[sort.Search(len(cuts)-1, func(i int) bool { return fits(cuts[i], limit/2) })], err
}

// lastCut returns how many turns the last reply's prompt left out.
func lastCut(turns []Turn) (omitted int) {
	for i, turn := range turns {
		if f := turn.Figures; turn.Role != history.User && f != nil && turn.Status != history.Full && f.Omitted >= 0 && f.Omitted < i {
			omitted = f.Omitted
		}
	}
	if turns[omitted].Role != history.User {
		return 0
	}
	return omitted
}

// With bounded KV only the text of a conversation grows, which takes memory and time in every turn.
const (
	// windowBytesPerToken is twice what is typical, so that the text which is kept still fills the window.
	windowBytesPerToken = 8
	// The text grows to cutRatio times what a cut keeps, since the model reads that again, and at least to leastCutBytes.
	cutRatio      = 4
	leastCutBytes = 256 << 10
	keptTurns     = 500
)

func keptBytes(window int) int { return min(window*windowBytesPerToken, generate.MaxTextBytes/2) }

// turnsPastWindow returns how many of the first turns to leave out for a model with bounded KV.
func turnsPastWindow(turns []Turn, window int) int {
	previous := lastCut(turns)
	most := min(max(cutRatio*keptBytes(window), leastCutBytes), generate.MaxTextBytes)
	if len(turns)-previous <= cutRatio*keptTurns && textBytes(turns[previous:]) <= most {
		return previous
	}
	return max(previous, newestTurns(turns, keptBytes(window)))
}

// newestTurns returns where the newest turns start that have at most this much text. The last question is among them.
func newestTurns(turns []Turn, most int) (start int) {
	start = len(turns) - 1
	for i := start; i >= max(len(turns)-keptTurns, 0); i-- {
		if most -= textBytes(turns[i : i+1]); most < 0 {
			break
		}
		if turns[i].Role == history.User {
			start = i
		}
	}
	return start
}

func textBytes(turns []Turn) (total int) {
	for _, turn := range turns {
		total += len(turn.Content) + len(turn.Reasoning)
		for _, a := range turn.Attachments {
			total += len(a.Text)
		}
	}
	return total
}
