package main

import (
	"context"
	"fmt"
	"log"

	"github.com/pkg/browser"
	"github.com/wailsapp/wails/v2/pkg/runtime"

	"sluice/app/internal/hotkey"
	"sluice/app/internal/login"
	"sluice/app/internal/menubar"
	"sluice/app/internal/window"
	"sluice/app/tray/menu"
)

// desktop is window.Desktop on Wails, the native code and the menu-bar item.
type desktop struct {
	system system
	panel  *panel
	item   *menubar.Item
	login  login.Item

	page    context.Context // Wails' own; set before started is closed
	started chan struct{}
	ended   chan struct{} // closed when the main loop has ended
}

func newDesktop(item login.Item) *desktop {
	d := &desktop{system: native{}, item: menubar.New(), login: item, started: make(chan struct{}), ended: make(chan struct{})}
	d.panel = newPanel(d.system, d.Quit)
	return d
}

// start is Wails' OnStartup, which runs beside the page's first calls.
func (d *desktop) start(page context.Context) {
	d.page = page
	d.system.post(func() {
		d.system.adopt(d.panel.handle)
		close(d.started)
	})
}

func (d *desktop) context() context.Context {
	<-d.started
	return d.page
}

// onMain runs work on the main thread and waits for it. Once the main loop has ended it does nothing.
func (d *desktop) onMain(work func()) {
	<-d.started
	done := make(chan struct{})
	d.system.post(func() {
		defer close(done)
		work()
	})
	select {
	case <-done:
	case <-d.ended:
	}
}

func (d *desktop) Emit(event, data string) { runtime.EventsEmit(d.context(), event, data) }

func (d *desktop) Summarize(summary window.Summary) {
	d.item.Show(menu.State(summary))
	d.system.post(func() { d.system.setWorking(summary.Working) })
}

func (d *desktop) show()                     { d.onMain(d.panel.show) }
func (d *desktop) Hide()                     { d.onMain(d.panel.hide) }
func (d *desktop) SetExpanded(expanded bool) { d.onMain(func() { d.panel.setExpanded(expanded) }) }
func (d *desktop) SetAppearance(name string) { d.onMain(func() { d.system.setAppearance(name) }) }

// A window manager does not give the focus back to a panel, so each picker does.

func (d *desktop) PickFiles(title string) ([]string, error) {
	defer d.show()
	return runtime.OpenMultipleFilesDialog(d.context(), runtime.OpenDialogOptions{Title: title, ResolvesAliases: true})
}

func (d *desktop) PickFolder(title string) (string, error) {
	defer d.show()
	return runtime.OpenDirectoryDialog(d.context(), runtime.OpenDialogOptions{Title: title, ResolvesAliases: true, CanCreateDirectories: true})
}

func (d *desktop) PickSavePath(title, suggestedName string) (string, error) {
	defer d.show()
	return runtime.SaveFileDialog(d.context(), runtime.SaveDialogOptions{Title: title, DefaultFilename: suggestedName, CanCreateDirectories: true})
}

// OpenURL passes over Wails' own function, which refuses any address with a bracket or a tilde. No shell sees it here.
func (d *desktop) OpenURL(url string) {
	go func() { // xdg-open may last as long as the browser
		if err := browser.OpenURL(url); err != nil {
			log.Printf("a link could not be opened: %v", err)
		}
	}()
}

func (d *desktop) Copy(text string) error { return runtime.ClipboardSetText(d.context(), text) }

func (d *desktop) SetHotkey(keys string) error {
	if keys == "" {
		d.onMain(d.system.clearHotkey)
		return nil
	}
	parsed, err := hotkey.Parse(keys)
	if err != nil {
		return err
	}
	d.onMain(func() {
		d.system.clearHotkey()
		err = d.system.setHotkey(parsed)
	})
	if err != nil {
		return fmt.Errorf("%s cannot be the hotkey, because %w", keys, err)
	}
	return nil
}

func (d *desktop) StartsAtLogin() bool { return d.login.Enabled() }

func (d *desktop) SetStartsAtLogin(starts bool) error {
	if starts {
		return d.login.Enable()
	}
	return d.login.Disable()
}

// Quit returns at once: Wails calls OnBeforeClose from a goroutine of its own.
func (d *desktop) Quit() { runtime.Quit(d.context()) }
