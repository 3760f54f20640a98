// Command sluice-app is Sluice's chat window: a Wails webview over app/backend.
//
// The page (package frontend) owns the conversation. It calls the methods of Window, which return at once, and
// follows each request through numbered Update events. The model runs in a worker, the sluice executable beside this
// one, which ends with the window.
//
// The bindings generator runs main too, so nothing touches the data folder until the page asks.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"

	"github.com/spf13/cobra"
	"github.com/wailsapp/wails/v2"
	"github.com/wailsapp/wails/v2/pkg/options"
	"github.com/wailsapp/wails/v2/pkg/options/assetserver"
	"github.com/wailsapp/wails/v2/pkg/options/mac"
	"github.com/wailsapp/wails/v2/pkg/runtime"

	"sluice/app/backend"
	"sluice/frontend"
)

func main() {
	if err := command(show).Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "sluice-app:", err)
		os.Exit(1)
	}
}

// settings are what the command line chooses.
type settings struct {
	model string
	load  backend.LoadOptions
}

func command(run func(settings) error) *cobra.Command {
	var chosen settings
	var budget string
	cmd := &cobra.Command{
		Use:           "sluice-app",
		Short:         "Chat with a model in a window",
		Args:          cobra.NoArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("budget") {
				if chosen.load.Budget, err = backend.ParseSize(budget); err != nil {
					return fmt.Errorf("--budget: %w", err)
				}
			}
			return run(chosen)
		},
	}
	cmd.Flags().StringVar(&chosen.model, "model", "", "select and load the model called `NAME`")
	cmd.Flags().StringVar(&budget, "budget", "", "keep the model within `SIZE`, such as 8GB or 25% (default: from available memory)")
	return cmd
}

// show opens the window and returns when it has closed and the worker has ended.
func show(chosen settings) (err error) {
	// On Linux, Wails reports a missing display with a panic.
	defer func() {
		if cause := recover(); fmt.Sprint(cause) == "failed to init GTK" {
			err = errors.New("there is no display to open a window on: chat in the terminal with `sluice run NAME`")
		} else if cause != nil {
			panic(cause)
		}
	}()

	// Wails' own context, without which no event can be sent. Startup runs beside the page's first calls.
	var page context.Context
	started := make(chan struct{})

	open := func() (service, error) { return backend.Open(backend.Config{}) }
	window := newWindow(chosen, open, func(update Update) {
		<-started
		runtime.EventsEmit(page, "update", encode(update))
	})
	defer window.close()

	return wails.Run(&options.App{
		Title:                    "Sluice",
		Width:                    560,
		Height:                   680,
		MinWidth:                 380,
		MinHeight:                380,
		AssetServer:              &assetserver.Options{Assets: frontend.Assets},
		Bind:                     []any{window},
		EnableDefaultContextMenu: true,
		// Menu stays nil: on macOS Wails then adds the App, Edit and Window menus, and copy and paste need Edit.
		// Without Mac options it disables the zoom button.
		Mac: &mac.Options{},
		OnStartup: func(ctx context.Context) {
			page = ctx
			close(started)
		},
		OnBeforeClose: func(context.Context) (prevent bool) {
			window.detach()
			return false
		},
	})
}

// encode returns an update as percent-encoded JSON. Wails quotes events with template.JSEscapeString, which garbles
// unprintable characters above U+FFFF: the tags in a flag emoji, or any emoji newer than Go's tables.
func encode(update Update) string {
	data, err := json.Marshal(update)
	if err != nil {
		return encode(Update{ID: update.ID, Seq: update.Seq, Text: update.Text, Done: update.Done, Error: err.Error()})
	}
	return url.PathEscape(string(data))
}
