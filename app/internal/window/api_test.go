package window

import (
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"sluice/app/backend"
)

// quietDesktop does nothing, and keeps what it is told.
type quietDesktop struct {
	Desktop
	mu             sync.Mutex
	events, copied string
}

func (*quietDesktop) Summarize(Summary)      {}
func (*quietDesktop) SetAppearance(string)   {}
func (*quietDesktop) SetExpanded(bool)       {}
func (*quietDesktop) SetHotkey(string) error { return nil }
func (*quietDesktop) StartsAtLogin() bool    { return false }

func (d *quietDesktop) Emit(_, data string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.events += data
}

func (d *quietDesktop) Copy(text string) error {
	d.copied = text
	return nil
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// launch starts an app with no models, so it needs no worker.
func launch(t *testing.T, home string) (*API, *quietDesktop) {
	t.Helper()
	desktop := &quietDesktop{}
	a := New(Options{Backend: backend.Config{Home: home}}, desktop)
	t.Cleanup(a.Close)
	a.Start()
	return &API{a}, desktop
}

func switchOn(t *testing.T, p *API, access Access) Serving {
	t.Helper()
	noError(t, p.SetAccess(access))
	noError(t, p.SetOn(true))
	return stateOf(t, p).API
}

func stateOf(t *testing.T, p *API) State {
	t.Helper()
	state, err := (&Shell{p.app}).State()
	noError(t, err)
	return state
}

// status asks for the list of models, with headers as names and values. It returns 0 if nothing listens.
func status(t *testing.T, address string, headers ...string) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+"/v1/models", nil)
	noError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host, request.Close = request.Header.Get("Host"), true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

const anyPort = "127.0.0.1:0"

func TestTheAPIIsOffUntilAskedForAndThenStartsWithTheApp(t *testing.T) {
	home := t.TempDir()
	p, _ := launch(t, home)
	noError(t, p.SetAccess(Access{Listen: anyPort}))
	if state := stateOf(t, p); state.Settings.API.On || state.API.URL != "" {
		t.Fatalf("it starts as %+v", state.API)
	}
	first := switchOn(t, p, Access{Listen: anyPort}).URL
	if got := status(t, first); got != http.StatusOK {
		t.Errorf("switched on, it answers %d", got)
	}
	if p.app.Close(); status(t, first) != 0 {
		t.Error("it outlives the app")
	}

	p, _ = launch(t, home)
	second := stateOf(t, p).API.URL
	if got := status(t, second); got != http.StatusOK {
		t.Errorf("after a launch it answers %d", got)
	}
	if noError(t, p.SetOn(false)); status(t, second) != 0 || stateOf(t, p).API.URL != "" {
		t.Error("it outlives its switch")
	}
}

func TestAccessChangesAtTheSameAddressAndTheKeyStaysFromThePage(t *testing.T) {
	p, desktop := launch(t, t.TempDir())
	address, key := switchOn(t, p, Access{Listen: anyPort}).URL, p.NewKey()
	visitors := [][]string{{"Origin", "https://notes.example"}, {"Host", "desk.example"}}
	for _, visitor := range visitors {
		if got := status(t, address, visitor...); got != http.StatusForbidden {
			t.Errorf("%s got %d before it was allowed", visitor, got)
		}
	}
	noError(t, p.SetAccess(Access{Listen: anyPort, Key: &key}))
	noError(t, p.SetAccess(Access{Listen: anyPort, Origins: []string{"https://notes.example"}, Hosts: []string{"desk.example"}}))
	for _, visitor := range visitors {
		without, with := status(t, address, visitor...), status(t, address, append(visitor, "Authorization", "Bearer "+key)...)
		if without != http.StatusUnauthorized || with != http.StatusOK {
			t.Errorf("%s got %d without the key, and %d with it", visitor, without, with)
		}
	}

	if noError(t, p.CopyKey()); desktop.copied != key || key == p.NewKey() {
		t.Errorf("%q was copied for %q, or keys repeat", desktop.copied, key)
	}
	state, err := json.Marshal(stateOf(t, p))
	noError(t, err)
	noError(t, p.SetAccess(Access{Listen: anyPort, Key: new("")}))
	if got := status(t, address); got != http.StatusOK {
		t.Errorf("with the key removed it answers %d", got)
	}
	p.app.Detach()
	events, err := url.PathUnescape(desktop.events)
	noError(t, err)
	if !strings.Contains(events, `"has_key":true`) || strings.Contains(events+string(state), key) {
		t.Errorf("the page heard %s and %s", events, state)
	}
}

func TestBadAccessLeavesTheServerAndTheSettingsAlone(t *testing.T) {
	p, _ := launch(t, t.TempDir())
	noError(t, p.SetAccess(Access{Listen: anyPort}))
	// With the switch off, so that nothing would listen even if it were taken.
	if err := p.SetAccess(Access{Listen: "0.0.0.0:0"}); err == nil || !strings.Contains(err.Error(), "key") {
		t.Fatalf("an open address without a key gave %v", err)
	}
	noError(t, p.SetOn(true))
	running := p.app.server.running
	for cause, access := range map[string]Access{
		"nowhere":       {Listen: "nowhere"},
		"notes.example": {Listen: anyPort, Origins: []string{"notes.example"}},
	} {
		if err := p.SetAccess(access); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%+v gave %v", access, err)
		}
	}
	state := stateOf(t, p)
	if saved := state.Settings.API; saved.Listen != anyPort || len(saved.Origins) > 0 || p.app.server.running != running || status(t, state.API.URL) != http.StatusOK {
		t.Errorf("the server changed, or the settings did: %+v", saved)
	}
}

func TestAPortInUseIsExplainedAndTakenWhenFree(t *testing.T) {
	other, err := new(net.ListenConfig).Listen(t.Context(), "tcp", anyPort)
	noError(t, err)
	defer other.Close()
	p, _ := launch(t, t.TempDir())
	listen := other.Addr().String()
	if got := switchOn(t, p, Access{Listen: listen}); got.URL != "" || !strings.Contains(got.Problem, listen+" is in use") || !stateOf(t, p).Settings.API.On {
		t.Errorf("got %+v", got)
	}
	other.Close()
	p.app.serve() // as the watch does
	if got := stateOf(t, p).API; got.URL != "http://"+listen || got.Problem != "" {
		t.Errorf("got %+v", got)
	}
}

func TestUnknownNamesFollowTheChosenModelOnlyWhenAskedTo(t *testing.T) {
	a := New(Options{Budget: 1 << 30, Threads: 3}, nil)
	a.state.Models = []backend.Model{{Name: "damaged", Problem: "it is cut short"}, {Name: "first"}, {Name: "chosen"}}
	for _, c := range []struct {
		fallback     bool
		chosen, want string
	}{{false, "chosen", ""}, {true, "chosen", "chosen"}, {true, "deleted", "first"}} {
		a.state.Settings.API.Fallback, a.state.Settings.Model = c.fallback, c.chosen
		if model, load := a.currentModel(); model != c.want || load != (backend.LoadOptions{Budget: 1 << 30, Threads: 3}) {
			t.Errorf("%+v gave %q and %+v", c, model, load)
		}
	}
}
