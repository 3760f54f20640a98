package window

import (
	"fmt"
	"net/url"
	"slices"

	"sluice/app/backend"
)

// Shell is the page's hold on the window and the settings.
type Shell struct{ app *App }

// State returns the state, freshly read.
func (s *Shell) State() (State, error) {
	a := s.app
	if _, err := a.open(); err != nil {
		return State{}, err
	}
	a.refresh()
	a.mu.Lock()
	defer a.mu.Unlock()
	state := a.state
	state.Imports, state.Fetches, state.Replies = slices.Clone(state.Imports), slices.Clone(state.Fetches), slices.Clone(state.Replies)
	return state, nil
}

// Hide puts the window away. The menu-bar item stays.
func (s *Shell) Hide() { s.app.desktop.Hide() }

// Quit ends the program.
func (s *Shell) Quit() { s.app.desktop.Quit() }

// Copy puts text on the clipboard.
func (s *Shell) Copy(text string) error { return s.app.desktop.Copy(text) }

// OpenLink opens a web or mail address outside the window.
func (s *Shell) OpenLink(address string) error {
	parsed, err := url.Parse(address)
	if err != nil || !slices.Contains([]string{"http", "https", "mailto"}, parsed.Scheme) {
		return fmt.Errorf("%q is not a web or mail address, so it was not opened", address)
	}
	s.app.desktop.OpenURL(address)
	return nil
}

// SetExpanded chooses between the panel and the full window.
func (s *Shell) SetExpanded(expanded bool) error {
	s.app.desktop.SetExpanded(expanded)
	return s.app.save(func(settings *backend.Settings) { settings.Expanded = expanded })
}

// SetAppearance takes "system", "light" or "dark".
func (s *Shell) SetAppearance(appearance string) error {
	err := s.app.save(func(settings *backend.Settings) { settings.Appearance = appearance })
	if err == nil {
		s.app.desktop.SetAppearance(appearance)
	}
	return err
}

// SetHotkey keeps the old hotkey if the new one is refused.
func (s *Shell) SetHotkey(keys string) error {
	a := s.app
	if err := a.desktop.SetHotkey(keys); err != nil {
		a.noteHotkey(a.desktop.SetHotkey(a.backend().Settings().Hotkey))
		return err
	}
	a.noteHotkey(nil)
	return a.save(func(settings *backend.Settings) { settings.Hotkey = keys })
}

// SetStartsAtLogin adds or removes the login item.
func (s *Shell) SetStartsAtLogin(starts bool) error {
	defer s.app.refresh()
	return s.app.desktop.SetStartsAtLogin(starts)
}

func (a *App) noteHotkey(err error) { a.change(func(s *State) { s.HotkeyProblem = errorText(err) }) }

func (a *App) save(edit func(*backend.Settings)) error {
	_, err := a.backend().ChangeSettings(edit)
	a.change(func(*State) {})
	return err
}
