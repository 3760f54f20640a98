package worker

import (
	"sync"
	"sync/atomic"

	"sluice/app/backend/internal/wire"
	"sluice/engine"
	"sluice/history/prefixes"
)

// orders passes the parent's orders to the model. They come on the goroutine that reads commands, so none may wait.
type orders struct {
	control engine.Control
	home    string
	store   *prefixes.Store // nil until it is wanted

	capping sync.Mutex
	cap     atomic.Int64 // the latest that was ordered
}

// begin takes the first orders from a request to load.
func (o *orders) begin(load *wire.Load) {
	o.home = load.Home
	o.control.Allow(engine.Allowance(load.Allowance))
	o.capStore(load.PrefixCap)
}

func (o *orders) obey(order *wire.Order) {
	switch {
	case order.Allow != nil:
		o.control.Allow(engine.Allowance(*order.Allow))
	case order.PrefixCap != nil:
		o.capStore(*order.PrefixCap)
	case order.Forget != "":
		o.control.Forget(order.Forget)
	case order.ForgetAll:
		o.control.ForgetAll()
	}
}

func (o *orders) capStore(bytes int64) {
	if bytes == 0 {
		o.control.UseStore(nil)
		return
	}
	if o.store == nil {
		o.store = prefixes.New(o.home, bytes)
	} else {
		o.cap.Store(bytes)
		go func() {
			o.capping.Lock()
			defer o.capping.Unlock()
			_ = o.store.SetCap(o.cap.Load()) // a store that fails says so at its next write
		}()
	}
	o.control.UseStore(o.store)
}
