package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"sluice/app/backend"
)

// printer prints a reply: as it streams, or afterwards as JSON.
type printer struct {
	backend    *backend.Backend
	json       bool
	progress   meter
	toTerminal bool

	lineOpen, reasoningOpen bool

	stop context.CancelFunc
	err  error // the first write that failed
}

// newPrinter also returns the reply's context, which ends if the reply cannot be written.
func (r *run) newPrinter(ctx context.Context) (context.Context, *printer) {
	ctx, stop := context.WithCancel(ctx)
	return ctx, &printer{backend: r.backend, json: r.json, progress: meter{tokens: true}, toTerminal: isTerminal(os.Stdout), stop: stop}
}

func (p *printer) reasoning(delta string) {
	if p.json {
		return
	}
	if p.progress.clear(); isTerminal(os.Stderr) {
		delta = "\x1b[2m" + printable(delta) + "\x1b[22m" // dim
	}
	fmt.Fprint(os.Stderr, delta)
	p.reasoningOpen = true
}

func (p *printer) closeReasoning() {
	if p.reasoningOpen {
		fmt.Fprint(os.Stderr, "\n\n")
		p.reasoningOpen = false
	}
}

func (p *printer) text(delta string) {
	if p.json || p.err != nil {
		return
	}
	p.closeReasoning()
	if p.progress.clear(); p.toTerminal {
		delta = printable(delta)
	}
	if _, p.err = fmt.Print(delta); p.err != nil {
		p.stop()
	}
	p.lineOpen = !strings.HasSuffix(delta, "\n")
}

// finish ends the output, with a line of JSON for each tool call. The result is nil after a failure.
func (p *printer) finish(ctx context.Context, result *backend.Result) error {
	defer p.stop()
	p.closeReasoning()
	if p.progress.clear(); p.lineOpen {
		p.text("\n")
	}
	if result != nil {
		for _, call := range result.ToolCalls {
			line, _ := json.Marshal(call) // it came as JSON
			p.text(string(line) + "\n")
		}
		if printNotes(result.Notice); p.json {
			p.err = printJSON(os.Stdout, p.withSaving(ctx, result))
		}
	}
	if p.err != nil {
		return fmt.Errorf("the reply could not be written (%w): free some space, or send it elsewhere", p.err)
	}
	return nil
}

// report is what --json prints.
type report struct {
	*backend.Result
	SavedBytes *int64   `json:"saved_prefix_bytes"`
	SaveMillis *float64 `json:"save_ms"`
}

// withSaving waits for the reply's prefixes to be saved. If that is cut short, its figures are not measured.
func (p *printer) withSaving(ctx context.Context, result *backend.Result) report {
	saved, err := p.backend.SavePrefixes(ctx)
	if err != nil {
		return report{Result: result}
	}
	result.PeakMemoryBytes = cmp.Or(saved.PeakMemoryBytes, result.PeakMemoryBytes)
	return report{result, &saved.Bytes, new(saved.Time.Seconds() * 1000)}
}
