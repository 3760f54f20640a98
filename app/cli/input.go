package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"sluice/app/backend"
	"sluice/engine/generate"
)

// pipedMessages returns a function that reads the next line of standard input, or io.EOF.
func pipedMessages() func() (string, error) {
	lines := bufio.NewScanner(backend.DecodeText(os.Stdin))
	lines.Buffer(nil, generate.MaxTextBytes)
	return func() (string, error) {
		switch {
		case lines.Scan() && lines.Err() == nil:
			return lines.Text(), nil
		case lines.Err() == nil:
			return "", io.EOF
		}
		return "", fmt.Errorf("standard input cannot be read (%w): send UTF-8 text, in lines of up to %s",
			lines.Err(), size(generate.MaxTextBytes))
	}
}

// typedMessages returns a function that reads the next message from the keyboard, with editing and history, or io.EOF.
// Pasted lines stay in one message, which Enter sends.
func typedMessages() func() (string, error) {
	keyboard := int(os.Stdin.Fd())
	editor := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stderr}, "")
	return func() (string, error) {
		cooked, err := term.MakeRaw(keyboard)
		if err != nil {
			return "", err
		}
		defer func() { _ = term.Restore(keyboard, cooked) }() // nothing more can be done for a terminal that refuses
		if width, height, err := term.GetSize(keyboard); err == nil && width > 0 {
			_ = editor.SetSize(width, height)
		}
		editor.SetBracketedPasteMode(true)
		defer editor.SetBracketedPasteMode(false)

		var lines []string
		for editor.SetPrompt("> "); ; editor.SetPrompt("  ") {
			line, err := editor.ReadLine()
			if lines = append(lines, line); !errors.Is(err, term.ErrPasteIndicator) {
				return strings.TrimRight(strings.Join(lines, "\n"), "\n"), err
			}
		}
	}
}
