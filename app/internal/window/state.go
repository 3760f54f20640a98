package window

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"sluice/app/backend"
)

const (
	// watchInterval is how soon an unplugged disk, another process's import, a shortage of memory or a port that
	// has come free is noticed.
	watchInterval = 4 * time.Second
	// progressInterval bounds the events of a load or an import.
	progressInterval = 150 * time.Millisecond
)

// State is all that the page shows apart from conversations and readings of memory.
type State struct {
	Version int `json:"version"` // grows with each change, since an answer to Shell.State may cross an event

	Settings      backend.Settings `json:"settings"` // with the budget that is in force
	StartsAtLogin bool             `json:"starts_at_login"`
	HotkeyProblem string           `json:"hotkey_problem"`

	Models       []backend.Model     `json:"models"`
	Splits       map[string][]string `json:"splits"` // the hosts of the models that are split
	LibraryError string              `json:"library_error"`

	Loaded    *backend.Loaded `json:"loaded"`
	Loading   *Loading        `json:"loading"`
	LoadError string          `json:"load_error"`

	Resting string              `json:"resting"` // the model that was unloaded unasked
	Guard   backend.GuardStatus `json:"guard"`

	Measuring *Measurement `json:"measuring"`
	Measured  *Measured    `json:"measured"`

	API Serving `json:"api"`

	Imports []Import `json:"imports"`
	Fetches []Fetch  `json:"fetches"`
	Replies []Reply  `json:"replies"`
	Notices []string `json:"notices"`
}

// Loading is a load that the user asked for. One that a reply needs is part of that reply's updates.
type Loading struct {
	Model    string            `json:"model"`
	Progress *backend.Progress `json:"progress"`
}

// Reply is one that is running, or waiting for its turn.
type Reply struct {
	ID           string `json:"id"`
	Conversation string `json:"conversation"`
}

// change edits the state, and tells the page and the menu-bar item if it then differs.
func (a *App) change(edit func(*State)) {
	b := a.backend()
	a.mu.Lock()
	defer a.mu.Unlock()
	before, _ := json.Marshal(a.state)
	edit(&a.state)
	status := b.Status()
	a.state.Settings, a.state.Loaded, a.state.Resting, a.state.Guard = b.Settings(), status.Loaded, status.Resting, status.Guard
	a.state.Settings.Budget = cmp.Or(a.options.Budget, a.state.Settings.Budget)
	a.state.API.HasKey, a.state.API.Activity = a.state.Settings.APIKey != "", a.clientActivity(status)
	a.state.Notices = append([]string{}, b.Notices()...)
	if after, _ := json.Marshal(a.state); !bytes.Equal(before, after) {
		a.state.Version++
		a.emit("state", a.state)
	}
	a.summarize()
}

// summarize needs mu.
func (a *App) summarize() {
	s := &a.state
	summary := Summary{Working: s.Loading != nil || s.Measuring != nil || len(s.Replies) > 0 || slices.ContainsFunc(s.Imports, Import.running)}
	summary.Guard, summary.Resting, summary.Serving = s.Guard.State, s.Resting, s.API.Activity != ""
	summary.Working = summary.Working || summary.Serving || slices.ContainsFunc(s.Fetches, Fetch.running)
	for _, model := range s.Models {
		if model.Problem == "" {
			summary.Models = append(summary.Models, model.Name)
		}
	}
	if gauge, err := a.backend().Gauge(); err == nil {
		summary.ShortOfMemory = gauge.Short
		summary.LoadedBytes = (gauge.Dense + gauge.Experts + gauge.KV + gauge.States + gauge.Working) >> 20 << 20
	}
	if s.Loaded != nil {
		summary.Loaded = s.Loaded.Name
	}
	if a.ctx.Err() == nil && !reflect.DeepEqual(&summary, a.summary) {
		a.summary = &summary
		a.desktop.Summarize(summary)
	}
}

// refresh reads what other programs, and disks that come and go, may have changed.
func (a *App) refresh() {
	a.refreshing.Lock()
	defer a.refreshing.Unlock()
	b := a.backend()
	models, listErr := b.Models()
	unfinished, unfinishedErr := b.Unfinished()
	login, splits := a.desktop.StartsAtLogin(), a.splits(models)
	a.change(func(s *State) {
		s.Models, s.StartsAtLogin = append([]backend.Model{}, models...), login
		s.LibraryError = errorText(cmp.Or(listErr, unfinishedErr))
		s.Imports, s.Fetches, s.Splits = withUnfinished(s.Imports, unfinished), stillTrue(s.Fetches, models), splits
	})
}

func (a *App) watch() {
	ticks := time.NewTicker(watchInterval)
	defer ticks.Stop()
	for {
		select {
		case <-a.ctx.Done():
			return
		case <-ticks.C:
			a.refresh()
			a.serve()
		}
	}
}

// paced passes on each stage's first report, and then one every progressInterval.
func paced(report func(backend.Progress)) func(backend.Progress) {
	var stage string
	var last time.Time
	return func(p backend.Progress) {
		if p.Stage != stage || time.Since(last) >= progressInterval {
			stage, last = p.Stage, time.Now()
			report(p)
		}
	}
}
