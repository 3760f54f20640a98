//go:build cgo

package metal

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"sluice/engine/tensor"
	"sluice/metal/internal/mlx"
)

// Connector returns the connector of one of the hosts, through MLX distributed. A process connects at most once, before
// it opens a backend: MLX takes its settings from the environment, which also names a backend's numerics.
func Connector(hosts Hosts, rank int) tensor.Connector {
	return func() (tensor.Link, error) {
		file, writer, err := os.Pipe() // which a kill cannot leave behind
		if err != nil {
			return nil, err
		}
		defer file.Close()
		backend, variables, contents, err := hosts.environment(rank, fmt.Sprintf("/dev/fd/%d", file.Fd()))
		go func() {
			_, _ = writer.Write(contents) // MLX refuses what is cut short
			writer.Close()
		}()
		if err != nil {
			return nil, err
		}
		for name, value := range variables {
			if err := os.Setenv(name, value); err != nil {
				return nil, err
			}
			defer os.Unsetenv(name)
		}
		signal.Ignore(syscall.SIGPIPE) // on MLX's own threads it would end the process when a neighbour dies
		group, err := mlx.Join(backend)
		if err != nil {
			return nil, err
		}
		count := len(hosts.Addresses)
		return &link{group, (rank + 1) % count, (rank + count - 1) % count}, nil
	}
}

type link struct {
	group          *mlx.Group
	next, previous int
}

func (l *link) Send(data []byte) error    { return l.group.Send(data, l.next) }
func (l *link) Receive(into []byte) error { return l.group.Receive(into, l.previous) }
