package window

import (
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sluice/app/backend"
)

// page records updates as the webview would receive them. Every test runs on synctest's clock, not the real one.
type page struct {
	mu      sync.Mutex
	updates []Update
}

func (p *page) emit(update Update) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.updates = append(p.updates, update)
}

// take lets a batch interval pass and returns the updates since the last call.
func (p *page) take() []Update {
	time.Sleep(batchInterval)
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	updates := p.updates
	p.updates = nil
	return updates
}

func (p *page) expect(t *testing.T, want ...Update) {
	t.Helper()
	if got := p.take(); !reflect.DeepEqual(got, want) {
		t.Fatalf("updates:\n got %+v\nwant %+v", got, want)
	}
}

func TestStreamBatchesNewsAndIsSilentWithout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p page
		s := newStream("r", p.emit)
		p.expect(t)

		s.progress(backend.Progress{Done: 1, Total: 3})
		s.progress(backend.Progress{Done: 2, Total: 3})
		p.expect(t, Update{ID: "r", Progress: &backend.Progress{Done: 2, Total: 3}})

		s.text("a")
		s.text("b")
		p.expect(t, Update{ID: "r", Seq: 1, Text: "ab"})
		p.expect(t)

		turn := &backend.Turn{Content: "abc"}
		s.reasoning("hm")
		s.text("c")
		s.finish(turn, nil)
		p.expect(t, Update{ID: "r", Seq: 2, Text: "c", Reasoning: "hm", Done: true, Turn: turn})
		p.expect(t)
	})
}

func TestStreamReportsAPauseOnlyWhileItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p page
		s, pause := newStream("r", p.emit), backend.Progress{Stage: "paused", Done: 1, Total: 2}
		s.text("a")
		s.progress(pause)
		p.expect(t, Update{ID: "r", Text: "a", Progress: &pause})
		s.progress(pause)
		s.text("b")
		p.expect(t, Update{ID: "r", Seq: 1, Text: "b"})
		s.progress(backend.Progress{Stage: "waiting for memory on 10.0.0.2:7585"})
		s.text("c")
		p.expect(t, Update{ID: "r", Seq: 2, Text: "c"})
	})
}

func TestStreamKeepsTextAndOrderAtAnyPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p page
		var sent, received strings.Builder
		random := rand.New(rand.NewPCG(1, 2))
		s, began := newStream("r", p.emit), time.Now()
		for i := range 2000 {
			delta := strconv.Itoa(i) + "語"
			sent.WriteString(delta)
			s.text(delta)
			time.Sleep(time.Duration(random.IntN(4)) * batchInterval / 6)
		}
		s.finish(nil, nil)
		intervals := int(time.Since(began) / batchInterval)

		updates := p.take()
		for i, update := range updates {
			if update.Seq != i || update.Done != (i == len(updates)-1) {
				t.Fatalf("update %d of %d is %+v", i, len(updates), update)
			}
			received.WriteString(update.Text)
		}
		if received.String() != sent.String() {
			t.Error("the updates do not add up to the text")
		}
		if len(updates) > intervals+1 || len(updates) < intervals/2 {
			t.Errorf("%d updates in %d intervals", len(updates), intervals)
		}
	})
}
