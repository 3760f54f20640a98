// Command sluice imports Mixture-of-Experts language models and runs them under a memory budget.
//
// Results go to standard output; progress, notes and errors go to standard error.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"

	"github.com/spf13/cobra"

	"sluice/app/backend"
	"sluice/app/backend/worker"
)

// interruptedStatus is what a shell reports for a command that Ctrl-C ended.
const interruptedStatus = 130

func main() {
	worker.RunIfAsked()
	debug.SetGCPercent(50) // this process is under the budget too

	root := &cobra.Command{
		Use:           "sluice",
		Short:         "Run Mixture-of-Experts models that are larger than the memory you can spare",
		Long:          "Sluice runs Mixture-of-Experts models that are larger than the memory you can spare.\nSLUICE_HOME names its data folder.",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(withUsageHint)
	root.AddCommand(importCommand(), listCommand(), infoCommand(), checkCommand(), removeCommand(), foldersCommand(), remoteCommand(), doctorCommand(), runCommand(), serveCommand(), historyCommand(), prefixesCommand(), benchCommand(), verifyCommand(), tuneCommand(), splitCommand())

	switch err := root.Execute(); {
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(os.Stderr, "sluice: interrupted")
		os.Exit(interruptedStatus)
	case err != nil:
		fmt.Fprintln(os.Stderr, "sluice:", printable(err.Error()))
		os.Exit(1)
	}
}

func withUsageHint(command *cobra.Command, err error) error {
	return fmt.Errorf("%w\nUsage: %s\nSee `%s --help`", err, command.UseLine(), command.CommandPath())
}

// arguments accepts from least to most arguments.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if err := cobra.RangeArgs(least, most)(command, args); err != nil {
			return withUsageHint(command, fmt.Errorf("%w; put quotes around one that has spaces", err))
		}
		return nil
	}
}

// withBackend adapts a command's work to cobra. Ctrl-C cancels the context.
func withBackend(work func(context.Context, *backend.Backend, []string) error) func(*cobra.Command, []string) error {
	return withSpare(0, work)
}

// withSpare is withBackend for work that keeps some of the budget to itself.
func withSpare(bytes int64, work func(context.Context, *backend.Backend, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		b, err := backend.Open(backend.Config{Worker: self, InBudget: true, Spare: bytes, FlagsOnly: true, Logged: printLogEntry})
		if err != nil {
			return err
		}
		defer func() {
			b.Close() // which saves prefixes, unless Ctrl-C ends the process
			printNotes(b.Notices()...)
		}()
		ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt)
		defer stop()
		context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once
		return work(ctx, b, args)
	}
}

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
