//go:build bindings

package main

import (
	"github.com/wailsapp/wails/v2"
	"github.com/wailsapp/wails/v2/pkg/options"

	"sluice/app/internal/window"
)

// Wails' generator runs main only to see what is bound, and must not claim the data folder or call on a running app.
func init() {
	run = func(chosen settings) error {
		return wails.Run(&options.App{Bind: window.New(chosen.Options, nil).Bindings()})
	}
}
