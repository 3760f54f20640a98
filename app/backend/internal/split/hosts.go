// Package split starts a model's split by layers: it reads the list of hosts, and has the first machine wake the others.
// Everything after that goes through MLX distributed.
package split

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

const (
	// DefaultPort follows the API's.
	DefaultPort = 7585
	// MaxHosts is more machines than a ring is worth: each token passes through them all.
	MaxHosts = 16
)

// Hosts are a split's machines, in the order of their layers. The fields are those of metal.Hosts.
type Hosts struct {
	Backend   string            `json:"transport"` // "ring", "jaccl" or "jaccl-ring"
	Addresses []string          `json:"addresses"`
	Devices   []json.RawMessage `json:"devices,omitempty"`
}

// ParseList reads addresses with commas between them, for MLX's ring over TCP.
func ParseList(list string) (Hosts, error) {
	h := Hosts{Backend: "ring"}
	for entry := range strings.SplitSeq(list, ",") {
		h.Addresses = append(h.Addresses, withPort(strings.TrimSpace(entry)))
	}
	return h, h.Validate()
}

// ParseFile reads one of MLX's host files, as mlx.distributed_config writes them. It takes each host's first address.
func ParseFile(text []byte) (Hosts, error) {
	type host struct {
		IPs  []string        `json:"ips"`
		RDMA json.RawMessage `json:"rdma"`
	}
	var file struct {
		Backend string `json:"backend"`
		Hosts   []host `json:"hosts"`
	}
	var into any = &file
	if strings.HasPrefix(strings.TrimSpace(string(text)), "[") { // which MLX takes too
		into = &file.Hosts
	}
	if err := json.Unmarshal(text, into); err != nil {
		return Hosts{}, fmt.Errorf(`it is not one of MLX's host files (%w): write {"backend": "ring", "hosts": [{"ips": ["10.0.0.1"]}, ...]}`, err)
	}
	h := Hosts{Backend: file.Backend}
	if h.Backend == "" {
		h.Backend = "ring"
	}
	for rank, entry := range file.Hosts {
		if len(entry.IPs) == 0 {
			return Hosts{}, fmt.Errorf(`host %d has no address: add "ips", since the first machine wakes the others over TCP`, rank)
		}
		if h.Addresses = append(h.Addresses, withPort(entry.IPs[0])); h.Backend != "ring" {
			h.Devices = append(h.Devices, entry.RDMA)
		}
	}
	return h, h.Validate()
}

func withPort(address string) string {
	if ip, err := netip.ParseAddr(address); err == nil {
		return netip.AddrPortFrom(ip, DefaultPort).String()
	}
	return address
}

// Validate refuses hosts that MLX could not connect.
func (h Hosts) Validate() error {
	if !slices.Contains([]string{"ring", "jaccl", "jaccl-ring"}, h.Backend) {
		return fmt.Errorf("there is no transport %q: choose ring, jaccl or jaccl-ring", h.Backend)
	}
	if len(h.Addresses) < 2 || len(h.Addresses) > MaxHosts {
		return fmt.Errorf("a split takes from 2 to %d hosts, not %d: list every machine, this one too", MaxHosts, len(h.Addresses))
	}
	for rank, address := range h.Addresses {
		parsed, err := netip.ParseAddrPort(address)
		if ip := parsed.Addr(); err != nil || !ip.Is4() || ip.IsUnspecified() || parsed.Port() == 0 {
			return fmt.Errorf("%q is not a machine's IPv4 address, which MLX needs: give one such as 10.0.0.2, or 10.0.0.2:%d", address, DefaultPort)
		}
		if slices.Index(h.Addresses, address) != rank {
			return fmt.Errorf("%s is listed twice: give each host its own address or port", address)
		}
		if h.Backend != "ring" && !h.reachesNeighbours(rank) {
			return fmt.Errorf(`host %d needs "rdma": an entry for each host, with a device for the next and the one before, and null for itself`, rank)
		}
	}
	return nil
}

// reachesNeighbours reports whether a host has the RDMA devices of a ring. JACCL takes a ring of none, and divides by that.
func (h Hosts) reachesNeighbours(rank int) bool {
	var devices []any
	count := len(h.Addresses)
	if len(h.Devices) != count || json.Unmarshal(h.Devices[rank], &devices) != nil || len(devices) != count {
		return false
	}
	return devices[rank] == nil && namesDevice(devices[(rank+1)%count]) && namesDevice(devices[(rank+count-1)%count])
}

// namesDevice reports whether an entry is a name, or a list of them.
func namesDevice(entry any) bool {
	if several, isList := entry.([]any); isList && len(several) > 0 {
		entry = several[0]
	}
	name, _ := entry.(string)
	return name != ""
}

// OwnRank finds this machine among valid hosts, by the addresses of its interfaces.
func (h Hosts) OwnRank() (int, error) {
	own, err := net.InterfaceAddrs()
	if err != nil {
		return 0, fmt.Errorf("this machine's addresses cannot be read (%w): say which host it is (--rank)", err)
	}
	var ranks []int
	for rank, address := range h.Addresses {
		ip := net.IP(netip.MustParseAddrPort(address).Addr().AsSlice())
		if slices.ContainsFunc(own, func(a net.Addr) bool { network, ok := a.(*net.IPNet); return ok && network.IP.Equal(ip) }) {
			ranks = append(ranks, rank)
		}
	}
	switch len(ranks) {
	case 0:
		return 0, errors.New("no host in the list has an address of this machine: list every machine, this one too")
	case 1:
		return ranks[0], nil
	}
	return 0, errors.New("several hosts in the list have an address of this machine: say which this is (--rank, from 0)")
}
