package hotkey

import (
	"strings"
	"testing"
)

// The numbers are those of HIToolbox's Events.h, and of X.h and keysymdef.h.
func TestParse(t *testing.T) {
	for text, want := range map[string]Hotkey{
		"alt+space":       {Code{0x31, 0x800}, Code{0x20, 8}},
		" Shift + CMD+A ": {Code{0x00, 0x300}, Code{0x61, 65}},
		"ctrl+f":          {Code{0x03, 0x1000}, Code{0x66, 4}},
		"ctrl+b":          {Code{0x0b, 0x1000}, Code{0x62, 4}},
		"ctrl+5":          {Code{0x17, 0x1000}, Code{0x35, 4}},
		"ctrl+l":          {Code{0x25, 0x1000}, Code{0x6c, 4}},
		"ctrl+m":          {Code{0x2e, 0x1000}, Code{0x6d, 4}},
		"ctrl+backquote":  {Code{0x32, 0x1000}, Code{0x60, 4}},
		"f1":              {Code{0x7a, 0}, Code{0xffbe, 0}},
		"shift+F12":       {Code{0x6f, 0x200}, Code{0xffc9, 1}},
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("%q: got %x, %v; want %x", text, got, err, want)
		}
	}
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	for remedy, texts := range map[string][]string{
		"add ctrl":    {"a", "space", "shift+a"},
		"join ctrl":   {"hyper+a", "a+b", "ctrl++", "+a"},
		"end it with": {"", "ctrl", "ctrl+", "ctrl+alt", "ctrl+f0", "ctrl+f13", "ctrl+_", "ctrl+as", "ctrl+é", "ctrl+12"},
	} {
		for _, text := range texts {
			if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), remedy) {
				t.Errorf("%q: got %v", text, err)
			}
		}
	}
}
