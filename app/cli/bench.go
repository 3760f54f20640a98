package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sluice/app/backend"
	"sluice/app/bench"
)

func benchCommand() *cobra.Command {
	var options bench.Options
	var budget string
	about, all := "Measure a model, and write a report with its raw samples. The suites are:\n", []string{}
	for _, suite := range bench.Suites() {
		about, all = about+fmt.Sprintf("\n  %-10s %s (%s)", suite.Name, suite.Description, suite.Duration), append(all, suite.Name)
	}
	command := &cobra.Command{
		Use:   "bench NAME",
		Short: "Measure a model, and write a report",
		Long:  about,
		Example: `  sluice bench granite-3.1-1b-a400m-instruct --out report
  sluice bench granite-3.1-1b-a400m-instruct --suite residency,layout --repeats 6 --out report`,
		Args: arguments(1, 1),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&options.Suites, "suite", []string{"quick"}, "the `SUITES` to run, with commas between, or all; may be repeated")
	flags.StringVar(&options.Out, "out", "", "write the report's files to this `FOLDER` (default: only among the window's past reports)")
	flags.IntVar(&options.Repeats, "repeats", 0, "samples of each case (default: the suite's own number)")
	flags.StringVar(&options.Load.Backend, "backend", "auto", "auto, mlx or cpu")
	flags.StringVar(&budget, "budget", "", "the most memory to use, as a `SIZE` such as 8GB, 512MiB or 25% (default: the guard's share of the machine)")
	flags.StringVar(&options.Load.Guard, "guard", "", "how much to leave to other programs: a `PRESET`, shared, balanced or dedicated (default: balanced, or nothing with --budget)")
	flags.StringVar(&options.Load.Predictor, "predictor", "auto", predictorUsage+"; residency and layout choose their own")
	flags.IntVar(&options.Load.Threads, "threads", 0, "threads of the CPU backend (default: the fast cores)")

	command.RunE = withBackend(func(ctx context.Context, b *backend.Backend, args []string) (err error) {
		for _, name := range []string{"repeats", "threads"} {
			if value, _ := flags.GetInt(name); flags.Changed(name) && value < 1 {
				return fmt.Errorf("--%s is %d: give at least 1, or leave it out", name, value)
			}
		}
		switch {
		case flags.Changed("out") && options.Out == "":
			return errors.New("--out is empty: name a folder")
		case flags.Changed("guard") && options.Load.Guard == "":
			return errors.New("--guard is empty: choose shared, balanced or dedicated")
		case len(options.Suites) == 0:
			return fmt.Errorf("--suite is empty: choose among %s, or all", strings.Join(all, ", "))
		case flags.Changed("budget"):
			if options.Load.Budget, err = backend.ParseSize(budget); err != nil {
				return fmt.Errorf("--budget: %w", err)
			}
		}
		if slices.Contains(options.Suites, "all") {
			options.Suites = append(slices.DeleteFunc(options.Suites, func(name string) bool { return name == "all" }), all...)
		}
		options.Model = args[0]
		return runBench(ctx, b, options)
	})
	return command
}

func runBench(ctx context.Context, b *backend.Backend, options bench.Options) error {
	var line benchLine
	outcome, err := bench.Run(ctx, b, options, line.show)
	if line.clear(); outcome == nil {
		return err
	}
	fmt.Print(printable(outcome.Report.Text()))
	if outcome.Earlier != "" {
		printNotes("The report that was there before is now in " + outcome.Earlier)
	}
	if outcome.Exported {
		printNotes("The report is in " + options.Out)
	}
	return err
}

// benchLine shows progress on standard error: in one line on a terminal, and otherwise in a line for each step.
type benchLine struct{ step string }

func (l *benchLine) show(p bench.Progress) {
	step := p.Suite + ": " + p.Step
	text := fmt.Sprintf("%3.0f%%  %s", 100*p.Share, step)
	if p.SecondsLeft != nil && *p.SecondsLeft >= 1 {
		text += fmt.Sprintf("; about %v left", time.Duration(*p.SecondsLeft)*time.Second)
	}
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 0 {
		fmt.Fprintf(os.Stderr, "\r\x1b[K%.*s", width-1, text)
	} else if step != l.step {
		printNotes(text)
	}
	l.step = step
}

func (l *benchLine) clear() {
	if l.step != "" && isTerminal(os.Stderr) {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
