package window

import (
	"fmt"
	"slices"

	"sluice/app/backend"
)

// Fetch makes a remote model local. It is running, or has ended since the window opened.
type Fetch struct {
	Model    string            `json:"model"`
	Status   string            `json:"status"` // "running", "paused", "failed" or "done"
	Progress *backend.Progress `json:"progress"`
	Error    string            `json:"error"`
}

func (f Fetch) running() bool { return f.Status == "running" }

func fetchOf(model string) func(Fetch) bool { return func(f Fetch) bool { return f.Model == model } }

func (s *State) fetching(model string) bool {
	at := slices.IndexFunc(s.Fetches, fetchOf(model))
	return at >= 0 && s.Fetches[at].running()
}

// stillTrue drops the ended fetches of models that the command has since removed, replaced or made local.
func stillTrue(fetches []Fetch, models []backend.Model) []Fetch {
	return slices.DeleteFunc(fetches, func(f Fetch) bool {
		return !f.running() && !slices.ContainsFunc(models, func(m backend.Model) bool {
			return m.Name == f.Model && (m.RemoteBytes == 0) == (f.Status == "done")
		})
	})
}

// Remote says where a model's experts are. It uses no network.
func (m *Models) Remote(name string) (*backend.RemoteInfo, error) {
	return m.app.backend().Remote(name)
}

// AddSource gives a remote model a source that has the same pack, or renews a source's key. The key may be "".
func (m *Models) AddSource(name, url, key string) error {
	return m.app.backend().EditSources(m.app.ctx, name, backend.SourceEdit{Add: []string{url}, Key: backend.Secret(key)})
}

// RemoveSource takes away any source but the last.
func (m *Models) RemoveSource(name, url string) error {
	return m.app.backend().EditSources(m.app.ctx, name, backend.SourceEdit{Remove: []string{url}})
}

// MakeLocal starts or resumes fetching all of a remote model's experts, which the state then follows.
func (m *Models) MakeLocal(name string) (err error) {
	a := m.app
	a.change(func(s *State) {
		if s.fetching(name) {
			err = fmt.Errorf("%s is being made local already: wait for it", name)
		} else {
			s.Fetches = append(slices.DeleteFunc(s.Fetches, fetchOf(name)), Fetch{Model: name, Status: "running"})
			// The news of its import says that it needs its server.
			s.Imports = slices.DeleteFunc(s.Imports, func(i Import) bool { return named(name)(i) && i.Status == "done" })
		}
	})
	if err != nil {
		return err
	}
	update := func(edit func(*Fetch)) {
		a.change(func(s *State) { edit(&s.Fetches[slices.IndexFunc(s.Fetches, fetchOf(name))]) })
	}
	ctx, forget := a.cancellable("fetch " + name)
	a.spawn(func() {
		err := a.backend().Keep(ctx, name, 100, paced(func(p backend.Progress) {
			update(func(f *Fetch) { f.Progress = &p })
		}))
		paused := ctx.Err() != nil
		forget()
		a.refresh() // so that the model's sizes are right by the time that its fetch has ended
		update(func(f *Fetch) {
			switch {
			case err == nil:
				f.Status = "done"
			case paused:
				f.Status = "paused"
			default:
				f.Status, f.Error = "failed", err.Error()
			}
		})
	})
	return nil
}

// PauseFetch stops making a model local, and keeps what has been fetched.
func (m *Models) PauseFetch(name string) { m.app.cancel("fetch " + name) }

// DismissFetch takes a fetch that is not running off the list. It deletes nothing.
func (m *Models) DismissFetch(name string) {
	m.app.change(func(s *State) {
		s.Fetches = slices.DeleteFunc(s.Fetches, func(f Fetch) bool { return f.Model == name && !f.running() })
	})
}

// RemoteCacheBytes returns what the disk cache of remote experts holds.
func (m *Memory) RemoteCacheBytes() int64 { return m.app.backend().RemoteCacheBytes() }

// SetRemoteCap says how much it may hold.
func (m *Memory) SetRemoteCap(bytes int64) error {
	return m.app.save(func(s *backend.Settings) { s.RemoteCache = bytes })
}

// KeepRemote says whether it is used at all.
func (m *Memory) KeepRemote(keep bool) error {
	return m.app.save(func(s *backend.Settings) { s.RemoteCacheOff = !keep })
}

// ClearRemoteCache empties it.
func (m *Memory) ClearRemoteCache() error { return m.app.backend().ClearRemoteCache() }

// tiers returns nil unless a remote model is loaded.
func (a *App) tiers() *backend.TierStatus {
	if status := a.backend().TierStatus(); len(status.Sources) > 0 {
		return &status
	}
	return nil
}
