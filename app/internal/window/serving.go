package window

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"sync"
	"syscall"

	"sluice/app/api"
	"sluice/app/backend"
)

// Serving is how the local API is doing.
type Serving struct {
	URL           string `json:"url"`      // "" unless it is listening
	Problem       string `json:"problem"`  // why it is not, though it is switched on
	Activity      string `json:"activity"` // "loading" or "generating" while the model works for a client
	HasKey        bool   `json:"has_key"`
	DefaultListen string `json:"default_listen"`
}

// server is the local API's, which follows the saved settings.
type server struct {
	sync.Mutex // guards the fields below; taken before App.mu
	running    *api.Server
	options    api.Options // that it was asked to run with
}

// serve starts, restarts or closes the server, if the settings ask for that. After Detach it closes it.
func (a *App) serve() {
	b, err := a.open()
	if err != nil {
		return
	}
	s := &a.server
	s.Lock()
	defer s.Unlock()
	settings := b.Settings()
	on, wanted := settings.API.On && a.ctx.Err() == nil, serverOptions(settings)
	if on && s.running != nil && reflect.DeepEqual(wanted, s.options) {
		return
	}
	options := wanted
	if s.running != nil {
		if wanted.Listen == s.options.Listen {
			options.Listen = withPortOf(s.running.URL(), wanted.Listen)
		}
		s.running.Close()
		s.running = nil
	}
	address := ""
	if on {
		s.options, options.Current = wanted, a.currentModel
		if s.running, err = api.Start(b, options); err == nil {
			address = s.running.URL()
		} else if errors.Is(err, syscall.EADDRINUSE) {
			err = fmt.Errorf("%s is in use by another program, or by sluice serve: stop that, or choose another address", options.Listen)
		}
	}
	a.change(func(state *State) { state.API.URL, state.API.Problem = address, errorText(err) })
}

// dropClients ends the server's requests, if there is one.
func (a *App) dropClients() {
	a.server.Lock()
	defer a.server.Unlock()
	if a.server.running != nil {
		a.server.running.Interrupt()
	}
}

// withPortOf keeps the port that a running server was given for port 0, since its clients know no other.
func withPortOf(running, listen string) string {
	host, _, _ := net.SplitHostPort(listen) // the server has taken both
	address, _ := url.Parse(running)
	return net.JoinHostPort(host, address.Port())
}

// clientActivity needs mu. The window's own work goes first, so the model works for a client only when there is none.
func (a *App) clientActivity(status backend.Status) string {
	s := &a.state
	own := a.loading > 0 || s.Measuring != nil || len(s.Replies) > 0
	if own || s.API.URL == "" || status.Activity != "loading" && status.Activity != "generating" {
		return ""
	}
	return status.Activity
}
