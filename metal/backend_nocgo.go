//go:build !cgo

package metal

import (
	"errors"

	"sluice/engine/tensor"
)

var errNoCgo = errors.New("this Sluice was built without MLX; build it again with CGO_ENABLED=1")

// Probe fails, because MLX needs cgo.
func Probe() (Info, error) { return Info{}, errNoCgo }

// Connector returns a connector that fails, because MLX needs cgo.
func Connector(Hosts, int) tensor.Connector {
	return func() (tensor.Link, error) { return nil, errNoCgo }
}

// Opener returns an opener that fails, because MLX needs cgo.
func Opener(Options) tensor.Opener {
	return func(tensor.Format) (tensor.Backend, error) { return nil, errNoCgo }
}
