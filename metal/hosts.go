package metal

import (
	"encoding/json"
	"strconv"
)

// Hosts are the machines of a ring, in order, and how MLX distributed connects them.
type Hosts struct {
	Backend   string   // "ring" for TCP; "jaccl" or "jaccl-ring" for RDMA over Thunderbolt
	Addresses []string // IPv4 address and port. JACCL uses only the first, to introduce the machines.
	// Devices has, for JACCL, each machine's RDMA device towards each other one, as MLX's host files do.
	Devices []json.RawMessage
}

// environment returns MLX's name for the backend, and the variables that it reads. One of those names a file, which
// must hold the JSON that is returned.
func (h Hosts) environment(rank int, file string) (backend string, variables map[string]string, contents []byte, err error) {
	variables = map[string]string{"MLX_RANK": strconv.Itoa(rank)}
	if h.Backend == "ring" {
		var listeners [][]string
		for _, address := range h.Addresses {
			listeners = append(listeners, []string{address})
		}
		variables["MLX_HOSTFILE"] = file
		contents, err = json.Marshal(listeners)
		return "ring", variables, contents, err
	}
	variables["MLX_IBV_DEVICES"], variables["MLX_JACCL_COORDINATOR"] = file, h.Addresses[0]
	if h.Backend == "jaccl-ring" {
		variables["MLX_JACCL_RING"] = "1"
	}
	contents, err = json.Marshal(h.Devices)
	return "jaccl", variables, contents, err
}
