package main

import (
	"bufio"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	reports "sluice/app/bench/report"
)

func (u user) reportIn(folder string) (r reports.Report) {
	u.Helper()
	data, err := os.ReadFile(filepath.Join(folder, "report.json"))
	u.check(err)
	u.check(json.Unmarshal(data, &r))
	return r
}

func TestBenchWritesAReportAndKeepsAnEarlierOne(t *testing.T) {
	u, out := newUser(t), filepath.Join(t.TempDir(), "my report")
	u.prints("Cold start", "bench", "tiny", "--repeats", "1", "--out", out)
	u.prints("Stacked tensors", "bench", "tiny", "--suite", "layout,quick", "--repeats", "1", "--backend", "cpu", "--budget", "1GiB", "--threads", "1", "--out", out)
	if r := u.reportIn(out); r.Suite != "quick+layout" || r.Partial != "" || !slices.ContainsFunc(r.Settings, func(f reports.Fact) bool {
		return f.Name == "Budget" && *f.Value == 1<<30
	}) {
		t.Errorf("the report is of %s, marked %q, with %+v", r.Suite, r.Partial, r.Settings)
	}
	if earlier := u.reportIn(filepath.Join(out, "earlier-report")); earlier.Suite != "quick" || len(earlier.Samples) == 0 {
		t.Errorf("the earlier report is\n%s", earlier.Markdown())
	}
	u.prints("Raise the budget", "bench", "tiny", "--suite", "all", "--budget", "1MiB")
}

func TestBenchRefusesBadFlags(t *testing.T) {
	u := newUser(t)
	for _, c := range [][]string{
		{"no suite", "--suite", "fast"}, {"--suite is empty", "--suite", ""}, {"--repeats is 0", "--repeats", "0"},
		{"--budget", "--budget", "lots"}, {"no guard", "--guard", "strict"}, {"--out is empty", "--out", ""},
		{"cannot write the report", "--out", u.file("mine")}, {"no predictor", "--predictor", "oracle"},
	} {
		u.fails(c[0], append([]string{"bench", "tiny"}, c[1:]...)...)
	}
}

// stopBench signals a long run of the layout suite once it has told of a step that it reaches with samples saved.
func (u user) stopBench(out string, signal syscall.Signal) (status int) {
	command := u.command("bench", "tiny", "--suite", "layout", "--repeats", "100", "--out", out)
	progress, err := command.StderrPipe()
	u.check(err)
	u.check(command.Start())
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if signal != 0 && strings.Contains(lines.Text(), "repeat") && len(u.reportIn(out).Samples) > 0 {
			u.check(command.Process.Signal(signal))
			signal = 0
		}
	}
	_ = command.Wait() // the status says
	return command.ProcessState.ExitCode()
}

func TestAStoppedBenchLeavesWhatWasDoneAndNoCopy(t *testing.T) {
	u := newUser(t)
	names := func() []string {
		found, err := filepath.Glob(filepath.Join(u.home, "models", "*", "*"))
		u.check(err)
		return found
	}
	before := names()
	for signal, want := range map[syscall.Signal]struct {
		status int
		words  string
	}{syscall.SIGINT: {interruptedStatus, "cancelled"}, syscall.SIGKILL: {-1, "killed"}} {
		out := t.TempDir()
		status := u.stopBench(out, signal)
		if r := u.reportIn(out); status != want.status || !strings.Contains(r.Partial, want.words) || len(r.Samples) == 0 {
			t.Errorf("%v gave the status %d, and %d samples marked %q", signal, status, len(r.Samples), r.Partial)
		}
		if after := names(); !slices.Equal(before, after) {
			t.Errorf("%v left %v in the library", signal, after)
		}
	}
}
