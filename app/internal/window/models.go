package window

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"sluice/app/backend"
)

// Models is the page's hold on the library, and on the model that is loaded.
type Models struct{ app *App }

// Load selects a model and loads it.
func (m *Models) Load(name string) { m.app.Load(name) }

// Select makes a model the one that the next message goes to, without loading it.
func (m *Models) Select(name string) error {
	return m.app.save(func(s *backend.Settings) { s.Model = name })
}

// Unload stops a load, a measurement and any reply, the API's too, and gives the model's memory back.
func (m *Models) Unload() { m.app.Unload() }

// CancelLoad stops a load, or forgets its failure. A model that is still loaded stays, and is selected again.
func (m *Models) CancelLoad() error {
	a := m.app
	a.replaceLoad(nil, func(context.Context, func(backend.Progress)) error { return nil })
	if loaded := a.backend().Status().Loaded; loaded != nil && a.measuring() == nil {
		return m.Select(loaded.Name)
	}
	return nil
}

// Fit says what a model of the library needs.
func (m *Models) Fit(name string) (*backend.Fit, error) { return m.app.backend().Fit(m.app.ctx, name) }

// Remove deletes a model, or what an unfinished import left.
func (m *Models) Remove(name string) error {
	a := m.app
	if now := a.measuring(); now != nil && now.Model == name {
		return fmt.Errorf("the %s of %s is still running: cancel it, and then delete the model", now.Kind, name)
	}
	a.mu.Lock()
	fetching := a.state.fetching(name)
	a.mu.Unlock()
	if fetching {
		return fmt.Errorf("%s is being made local: cancel that, and then delete the model", name)
	}
	if loaded := a.backend().Status().Loaded; loaded != nil && loaded.Name == name {
		a.Unload()
	}
	defer a.refresh()
	return a.backend().Remove(name)
}

// Folders lists the library's folders.
func (m *Models) Folders() []backend.Folder { return m.app.backend().Folders() }

// AddFolder asks for a folder, and adds it to the library.
func (m *Models) AddFolder() error {
	path, err := m.app.desktop.PickFolder("Add a folder to the library")
	if err != nil || path == "" {
		return err
	}
	defer m.app.refresh()
	return m.app.backend().AddFolder(path)
}

// RemoveFolder forgets a folder, and deletes nothing.
func (m *Models) RemoveFolder(path string) error {
	defer m.app.refresh()
	return m.app.backend().RemoveFolder(path)
}

// SetImportFolder says where imports go; "" is the default folder.
func (m *Models) SetImportFolder(path string) error {
	return m.app.save(func(s *backend.Settings) { s.ImportFolder = path })
}

// Load selects a model and loads it in the background, in place of any load that is under way.
func (a *App) Load(name string) {
	b, err := a.open()
	if err != nil {
		return
	}
	if models, _ := b.Models(); slices.ContainsFunc(models, func(m backend.Model) bool { return m.Name == name }) {
		_, _ = b.ChangeSettings(func(s *backend.Settings) { s.Model = name }) // a full disk must not stop a chat
	}
	a.replaceLoad(&Loading{Model: name}, func(ctx context.Context, report func(backend.Progress)) error {
		_, err := b.Load(ctx, name, a.loadOptions(), report)
		return err
	})
}

// Unload stops a load, a measurement and any reply, the API's too, and gives the model's memory back.
func (a *App) Unload() {
	b, err := a.open()
	if err != nil {
		return
	}
	a.stopReplies(func(Reply) bool { return true })
	a.cancel(measurementKey)
	a.replaceLoad(nil, func(ctx context.Context, _ func(backend.Progress)) error {
		a.dropClients() // or a suspended reply would load the model again
		return b.Unload(ctx)
	})
}

func (a *App) replaceLoad(loading *Loading, work func(context.Context, func(backend.Progress)) error) {
	ctx, cancel := context.WithCancel(a.ctx)
	var number int
	a.change(func(s *State) {
		if a.cancelLoad != nil {
			a.cancelLoad()
		}
		a.loads++
		a.loading++
		number, a.cancelLoad, s.Loading, s.LoadError = a.loads, cancel, loading, ""
	})
	update := func(loading *Loading, err error) {
		a.change(func(s *State) {
			if number == a.loads {
				s.Loading, s.LoadError = loading, errorText(err)
			}
		})
	}
	a.spawn(func() {
		defer cancel()
		err := work(ctx, paced(func(p backend.Progress) { update(&Loading{Model: loading.Model, Progress: &p}, nil) }))
		if errors.Is(err, context.Canceled) {
			err = nil
		}
		update(nil, err)
		a.change(func(*State) { a.loading-- })
	})
}

func (a *App) loadOptions() backend.LoadOptions {
	a.mu.Lock()
	defer a.mu.Unlock()
	return backend.LoadOptions{Budget: a.options.Budget, Threads: a.options.Threads}
}
