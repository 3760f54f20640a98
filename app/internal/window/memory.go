package window

import "sluice/app/backend"

// Memory is the page's hold on the guard, and on what is kept of texts. Sizes are bytes.
type Memory struct{ app *App }

// Gauge says where the machine's memory is.
func (m *Memory) Gauge() (backend.Gauge, error) { return m.app.backend().Gauge() }

// Report is what the Memory page shows beside the state and the gauge.
type Report struct {
	Presets     []backend.Preset         `json:"presets"`
	Samples     []backend.Sample         `json:"samples"`
	Layers      []backend.LayerResidency `json:"layers"`
	Log         []backend.LogEntry       `json:"log"`
	Arithmetic  []backend.Line           `json:"arithmetic"`
	PrefixBytes *int64                   `json:"prefix_bytes"` // nil if it cannot be measured
	Tiers       *backend.TierStatus      `json:"tiers"`        // nil unless a remote model is loaded
}

// Report never waits for the model.
func (m *Memory) Report() Report {
	b := m.app.backend()
	report := Report{Presets: b.Presets(), Samples: b.Samples(), Layers: b.Residency(), Log: b.GuardLog(), Arithmetic: b.Arithmetic()}
	report.Tiers = m.app.tiers()
	if bytes, err := b.PrefixBytes(); err == nil {
		report.PrefixBytes = &bytes
	}
	return report
}

// SetBudget takes 0 for the automatic budget. A loaded model follows it at once, and a load that failed is tried again.
func (m *Memory) SetBudget(bytes int64) error {
	a := m.app
	if err := a.backend().SetBudget(bytes); err != nil {
		return err
	}
	var retry string
	a.change(func(s *State) {
		a.options.Budget = 0
		if s.LoadError != "" {
			retry = s.Settings.Model
		}
	})
	if retry != "" {
		a.Load(retry)
	}
	return nil
}

// SetPreset chooses one of the guard's presets, with its own budget.
func (m *Memory) SetPreset(name string) error {
	if err := m.app.save(func(s *backend.Settings) { s.Guard = name }); err != nil {
		return err
	}
	return m.SetBudget(0)
}

// SetReserve puts the user's own figures in place of a preset's.
func (m *Memory) SetReserve(leaveFree, swapAllowed int64) error {
	return m.app.save(func(s *backend.Settings) { s.Guard, s.LeaveFree, s.SwapAllowed = "custom", leaveFree, swapAllowed })
}

// SetIdleMinutes says how long an unused model stays loaded; 0 is for ever.
func (m *Memory) SetIdleMinutes(minutes int) error {
	return m.app.save(func(s *backend.Settings) { s.IdleMinutes = minutes })
}

// SetPrefixCap says how much cached prefixes may take on disk.
func (m *Memory) SetPrefixCap(bytes int64) error {
	return m.app.save(func(s *backend.Settings) { s.PrefixCache = bytes })
}

// KeepPrefixes says whether cached prefixes use the disk at all.
func (m *Memory) KeepPrefixes(keep bool) error {
	return m.app.save(func(s *backend.Settings) { s.PrefixCacheOff = !keep })
}

// ClearPrefixes deletes every cached prefix.
func (m *Memory) ClearPrefixes() error { return m.app.backend().ClearPrefixes() }

// SetSink says how many of the first tokens bounded KV keeps.
func (m *Memory) SetSink(tokens int) error {
	return m.app.save(func(s *backend.Settings) { s.Sink = tokens })
}

// SetWindow bounds the KV from the next message on, or with 0 leaves it whole.
func (m *Memory) SetWindow(tokens int) error {
	return m.app.save(func(s *backend.Settings) { s.Window = tokens })
}
