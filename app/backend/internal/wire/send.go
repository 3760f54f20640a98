package wire

import (
	"bufio"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"sluice/engine/generate"
)

// header is a line of JSON, which a command's texts follow as they are. As JSON a text could take six times its size,
// in buffers that double and are kept, on both sides and outside the budget.
type header struct {
	Command
	TextBytes []int `json:",omitempty"`
}

// Send writes a command.
func Send(w io.Writer, command Command) error {
	h := header{Command: command}
	var texts []string
	for _, text := range h.ownTexts() {
		texts, h.TextBytes, *text = append(texts, *text), append(h.TextBytes, len(*text)), ""
	}
	out := bufio.NewWriter(struct{ io.Writer }{w})
	if err := json.NewEncoder(out).Encode(h); err != nil {
		return err
	}
	for _, text := range texts {
		_, _ = out.WriteString(text) // Flush has the error
	}
	return out.Flush()
}

// Receive reads what [Send] wrote.
func Receive(r *bufio.Reader) (Command, error) {
	var h header
	line, err := r.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &h)
	}
	if err != nil {
		return Command{}, err
	}
	for i, text := range h.ownTexts() {
		var received strings.Builder
		received.Grow(h.TextBytes[i])
		if _, err := io.CopyN(&received, r, int64(h.TextBytes[i])); err != nil {
			return Command{}, err
		}
		*text = received.String()
	}
	return h.Command, nil
}

// ownTexts gives a command a copy of its request, if it has one, and returns the places of that copy's texts.
func (c *Command) ownTexts() []*string {
	var request *generate.Request
	switch {
	case c.Generate != nil:
		c.Generate = new(*c.Generate)
		request = c.Generate
	case c.Count != nil:
		c.Count = new(*c.Count)
		request = &c.Count.Request
	case c.Score != nil:
		c.Score = new(*c.Score)
		request = &c.Score.Request
	default:
		return nil
	}
	request.Messages, request.Tools = slices.Clone(request.Messages), slices.Clone(request.Tools)
	for i, message := range request.Messages {
		request.Messages[i].ToolCalls = slices.Clone(message.ToolCalls)
	}
	return request.Texts()
}
