package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"sluice/app/backend/internal/split"
	"sluice/app/backend/internal/wire"
)

// joinedGrace is for a worker's first progress to be heard, if the first machine has stopped waiting because it has loaded.
const joinedGrace = time.Second

var errAbandoned = errors.New("the first machine gave up loading")

// FollowObserver follows a machine's part in a split. Neither function may be nil.
type FollowObserver struct {
	Progress func(Progress)
	Told     func(sentence string)
}

// FollowSplit runs this machine's layers of a model whenever the first of the hosts loads it, until the context ends.
// Between those times it holds no memory. The first machine decides the sink and the window.
func (b *Backend) FollowSplit(ctx context.Context, name string, hosts Hosts, rank int, options LoadOptions, observer FollowObserver) error {
	if err := cmp.Or(hosts.Validate(), options.Validate()); err != nil {
		return err
	}
	if rank < 1 || rank >= len(hosts.Addresses) {
		return fmt.Errorf("the rank is %d: give this machine's place in the list, from 1 to %d", rank, len(hosts.Addresses)-1)
	}
	if _, err := b.splitTerms(name, hosts); err != nil {
		return err
	}
	// MLX's self-check takes longer than the other machines would wait.
	if _, _, err := b.chooseBackend(ctx, options.Backend, observer.Progress); err != nil {
		return err
	}
	first := hosts.Addresses[0]
	for {
		start, err := split.Await(ctx, hosts.Addresses[rank],
			func() { observer.Told(fmt.Sprintf("Waiting for %s to load %s.", first, name)) },
			func(offered split.Terms) error {
				refusal := b.judgeTerms(name, hosts, offered)
				if refusal != nil {
					observer.Told(fmt.Sprintf("The split was refused: %v.", refusal))
				}
				return refusal
			})
		if err == nil {
			options.Sink, options.Window = start.Sink, start.Window
			if failed := b.followOnce(ctx, start.Awaited, name, newPart(hosts, rank), options, observer); failed != nil && ctx.Err() == nil {
				observer.Told(fmt.Sprintf("The split stopped: %v.", failed))
			}
		}
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (b *Backend) judgeTerms(name string, hosts Hosts, offered split.Terms) error {
	if holder := wire.Holder(b.lockFile()); holder != "" {
		return wire.Held(holder)
	}
	own, err := b.splitTerms(name, hosts)
	return cmp.Or(err, own.Differences(offered))
}

// followOnce loads this machine's layers, and runs them until the split ends.
func (b *Backend) followOnce(ctx, awaited context.Context, name string, place part, options LoadOptions, observer FollowObserver) error {
	pack, err := b.identify(name)
	if err = cmp.Or(err, options.Validate()); err != nil {
		return err
	}
	return b.inTurn(ctx, "generating", func(ctx context.Context) error {
		defer b.unload()
		loaded, err := b.loadAwaited(ctx, awaited, loadRequest{pack: pack, name: name, options: options, part: place}, observer.Progress)
		if err != nil {
			return err
		}
		for _, note := range loaded.Notes {
			observer.Told(note)
		}
		return b.model.call(ctx, wire.Command{Follow: true}, Observer{}, new(bool))
	})
}

// loadAwaited gives up with the first machine, for which MLX would go on waiting. Once there is progress the ring tells.
func (b *Backend) loadAwaited(ctx, awaited context.Context, asked loadRequest, progress func(Progress)) (*Loaded, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var joined atomic.Bool
	defer context.AfterFunc(awaited, func() {
		if time.Sleep(joinedGrace); !joined.Load() {
			cancel(errAbandoned)
		}
	})()
	loaded, err := b.ensureLoaded(ctx, asked, asked.options, func(p Progress) {
		joined.Store(joined.Load() || p.Stage == "loading")
		progress(p)
	})
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return loaded, nil
}
