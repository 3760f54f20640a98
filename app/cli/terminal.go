package main

import (
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"sluice/app/backend"
)

// quickStep is how long a step may take before it is worth a bar.
const quickStep = 300 * time.Millisecond

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// printable drops control characters, with which a model's text could command the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

func printNotes(notes ...string) {
	for _, note := range notes {
		if note != "" {
			fmt.Fprintln(os.Stderr, printable(note))
		}
	}
}

// printLogEntry may come in the middle of a reply's line, or while the terminal is raw for a message.
func printLogEntry(entry backend.LogEntry) {
	if isTerminal(os.Stderr) {
		fmt.Fprintf(os.Stderr, "\r\n[%s]\r\n", printable(entry.Text))
	} else {
		printNotes(entry.Text)
	}
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// meter draws progress on standard error: a bar on a terminal, and otherwise a line for each tenth of a slow stage.
type meter struct {
	tokens bool // counted, rather than bytes

	stage  string
	began  time.Time
	bar    *progressbar.ProgressBar
	tenths int64
}

func (m *meter) show(p backend.Progress) {
	if p.Stage == "paused" { // of which the guard's log tells
		m.clear()
		return
	}
	if p.Stage != m.stage {
		m.clear()
		m.stage, m.began, m.tenths = p.Stage, time.Now(), 0
	}
	switch {
	case p.Total > 0 && time.Since(m.began) < quickStep:
	case isTerminal(os.Stderr):
		if m.bar == nil {
			m.bar = m.newBar(p)
		}
		_ = m.bar.Set64(p.Done) // a bar that cannot be drawn is no reason to stop
	case p.Total > 0 && !m.tokens && time.Since(m.began) > 10*quickStep && 10*p.Done/p.Total > m.tenths:
		m.tenths = 10 * p.Done / p.Total
		fmt.Fprintf(os.Stderr, "%s: %s of %s\n", p.Stage, size(p.Done), size(p.Total))
	}
}

func (m *meter) newBar(p backend.Progress) *progressbar.ProgressBar {
	options := []progressbar.Option{
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(p.Stage), progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100 * time.Millisecond), progressbar.OptionClearOnFinish(),
	}
	if p.Total == 0 {
		return progressbar.NewOptions(-1, append(options, progressbar.OptionSetRenderBlankState(true))...)
	}
	return progressbar.NewOptions64(p.Total, append(options,
		progressbar.OptionShowCount(), progressbar.OptionShowBytes(!m.tokens), progressbar.OptionUseIECUnits(true))...)
}

// clear takes the bar away, so that other output can follow.
func (m *meter) clear() {
	if m.bar != nil {
		_ = m.bar.Finish()
		m.bar = nil
	}
}
