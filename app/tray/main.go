// Command sluice-tray is Sluice's menu-bar item. sluice-app starts it, and they speak the lines of package menu.
//
// It is its own executable because systray and Wails each claim the application delegate on macOS.
package main

import (
	"embed"
	"encoding/json"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/getlantern/systray"

	"sluice/app/tray/menu"
)

//go:embed icons
var iconFiles embed.FS

// icons holds every image for good: on Linux systray reads one later, without a copy.
var icons = map[string][]byte{}

func main() { systray.Run(serve, nil) }

func serve() {
	defer systray.Quit()
	// An orderly quit removes the temporary file that holds the icon on Linux.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		<-signals
		systray.Quit()
	}()

	item := newItem()
	for state := range menu.Lines[menu.State](os.Stdin) {
		item.show(state)
	}
}

// item is the icon and its menu. Systray cannot remove an entry, so the models' entries are reused, or hidden.
type item struct {
	mu                       sync.Mutex // guards the fields below, the entries and standard output
	state                    menu.State
	icon                     string
	status, switcher, unload *systray.MenuItem
	models                   []*systray.MenuItem
}

func newItem() *item {
	it := &item{}
	it.add("Open Chat", menu.OpenChat)
	it.add("New Chat", menu.NewChat)
	systray.AddSeparator()
	it.status = systray.AddMenuItem(it.state.Status(), "")
	it.status.Disable()
	it.switcher = systray.AddMenuItem("Switch Model", "")
	it.unload = it.add("Unload", menu.Unload)
	systray.AddSeparator()
	it.add("Memory…", menu.Memory)
	it.add("Import…", menu.Import)
	it.add("Settings…", menu.Settings)
	systray.AddSeparator()
	it.add("Quit Sluice", menu.Quit)
	return it
}

func (it *item) add(title string, action menu.Action) *systray.MenuItem {
	entry := systray.AddMenuItem(title, "")
	it.onClick(entry, func() { report(menu.Click{Action: action}) })
	return entry
}

func (it *item) addModel() {
	index, entry := len(it.models), it.switcher.AddSubMenuItemCheckbox("", "", false)
	it.models = append(it.models, entry)
	it.onClick(entry, func() {
		if index < len(it.state.Models) {
			report(menu.Click{Action: menu.Load, Model: it.state.Models[index]})
		}
		it.drawModels() // GTK has moved the tick, which is to follow the state alone
	})
}

func (it *item) onClick(entry *systray.MenuItem, act func()) {
	go func() {
		for range entry.ClickedCh {
			it.mu.Lock()
			act()
			it.mu.Unlock()
		}
	}()
}

func report(click menu.Click) {
	_ = json.NewEncoder(os.Stdout).Encode(click) // with the app gone, the input ends too
}

func (it *item) show(state menu.State) {
	it.mu.Lock()
	defer it.mu.Unlock()
	it.state = state
	if name := state.Icon(); name != it.icon {
		it.icon = name
		systray.SetTemplateIcon(icon(name+"-template"), icon(name))
	}
	systray.SetTooltip("Sluice: " + state.Status())
	it.status.SetTitle(state.Status())
	enable(it.switcher, len(state.Models) > 0)
	enable(it.unload, state.Loaded != "" || state.Serving)
	it.drawModels()
}

func (it *item) drawModels() {
	for len(it.models) < len(it.state.Models) {
		it.addModel()
	}
	for i, entry := range it.models {
		if i >= len(it.state.Models) {
			entry.Hide()
			continue
		}
		name := it.state.Models[i]
		entry.SetTitle(menu.Label(name))
		if name == it.state.Loaded {
			entry.Check()
		} else {
			entry.Uncheck()
		}
		entry.Show()
	}
}

func enable(entry *systray.MenuItem, enabled bool) {
	if enabled {
		entry.Enable()
	} else {
		entry.Disable()
	}
}

func icon(name string) []byte {
	if icons[name] == nil {
		image, err := iconFiles.ReadFile("icons/" + name + ".png")
		if err != nil {
			panic(err)
		}
		icons[name] = image
	}
	return icons[name]
}
