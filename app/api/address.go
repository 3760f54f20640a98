package api

import (
	"net"
	"net/netip"
	"net/url"
)

// URL returns the server's address, with no path. Loopback stands in the place of "every address".
func (s *Server) URL() string {
	if s.address.Addr().IsUnspecified() {
		return s.urlAt(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	return s.urlAt(s.address.Addr())
}

// PackURLs returns the folder of a shared pack, at each address that another machine may reach, or else at [Server.URL].
func (s *Server) PackURLs(name string) (urls []string) {
	path := "/packs/" + url.PathEscape(name)
	if s.address.Addr().IsUnspecified() {
		networks, _ := net.InterfaceAddrs() // without them, loopback is all that is known
		for _, network := range networks {
			if own, err := netip.ParsePrefix(network.String()); err == nil && own.Addr().Is4() && !own.Addr().IsLoopback() {
				urls = append(urls, s.urlAt(own.Addr())+path)
			}
		}
	}
	if urls == nil {
		return []string{s.URL() + path}
	}
	return urls
}

func (s *Server) urlAt(address netip.Addr) string {
	return "http://" + netip.AddrPortFrom(address, s.address.Port()).String()
}
