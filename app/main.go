// Command sluice-app is Sluice's menu-bar app: a Wails webview around package window, which holds what the page can do.
//
// It starts two other programs: sluice-tray for the menu-bar item, and sluice as the model's worker. Each ends when its
// input does, so neither outlives this process, however it ends.
package main

import (
	"fmt"
	"log"

	"github.com/spf13/cobra"

	"sluice/app/backend"
	"sluice/app/internal/window"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("sluice-app: ")
	if err := command(run).Execute(); err != nil {
		log.Fatal(err)
	}
}

// run is replaced in the build from which Wails generates bindings.
var run = launch

// settings are what the command line chooses.
type settings struct {
	window.Options
	hidden bool
}

func command(run func(settings) error) *cobra.Command {
	var chosen settings
	var budget string
	cmd := &cobra.Command{
		Use:           "sluice-app",
		Short:         "Chat with a model from the menu bar",
		Args:          cobra.NoArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("budget") {
				if chosen.Budget, err = backend.ParseSize(budget); err != nil {
					return fmt.Errorf("--budget: %w", err)
				}
			}
			if cmd.Flags().Changed("threads") && chosen.Threads < 1 {
				return fmt.Errorf("--threads is %d: give at least 1, or leave it out", chosen.Threads)
			}
			return run(chosen)
		},
	}
	cmd.Flags().StringVar(&chosen.Model, "model", "", "select and load the model called `NAME`")
	cmd.Flags().StringVar(&budget, "budget", "", "keep the model within `SIZE`, such as 8GB or 25% (default: as in the settings)")
	cmd.Flags().IntVar(&chosen.Threads, "threads", 0, "threads of the CPU backend (default: the fast cores)")
	cmd.Flags().BoolVar(&chosen.hidden, "hidden", false, "start in the menu bar without showing the window, as at login")
	return cmd
}
