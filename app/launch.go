package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/wailsapp/wails/v2"
	"github.com/wailsapp/wails/v2/pkg/options"
	"github.com/wailsapp/wails/v2/pkg/options/assetserver"
	"github.com/wailsapp/wails/v2/pkg/options/linux"
	"github.com/wailsapp/wails/v2/pkg/options/mac"
	"github.com/wailsapp/wails/v2/pkg/runtime"

	"sluice/app/backend"
	"sluice/app/internal/instance"
	"sluice/app/internal/login"
	"sluice/app/internal/menubar"
	"sluice/app/internal/window"
	"sluice/app/tray/menu"
	"sluice/frontend"
)

//go:embed icon.png
var icon []byte

// shell is one run of the app, from the first launch to the quit.
type shell struct {
	chosen  settings
	self    string          // this executable
	first   *instance.First // nil if there is no data folder
	desktop *desktop
	app     *window.App

	quitting context.Context
	quit     context.CancelFunc
	serving  sync.Mutex // held while sluice-tray may be running
}

// launch returns when the app has quit and its processes have ended, or when an earlier launch has taken the request.
func launch(chosen settings) error {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return fmt.Errorf("finding this program: %w", err)
	}
	s := &shell{chosen: chosen, self: self}
	item := login.Item{Command: []string{self, "--hidden"}}

	// If the data folder cannot be opened, the page says why: a launch from Finder has no terminal to say it in.
	if b, err := backend.Open(chosen.Backend); err == nil {
		b.Close()
		if os.Getenv("SLUICE_HOME") != "" {
			item.Home = b.Home()
		}
		if s.first, err = instance.Claim(b.Home(), instance.Request{Hidden: chosen.hidden, Model: chosen.Model}); s.first == nil {
			if err == nil && (chosen.Budget != 0 || chosen.Threads != 0) {
				log.Print("Sluice is already running, and keeps its own budget and threads")
			}
			return err
		}
		defer s.first.Release()
	}

	s.desktop = newDesktop(item)
	s.app = window.New(chosen.Options, s.desktop)
	s.quitting, s.quit = context.WithCancel(context.Background())
	defer s.close()
	return s.runWails()
}

func (s *shell) runWails() (err error) {
	// On Linux, Wails reports a missing display with a panic.
	defer func() {
		if cause := recover(); fmt.Sprint(cause) == "failed to init GTK" {
			err = errors.New("there is no display to open a window on: chat in the terminal with `sluice run NAME`")
		} else if cause != nil {
			panic(cause)
		}
	}()

	var ready sync.Once // a page that reloads is ready again
	return wails.Run(&options.App{
		Title:     "Sluice",
		Width:     panelWidth,
		Height:    panelHeight,
		MinWidth:  360,
		MinHeight: 420,
		// The window shows once it has its place and appearance. Until the page paints, the system's colour shows through.
		StartHidden:       true,
		BackgroundColour:  &options.RGBA{},
		HideWindowOnClose: true,

		AssetServer:              &assetserver.Options{Assets: frontend.Assets},
		Bind:                     s.app.Bindings(),
		DragAndDrop:              &options.DragAndDrop{EnableFileDrop: true},
		EnableDefaultContextMenu: true,
		// Menu stays nil: on macOS Wails then adds the App, Edit and Window menus, whose keys work with no menu bar.
		Mac: &mac.Options{
			TitleBar: mac.TitleBarHiddenInset(), WebviewIsTransparent: true,
			Preferences: &mac.Preferences{TabFocusesLinks: mac.Enabled}, // and buttons, which Tab would otherwise skip
		},
		Linux: &linux.Options{Icon: icon, WebviewGpuPolicy: linux.WebviewGpuPolicyNever},

		OnStartup:  s.desktop.start,
		OnDomReady: func(context.Context) { ready.Do(func() { go s.serve() }) },
		// Every quit comes through here, SIGINT and SIGTERM too.
		OnBeforeClose: func(context.Context) (prevent bool) {
			s.leave()
			s.desktop.onMain(s.desktop.system.dismissDialogs)
			return false
		},
	})
}

// serve starts the app behind a page that is ready, and keeps the menu-bar item until the quit.
func (s *shell) serve() {
	s.serving.Lock()
	defer s.serving.Unlock()
	if s.quitting.Err() != nil {
		return
	}
	s.app.Start()
	runtime.OnFileDrop(s.desktop.context(), func(_, _ int, paths []string) {
		s.app.Dropped(paths)
		s.desktop.show() // the drag began in another app, which still has the keyboard
	})
	if s.chosen.hidden {
		s.desktop.Hide() // on macOS even a hidden launch takes the focus
	} else {
		s.desktop.show()
	}
	if s.first != nil {
		go s.first.Serve(s.launchedAgain)
	}
	if err := s.desktop.item.Run(s.quitting, menubar.Path(s.self), s.clicked); err != nil {
		log.Printf("%v. Closing the window now quits Sluice; if this goes on, install it again", err)
		s.desktop.onMain(s.desktop.panel.loseTray)
	}
}

func (s *shell) launchedAgain(request instance.Request) {
	if !request.Hidden {
		s.desktop.show()
	}
	if request.Model != "" {
		s.app.Load(request.Model)
	}
}

var views = map[menu.Action]window.View{
	menu.OpenChat: window.ViewChat,
	menu.NewChat:  window.ViewNewChat,
	menu.Import:   window.ViewImport,
	menu.Memory:   window.ViewMemory,
	menu.Settings: window.ViewSettings,
}

func (s *shell) clicked(click menu.Click) {
	if view, opens := views[click.Action]; opens {
		s.app.Open(view)
		s.desktop.show()
	}
	switch click.Action {
	case menu.Load:
		s.app.Load(click.Model)
	case menu.Unload:
		s.app.Unload()
	case menu.Quit:
		s.desktop.Quit()
	}
}

// leave stops new work and events. It must come before Wails frees the webview.
func (s *shell) leave() {
	if s.first != nil {
		s.first.Leave()
	}
	s.quit()
	s.app.Detach()
}

// close waits for the tray and the workers.
func (s *shell) close() {
	close(s.desktop.ended)
	s.leave()
	s.serving.Lock()
	defer s.serving.Unlock()
	s.app.Close()
}
