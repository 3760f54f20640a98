package experts

import (
	"context"
	"errors"
	"slices"
	"testing"
)

// stalling is a rig whose reads of one expert end only when they are cut short.
type stalling struct {
	*rig
	stalled func()
}

const stalledExpert = 3

func (s stalling) ReadExpertContext(ctx context.Context, layer, expert int, parts [][]byte) error {
	if expert == stalledExpert {
		s.stalled()
		<-ctx.Done()
	}
	return errors.Join(ctx.Err(), s.ReadExpert(layer, expert, parts))
}

func TestACancelCutsAStalledReadShortAndSparesLaterOnes(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := &rig{t: t, hook: func(ID) error { return nil }, onRun: func() {}}
	cache := New(stalling{r, cancel}, LRU)
	defer cache.Close()
	r.layer = cache.NewLayer(7, 8, r)
	r.resize(4)
	if err := r.serve(ctx, 1, stalledExpert); !errors.Is(err, context.Canceled) || r.layer.Holds(stalledExpert) {
		t.Fatalf("the stalled read gave %v", err)
	}
	if err := r.serve(t.Context(), 4, 5); err != nil || !slices.Equal(r.ran, []ID{4, 5}) {
		t.Errorf("then %v ran: %v", r.ran, err)
	}
}
