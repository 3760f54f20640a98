package window

import (
	"cmp"
	"crypto/rand"
	"slices"

	"sluice/app/api"
	"sluice/app/backend"
)

// API is the page's hold on the local API. The page can set the key, and never reads it.
type API struct{ app *App }

// Access says who may call the API.
type Access struct {
	Listen  string   `json:"listen"` // "" for the default
	Key     *string  `json:"key"`    // nil keeps the saved one, and "" removes it
	Origins []string `json:"origins"`
	Hosts   []string `json:"hosts"`
}

// SetOn starts or closes the server, now and at later launches. If it cannot start, the state says why.
func (p *API) SetOn(on bool) error {
	defer p.app.serve()
	return p.app.save(func(s *backend.Settings) { s.API.On = on })
}

// SetFallback says whether a request for a model that is not in the library gets the chosen one.
func (p *API) SetFallback(fallback bool) error {
	return p.app.save(func(s *backend.Settings) { s.API.Fallback = fallback })
}

// SetAccess restarts a running server. What no server could take is refused, and leaves the old one running.
func (p *API) SetAccess(access Access) error {
	edit := func(s *backend.Settings) {
		s.API.Listen, s.API.Origins, s.API.Hosts = access.Listen, access.Origins, access.Hosts
		if access.Key != nil {
			s.APIKey = backend.Secret(*access.Key)
		}
	}
	settings := p.app.backend().Settings()
	edit(&settings)
	if err := serverOptions(settings).Validate(); err != nil {
		return err
	}
	defer p.app.serve()
	return p.app.save(edit)
}

// NewKey makes a key of 130 random bits, and does not save it.
func (*API) NewKey() string { return "sluice-" + rand.Text() }

// CopyKey puts the saved key on the clipboard.
func (p *API) CopyKey() error { return p.app.desktop.Copy(string(p.app.backend().Settings().APIKey)) }

// Stop ends the clients' requests, running and waiting. The server takes new ones.
func (p *API) Stop() { p.app.dropClients() }

func serverOptions(s backend.Settings) api.Options {
	return api.Options{Listen: cmp.Or(s.API.Listen, api.DefaultListen), Key: string(s.APIKey), Origins: s.API.Origins, Hosts: s.API.Hosts}
}

// currentModel returns the model for unknown names, if there is to be one, and how to load any model.
func (a *App) currentModel() (model string, load backend.LoadOptions) {
	load = a.loadOptions()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.state.Settings.API.Fallback {
		model = a.state.selectedModel()
	}
	return model, load
}

// selectedModel is the one that the next message goes to. frontend/src/state/app.ts has its twin.
func (s *State) selectedModel() string {
	if slices.ContainsFunc(s.Models, func(m backend.Model) bool { return m.Name == s.Settings.Model }) {
		return s.Settings.Model
	}
	for _, model := range s.Models {
		if model.Problem == "" {
			return model.Name
		}
	}
	return ""
}
