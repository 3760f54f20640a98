package backend

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"sluice/app/backend/internal/wire"
)

// inheritedDescriptor is above any that a worker is given, or that starting one shuffles.
const inheritedDescriptor = 200

// Machine is what the native libraries say of this machine.
type Machine = wire.Machine

// NoRoomError refuses a load that the budget or the guard's limit does not hold.
type NoRoomError = wire.NoRoomError

// Rig is the model's place, lent to a measurement. It loads under the guard, and keeps no prefixes on disk.
type Rig struct{ b *Backend }

// Measuring runs work with no model loaded, while all other use of a model waits, or in another process is refused. A model
// that was loaded before is resting afterwards, so the next request loads it again.
func (b *Backend) Measuring(ctx context.Context, work func(context.Context, Rig) error) error {
	defer b.precedence.goFirst()()
	return b.inTurn(ctx, "measuring", func(ctx context.Context) error {
		asked, status := b.asked, b.Status()
		var options LoadOptions
		b.steer(func(o *LoadOptions) { options = *o })
		b.unload()
		defer func() {
			b.asked = asked
			b.steer(func(o *LoadOptions) { *o = options })
			b.changeStatus(func(s *Status) {
				if s.Resting = status.Resting; status.Loaded != nil {
					s.Resting = status.Loaded.Name
				}
			})
		}()
		// Workers come and go, so this process holds their lock, and they take one of their own.
		lock, err := wire.TakeLock(ctx, b.lockFile(), describeHolder("is measuring a model"))
		if err != nil {
			return err
		}
		b.workerLock = b.lockFile() + ".measuring"
		defer func() {
			b.unload()
			b.workerLock = ""
			lock.Close()
		}()
		return work(ctx, Rig{b})
	})
}

// Load starts a model in a new process, in place of any other. The stored sink and window do not apply. A model that
// does not fit gets a [NoRoomError].
func (r Rig) Load(ctx context.Context, name string, options LoadOptions, progress func(Progress)) (*Loaded, error) {
	return r.load(ctx, name, "", options, progress)
}

// LoadStacked is Load with the experts read from a stacked copy. That file has no name, so the worker inherits it.
func (r Rig) LoadStacked(ctx context.Context, name string, stacked *os.File, options LoadOptions, progress func(Progress)) (*Loaded, error) {
	inherited, err := unix.FcntlInt(stacked.Fd(), unix.F_DUPFD, inheritedDescriptor)
	if err != nil {
		return nil, fmt.Errorf("passing on the stacked copy: %w", err)
	}
	defer unix.Close(inherited)
	return r.load(ctx, name, fmt.Sprintf("/dev/fd/%d", inherited), options, progress)
}

func (r Rig) load(ctx context.Context, name, stacked string, options LoadOptions, progress func(Progress)) (*Loaded, error) {
	b := r.b
	pack, err := b.identify(name)
	if err = cmp.Or(options.Validate(), err); err != nil {
		return nil, err
	}
	b.unload()
	options.PrefixCache = PrefixCacheOff
	b.steer(func(o *LoadOptions) { *o = options })
	if err := b.load(ctx, loadRequest{pack: pack, name: name, options: options, stacked: stacked}, progress); err != nil {
		return nil, err
	}
	return b.Status().Loaded, nil
}

// CountTokens returns how many tokens the rig's model, which must be loaded, would read for a request.
func (r Rig) CountTokens(ctx context.Context, request Request) (tokens int, err error) {
	err = r.b.model.callWithText(ctx, wire.Command{Count: &wire.Count{Request: request}}, &request, Observer{}, &tokens)
	return tokens, err
}

// Generate is [Backend.Generate] for the rig's model.
func (r Rig) Generate(ctx context.Context, request Request, observer Observer) (*Result, error) {
	if err := cmp.Or(request.Validate(), checkEncoding(&request)); err != nil {
		return nil, err
	}
	return r.b.askModel(ctx, request, observer)
}

// Unload ends the model's process.
func (r Rig) Unload() { r.b.unload() }

// Machine asks a worker of its own about the native libraries.
func (r Rig) Machine(ctx context.Context) (Machine, error) { return r.b.probe(ctx) }

// Memory measures the machine as the guard does. Any goroutine may call it.
func (r Rig) Memory() (Reading, error) { return r.b.config.Probe() }

// Guard names the guard's rules for the loaded model. It is "" for a budget alone.
func (r Rig) Guard() string {
	r.b.statusLock.Lock()
	defer r.b.statusLock.Unlock()
	return r.b.story.preset
}
