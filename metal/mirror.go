//go:build cgo

package metal

import (
	"slices"

	"sluice/metal/internal/mlx"
)

// mirror is a few numbers that seldom change, and the device's copy of them.
type mirror struct {
	values []uint32
	array  mlx.Array // held
}

// set makes a new array only if the values differ. Work in flight keeps the old one.
func (m *mirror) set(g *mlx.Graph, values []uint32) {
	if !m.array.Valid() || !slices.Equal(values, m.values) {
		m.free(g)
		m.values = slices.Clone(values)
		g.Set(&m.array, func() mlx.Array { return mlx.Copy(g, m.values, mlx.Uint32, len(values)) })
	}
}

func (m *mirror) free(g *mlx.Graph) {
	g.Drop(&m.array)
	m.values = nil
}
