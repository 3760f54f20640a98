package worker

import (
	"context"

	"sluice/app/backend/internal/wire"
	"sluice/engine"
	"sluice/metal"
)

// join comes before the baseline is measured, so that this covers MLX's buffers for the ring.
func (m *model) join(ctx context.Context) (err error) {
	if place := m.request.Split; place != nil {
		m.split, err = engine.Join(ctx, metal.Connector(metal.Hosts(place.Hosts), place.Rank), place.Hosts.Addresses, place.Rank)
	}
	return err
}

// lost is closed once the model's split has ended. For a whole model it is nil.
func (m *model) lost() <-chan struct{} {
	if m.split == nil {
		return nil
	}
	return m.split.Lost()
}

func (m *model) follow(ctx context.Context) error {
	defer m.split.Close()
	return m.Follow(ctx, m.session)
}

func (m *model) ranges() (ranges []wire.Range) {
	if m.split != nil {
		for _, r := range m.split.Ranges() {
			ranges = append(ranges, wire.Range{Host: r.Host, FirstLayer: r.First, EndLayer: r.End})
		}
	}
	return ranges
}
