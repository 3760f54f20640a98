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

func verifyCommand() *cobra.Command {
	var options backend.VerifyOptions
	var memory loadFlags // for the flags that `sluice run` has too
	var asJSON bool
	command := &cobra.Command{
		Use:   "verify NAME [PROMPT]",
		Short: "Check that MLX and the CPU backend agree on a model",
		Long: "Run one prompt on the CPU backend and then on MLX, and compare their tokens and log-probabilities.\n" +
			"Replies that part at a near tie pass. The command fails for a fault, or if it could not compare.",
		Example: `  sluice verify granite-3.1-1b-a400m-instruct
  sluice verify granite-3.1-1b-a400m-instruct --sink 4 --window 256 --json`,
		Args: arguments(1, 2),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	flags.BoolVar(&options.Raw, "raw", false, "continue the prompt as it is, with no chat template")
	flags.IntVar(&options.MaxTokens, "max-tokens", 0, "compare this many tokens (default: 64, or 8 where MLX has no GPU)")
	flags.IntVar(&memory.load.Window, "window", 0, "keep only this many latest tokens, and the sink; the built-in prompt outgrows them (default: off)")
	flags.IntVar(&memory.load.Sink, "sink", backend.DefaultSink, "with --window, also keep this many first tokens")
	flags.StringVar(&memory.budget, "budget", "", "the most memory to use, as a `SIZE` such as 8GB, 512MiB or 25% (default: the guard's share of the machine)")
	flags.IntVar(&options.Threads, "threads", 0, "threads of the CPU backend (default: the fast cores)")

	command.RunE = withBackend(func(ctx context.Context, b *backend.Backend, args []string) error {
		memory.given = flags.Changed
		if err := memory.read(); err != nil {
			return err
		}
		options.Sink, options.Window, options.Budget = memory.load.Sink, memory.load.Window, memory.load.Budget
		if err := checkPositive(flags, "max-tokens", "threads"); err != nil {
			return err
		}
		if len(args) == 2 {
			if options.Prompt = args[1]; options.Prompt == "" {
				return errors.New("the prompt is empty: give some text, or none at all for the built-in one")
			}
		}
		var progress meter
		v, err := b.Verify(ctx, args[0], options, func(p backend.Progress) {
			progress.tokens = !strings.HasSuffix(p.Stage, "loading")
			progress.show(p)
		})
		if progress.clear(); err != nil {
			return err
		}
		if printNotes(v.Notes...); asJSON {
			err = printJSON(os.Stdout, v)
		} else {
			err = printVerification(v)
		}
		if err == nil && v.Verdict == backend.VerdictFault {
			err = errors.New("the backends disagree by more than rounding, so one of them is faulty: " +
				"report it with `sluice doctor --report FILE`, and meanwhile prefer --backend cpu")
		}
		return err
	})
	return command
}

func printVerification(v *backend.Verification) error {
	rows := table()
	both := func(name string, show func(backend.VerifiedRun) any, speedup ...*float64) {
		fmt.Fprintf(rows, "%s\t%v\t%v", name, show(v.CPU), show(v.MLX))
		for _, factor := range speedup {
			fmt.Fprintf(rows, "\t%s", optionally("%.3g×", factor))
		}
		fmt.Fprintln(rows)
	}
	fmt.Fprintf(rows, "\tCPU backend\tMLX on %s\tMLX's speed-up\n", v.MLXDevice)
	both("prefill", func(r backend.VerifiedRun) any { return optionally("%.3f s", &r.PrefillSeconds) }, v.PrefillSpeedup)
	both("generation", func(r backend.VerifiedRun) any { return optionally("%.3f s", r.GenerationSeconds) }, v.GenerationSpeedup)
	both("wall time", func(r backend.VerifiedRun) any { return optionally("%.3f s", &r.WallSeconds) }, v.WallSpeedup)
	both("prompt tokens", func(r backend.VerifiedRun) any { return r.PromptTokens })
	both("generated tokens", func(r backend.VerifiedRun) any { return r.GeneratedTokens })
	both("forward calls", func(r backend.VerifiedRun) any { return r.ForwardCalls })
	both("peak KV", func(r backend.VerifiedRun) any { return size(r.PeakKVBytes) })
	both("peak activations", func(r backend.VerifiedRun) any { return measured(r.PeakActivationBytes) })
	both("peak weights", func(r backend.VerifiedRun) any { return size(r.PeakWeightBytes) })

	fmt.Fprintf(rows, "\nCPU backend's reply\t%q\nMLX's reply\t%q\n", v.CPU.Text, v.MLX.Text)
	fmt.Fprintf(rows, "outputs_identical\t%t\ncommon_prefix_length\t%d\n", v.OutputsIdentical, v.CommonPrefixLength)
	fmt.Fprintf(rows, "max_logprob_gap\t%.3g\n", v.MaxLogprobGap)
	fmt.Fprintf(rows, "verdict\t%s\n\n%s\n", strings.ReplaceAll(v.Verdict, "_", " "), v.Explanation)
	return rows.Flush()
}

func optionally(format string, value *float64) string {
	if value == nil {
		return "unavailable"
	}
	return fmt.Sprintf(format, *value)
}
