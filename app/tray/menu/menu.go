// Package menu is what sluice-app and sluice-tray say to each other, a JSON object a line: a [State] on the tray's
// standard input whenever it changes, and a [Click] on its standard output for each choice. The tray quits when its
// input ends. Both come from one build, so the lines carry no version.
package menu

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"iter"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"
)

// State is all that the menu-bar item shows.
type State struct {
	Working       bool     `json:"working"`
	Serving       bool     `json:"serving"` // the work is for a client of the API
	ShortOfMemory bool     `json:"short_of_memory"`
	Guard         string   `json:"guard"` // "yielding", "paused" or "unloaded" while it gives way
	Loaded        string   `json:"loaded"`
	LoadedBytes   int64    `json:"loaded_bytes"` // 0 if it is not known
	Resting       string   `json:"resting"`      // the model that was unloaded unasked
	Models        []string `json:"models"`
}

// Action is what a menu entry asks for.
type Action string

// The actions.
const (
	OpenChat Action = "open-chat"
	NewChat  Action = "new-chat"
	Load     Action = "load"
	Unload   Action = "unload"
	Memory   Action = "memory"
	Import   Action = "import"
	Settings Action = "settings"
	Quit     Action = "quit"
)

// Click is a choice from the menu.
type Click struct {
	Action Action `json:"action"`
	Model  string `json:"model,omitempty"` // for Load
}

// Lines yields the messages in r until it ends. It skips other lines, since systray prints its complaints on standard
// output.
func Lines[T State | Click](r io.Reader) iter.Seq[T] {
	return func(yield func(T) bool) {
		lines := bufio.NewReader(r)
		for {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				return
			}
			var message T
			if json.Unmarshal(line, &message) == nil && !yield(message) {
				return
			}
		}
	}
}

// givingWay has the words for each step of the guard. Each has an icon of the same name.
var givingWay = map[string]string{
	"yielding": "giving way to other apps",
	"paused":   "paused for other apps",
	"unloaded": "unloaded for other apps",
}

// Icon is a step of the guard, or else "short", "working" or "idle". A shortage comes first, as it may need the user.
func (s State) Icon() string {
	switch {
	case givingWay[s.Guard] != "":
		return s.Guard
	case s.ShortOfMemory:
		return "short"
	case s.Working:
		return "working"
	}
	return "idle"
}

// Status is the menu's line about the model.
func (s State) Status() string {
	parts := []string{Label(cmp.Or(s.Loaded, s.Resting, "No Model Loaded"))}
	if s.Loaded != "" && s.LoadedBytes > 0 {
		parts = append(parts, humanize.IBytes(uint64(s.LoadedBytes)))
	}
	if step := givingWay[s.Guard]; step != "" {
		return strings.Join(append(parts, step), " · ")
	}
	if s.Serving {
		parts = append(parts, "working for an API client")
	} else if s.Loaded == "" && s.Resting != "" {
		parts = append(parts, "unloaded until the next message")
	}
	if s.ShortOfMemory {
		parts = append(parts, "short of memory")
	}
	return strings.Join(parts, " · ")
}

// labelEnd is how many characters of each end of a long name are shown. Names often differ only in their last few.
const labelEnd = 24

// Label fits a model's name on one line of a menu.
func Label(name string) string {
	label := []rune(name)
	for i, r := range label {
		if unicode.IsControl(r) {
			label[i] = ' '
		}
	}
	if len(label) > 2*labelEnd+1 {
		return string(label[:labelEnd]) + "…" + string(label[len(label)-labelEnd:])
	}
	return string(label)
}
