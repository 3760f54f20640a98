package api

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"sluice/app/backend"
)

// DefaultListen is loopback, on a port that no other model server takes by default.
const DefaultListen = "127.0.0.1:7584"

// Options say where a server listens and whom it answers. The zero value serves this machine's programs, but no web page.
type Options struct {
	Listen  string   // HOST:PORT; port 0 takes a free one
	Key     string   // that clients must send; required beyond loopback
	Origins []string // of the pages that may make requests; "*" for all, which needs a key
	Hosts   []string // that clients may know this machine by, beside its addresses and localhost
	Share   []string // the models whose packs clients may read

	Model string // answers requests that name none of the library's; may be ""
	Load  backend.LoadOptions
	// Current, if not nil, is asked at each request in place of Model and Load.
	Current func() (model string, load backend.LoadOptions)

	Logged func(line string) // is told of each request; may be nil
}

// Validate refuses options that are malformed, or that would open the server to others without a key.
func (o Options) Validate() error {
	host, port, err := net.SplitHostPort(o.address())
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return fmt.Errorf("the address %q is not a host and a port: give one such as %s (--listen)", o.Listen, DefaultListen)
	}
	switch {
	case strings.ContainsFunc(o.Key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("the API key has a space or a character that a header cannot carry: use ASCII letters, digits and signs")
	case o.Key == "" && !isLoopback(host):
		return fmt.Errorf("other machines could reach %s: set an API key (--api-key-file or SLUICE_API_KEY), or listen on 127.0.0.1", o.Listen)
	case o.Key == "" && slices.Contains(o.Origins, "*"):
		return errors.New("with the origin * any web page could use the model: set an API key (--api-key-file or SLUICE_API_KEY), or name each origin")
	}
	for _, origin := range o.Origins {
		if parsed, err := url.Parse(origin); origin != "*" && (err != nil || !sameOrigin(origin, parsed.Scheme+"://"+parsed.Host) || parsed.Host == "") {
			return fmt.Errorf("%q is not an origin: give a scheme and a host with no path, such as http://localhost:3000 (--allow-origin)", origin)
		}
	}
	for _, name := range o.Hosts {
		if hostName(name) == "" || strings.ContainsAny(name, "/* ") {
			return fmt.Errorf("%q is not a host's name: give one such as studio.local (--allow-host)", name)
		}
	}
	return o.Load.Validate()
}

// address spells localhost out, so that no resolver can make it mean another machine.
func (o Options) address() string {
	if port, named := strings.CutPrefix(strings.ToLower(o.Listen), "localhost:"); named {
		return "127.0.0.1:" + port
	}
	return cmp.Or(o.Listen, DefaultListen)
}

func (o Options) current() (model string, load backend.LoadOptions) {
	if o.Current != nil {
		return o.Current()
	}
	return o.Model, o.Load
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback()
}
