package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"sluice/app/backend"
)

func tuneCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "tune NAME",
		Short: "Time a model's choices on this machine, and keep those that are faster",
		Args:  arguments(1, 1),
	}
	var options backend.TuneOptions
	flags := command.Flags()
	flags.SortFlags = false
	asJSON := flags.Bool("json", false, "print every trial, with its samples, as one JSON object")
	flags.StringVar(&options.Backend, "backend", "auto", "auto, mlx or cpu; each is tuned apart")
	budget := flags.String("budget", "", "the most memory to use, as a `SIZE` (default: the guard's share of the machine)")
	flags.StringVar(&options.Guard, "guard", "", "how much to leave to other programs: a `PRESET`, shared, balanced or dedicated")
	flags.BoolVar(&options.Inexact, "inexact", false, "also keep a faster choice that changes the last bits, and so may change replies")
	forget := flags.Bool("forget", false, "return the model to the defaults, on both backends")

	command.RunE = withBackend(func(ctx context.Context, b *backend.Backend, args []string) (err error) {
		if *forget {
			if flags.NFlag() > 1 {
				return errors.New("--forget takes no other flag: give it alone")
			}
			if err = b.ForgetTuning(ctx, args[0]); err == nil {
				_, err = fmt.Printf("%s runs with the defaults.\n", printable(args[0]))
			}
			return err
		}
		if flags.Changed("budget") {
			if options.Budget, err = backend.ParseSize(*budget); err != nil {
				return fmt.Errorf("--budget: %w", err)
			}
		}
		var progress meter
		result, err := b.Tune(ctx, args[0], options, func(p backend.Progress) {
			progress.tokens = p.Stage == "tuning"
			progress.show(p)
		})
		switch progress.clear(); {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(os.Stdout, result)
		}
		return printTuning(result)
	})
	return command
}

func printTuning(result *backend.Tuning) error {
	rows, inexact := table(), false
	fmt.Fprintln(rows, "choice\tdefault\tvalue\tverdict\tspeed, where the default's is 1\tmax_abs")
	var notes []string
	for _, choice := range result.Choices {
		name := strings.ReplaceAll(choice.Name, "_", " ")
		if choice.Absent != "" {
			fmt.Fprintf(rows, "%s\t-\t-\tno such choice\t-\t-\n", name)
			notes = append(notes, name+": "+choice.Absent)
		}
		for _, trial := range choice.Trials {
			fmt.Fprintf(rows, "%s\t%s\t%s\t%s\t%s\t%s\n", name, choice.Default, trial.Value, trial.Verdict, describeSpeeds(trial), describeGap(trial))
			if trial.Verdict != "slower" && trial.Verdict != "no clear gain" {
				notes = append(notes, fmt.Sprintf("%s %s: %s", name, trial.Value, trial.Reason))
			}
			inexact = inexact || trial.Verdict == "not exact"
		}
	}
	if err := rows.Flush(); err != nil {
		return err
	}
	notes = append(notes, "", fmt.Sprintf("On the %s backend, %s now runs with %s.", result.Backend, result.Model, result.Kept))
	if inexact {
		notes = append(notes, "With --inexact, a faster choice that is not exact is kept too.")
	}
	_, err := fmt.Printf("\n%s\n", printable(strings.TrimSpace(strings.Join(notes, "\n"))))
	return err
}

func describeSpeeds(trial backend.TuneTrial) string {
	if len(trial.Phases) == 0 {
		return "-"
	}
	var speeds []string
	for _, phase := range trial.Phases {
		speeds = append(speeds, fmt.Sprintf("%s %.2f", phase.Name, phase.Speedup))
	}
	return strings.Join(speeds, ", ")
}

func describeGap(trial backend.TuneTrial) string {
	if trial.MaxAbs == nil {
		return "unavailable"
	}
	return fmt.Sprintf("%.2g", *trial.MaxAbs)
}
