package history

import (
	"bufio"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// The JSON that Export writes and Import reads:
//
//	{"format": "sluice-conversations", "version": 1, "conversations": [
//	  {a Conversation's keys, "messages": [{a Turn's keys, "parent": an id or "", "chosen": among its siblings}, ...]},
//	...]}
const (
	formatName    = "sluice-conversations"
	formatVersion = 1
)

type exported struct {
	Conversation
	Messages []exportedMessage `json:"messages"`
}

type exportedMessage struct {
	Turn
	Parent string `json:"parent"`
	Chosen bool   `json:"chosen"`
}

// Export writes conversations, or all if there are no ids: as "markdown", their chosen branches, or as "json", everything.
func (s *Store) Export(ctx context.Context, ids []string, format string, w io.Writer) error {
	var opening, between, closing string
	var write func(io.Writer, *tree) error
	switch format {
	case "markdown":
		between, write = "\n---\n\n", writeMarkdown
	case "json":
		opening = fmt.Sprintf(`{"format": %q, "version": %d, "conversations": [`+"\n", formatName, formatVersion)
		between, closing, write = ",", "]}\n", writeJSON
	default:
		return fmt.Errorf("there is no format %q: choose markdown or json", format)
	}
	// Damage is an error here: a second try would write an empty export as if it were whole.
	return s.use(ctx, func(db *sql.DB) error {
		return transact(ctx, db, &sql.TxOptions{ReadOnly: true}, func(tx *sql.Tx) error {
			keys, err := exportedKeys(ctx, tx, ids)
			if err != nil {
				return err
			}
			out := bufio.NewWriter(w) // which remembers an error until Flush
			fmt.Fprint(out, opening)
			for i, k := range keys {
				t, err := readTree(ctx, tx, k)
				if err != nil {
					return err
				}
				if i > 0 {
					fmt.Fprint(out, between)
				}
				if err := write(out, t); err != nil {
					return err
				}
			}
			fmt.Fprint(out, closing)
			return out.Flush()
		})
	})
}

func exportedKeys(ctx context.Context, tx *sql.Tx, ids []string) (keys []key, err error) {
	if len(ids) == 0 {
		return column[key](ctx, tx, `SELECT key FROM conversations WHERE deleted IS NULL ORDER BY key`)
	}
	for _, id := range ids {
		k, err := conversationKey(ctx, tx, id)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(keys, k) {
			keys = append(keys, k)
		}
	}
	return keys, nil
}

func writeJSON(w io.Writer, t *tree) error {
	e := exported{Conversation: t.Conversation, Messages: make([]exportedMessage, len(t.nodes))}
	for i, n := range t.nodes {
		e.Messages[i] = exportedMessage{Turn: n.Turn, Chosen: n.chosen}
		if parent := t.at(n.parent); parent != nil {
			e.Messages[i].Parent = parent.ID
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(e)
}

func writeMarkdown(w io.Writer, t *tree) error {
	blocks := []string{"# " + literal(t.Title), time.UnixMilli(t.Created).Format("2006-01-02 15:04")}
	if t.System != "" {
		blocks = append(blocks, "## System", closeFence(t.System))
	}
	for _, turn := range t.threadTo(t.end()).Turns {
		speaker := "You"
		if turn.Role == Assistant {
			speaker = cmp.Or(turn.Model, "Assistant")
		}
		blocks = append(blocks, "## "+literal(speaker))
		for _, a := range turn.Attachments {
			blocks = append(blocks, "Attached: "+literal(a.Name), fenced(a.Text))
		}
		if turn.Reasoning != "" {
			blocks = append(blocks, "> **Reasoning**\n>\n> "+strings.ReplaceAll(turn.Reasoning, "\n", "\n> "))
		}
		if turn.Content != "" {
			blocks = append(blocks, closeFence(turn.Content))
		}
		if turn.Status != "" && turn.Status != Finished {
			blocks = append(blocks, "*("+literal(strings.TrimSuffix(turn.Status+": "+turn.Error, ": "))+")*")
		}
	}
	_, err := fmt.Fprintln(w, strings.Join(blocks, "\n\n"))
	return err
}

var markup = strings.NewReplacer(`\`, `\\`, "`", "\\`", `*`, `\*`, `_`, `\_`, `[`, `\[`, `]`, `\]`, `<`, `\<`, `&`, `\&`, `#`, `\#`, `~`, `\~`, `$`, `\$`)

// literal makes a name or a title one line that Markdown shows as it is.
func literal(text string) string { return markup.Replace(oneLine(text)) }

// fenced makes a code block that nothing in the text can end.
func fenced(text string) string {
	longest, run := 2, 0
	for _, r := range text {
		if run++; r != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	fence := strings.Repeat("`", longest+1)
	return fence + "\n" + strings.TrimSuffix(text, "\n") + "\n" + fence
}

// closeFence ends a code block that a message left open, which would swallow the messages after it. An indented one is
// taken to be in a list, where the next heading ends it.
func closeFence(text string) string {
	open := ""
	for line := range strings.Lines(text) {
		if open != "" {
			if bare := strings.TrimSpace(line); strings.HasPrefix(bare, open) && strings.Trim(bare, open[:1]) == "" {
				open = ""
			}
		} else if strings.HasPrefix(line, "```") || strings.HasPrefix(line, "~~~") {
			if info := strings.TrimLeft(line, line[:1]); line[0] == '~' || !strings.Contains(info, "`") {
				open = line[:len(line)-len(info)]
			}
		}
	}
	return strings.TrimRight(strings.TrimRight(text, "\n")+"\n"+open, "\n")
}
