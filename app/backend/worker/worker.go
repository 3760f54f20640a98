// Package worker is the process in which native code runs. Package backend starts it; people do not.
package worker

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"sluice/app/backend/internal/selfcheck"
	"sluice/app/backend/internal/wire"
	"sluice/engine"
	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/experts"
	"sluice/metal"
	"sluice/storage"
)

const (
	// gcPercent keeps garbage inside the engine's headroom. The heap is small, so collecting it often costs little.
	gcPercent = 50
	// orphanGrace is how long a worker whose parent has gone may take to tidy up.
	orphanGrace = 5 * time.Second
)

// RunIfAsked makes this process a worker if that is what it was started as, and then never returns.
func RunIfAsked() { RunWrapped(func(opener tensor.Opener) tensor.Opener { return opener }) }

// RunWrapped is [RunIfAsked] for a test that stands between a loaded model and its backend.
func RunWrapped(wrap func(tensor.Opener) tensor.Opener) {
	if len(os.Args) != 2 || os.Args[1] != wire.Argument {
		return
	}
	runtime.LockOSThread()
	// A read holds its processor until Go's monitor notices, and the engine must not wait for that.
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + experts.MaxReads)
	debug.SetGCPercent(gcPercent)
	syscall.CloseOnExec(wire.EventDescriptor) // MLX may start a compiler

	w := &worker{events: json.NewEncoder(os.NewFile(wire.EventDescriptor, "events")), wrap: wrap}
	for jobs := w.readJobs(); ; {
		job, more := w.next(jobs)
		if !more {
			os.Exit(0) // which frees the model faster than closing it would
		}
		result, err := w.run(job.ctx, job.command)
		var done []byte
		if err == nil {
			done, err = json.Marshal(result)
		}
		if err != nil {
			full, _ := errors.AsType[*generate.FullError](err)
			_, noRoom := errors.AsType[wire.NoRoomError](err)
			field, blamed := errors.AsType[*generate.FieldError](err)
			if blamed { // with whatever has been said around it
				field = &generate.FieldError{Field: field.Field, Message: err.Error()}
			}
			w.send(wire.Event{Error: err.Error(), Full: full, Field: field, NoRoom: noRoom})
		} else {
			w.send(wire.Event{Done: done})
		}
	}
}

type job struct {
	ctx     context.Context
	command wire.Command
}

// readJobs delivers commands, and cancels the last one when told to or when the parent has gone. It passes orders on at once.
func (w *worker) readJobs() <-chan job {
	jobs := make(chan job, 1)
	go func() {
		commands, cancel := bufio.NewReader(os.Stdin), func(error) {}
		for {
			command, err := wire.Receive(commands)
			if command.Order != nil {
				w.orders.obey(command.Order)
				continue
			}
			if command.Suspend {
				cancel(generate.ErrSuspended)
			}
			if cancel(nil); command.Load != nil {
				w.orders.begin(command.Load)
			}
			if err != nil {
				close(jobs)
				time.Sleep(orphanGrace)
				os.Exit(1)
			}
			if !command.Cancel {
				ctx, cancelNext := context.WithCancelCause(context.Background())
				cancel = cancelNext
				jobs <- job{ctx, command}
			}
		}
	}()
	return jobs
}

// next waits for a job. Meanwhile the model obeys orders and saves its prefixes. After its split has ended there is none.
func (w *worker) next(jobs <-chan job) (next job, more bool) {
	if w.model == nil {
		next, more = <-jobs
		return next, more
	}
	idle, arrived := context.WithCancel(context.Background())
	go func() {
		defer arrived()
		select {
		case next, more = <-jobs:
		case <-w.model.lost():
		}
	}()
	if err := w.model.Idle(idle); err != nil && idle.Err() == nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1) // for a model that cannot obey must not keep its memory
	}
	if <-idle.Done(); !more && w.model.split != nil {
		_, _ = w.model.save(context.Background()) // what is not saved is only read again
	}
	return next, more
}

type worker struct {
	sending sync.Mutex // import reports from several goroutines
	events  *json.Encoder
	orders  orders
	wrap    func(tensor.Opener) tensor.Opener
	model   *model
}

func (w *worker) send(event wire.Event) {
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = w.events.Encode(event) // if the parent has gone, the input ends too
}

func (w *worker) report(progress generate.Progress) { w.send(wire.Event{Progress: &progress}) }

func (w *worker) run(ctx context.Context, command wire.Command) (result any, err error) {
	switch {
	case command.Probe:
		return probe(), nil
	case command.SelfCheck != nil:
		return true, selfcheck.Run(ctx, mlxOpener(*command.SelfCheck), cpu.Opener(1))
	case command.Import != nil:
		return w.importModel(ctx, command.Import)
	case command.Load != nil && w.model == nil:
		if w.model, err = w.load(ctx, command.Load); err != nil {
			return nil, err
		}
		return w.model.describe(), nil
	case command.Expect != nil && w.model != nil:
		return true, w.model.expect(ctx, command.Expect)
	case command.Generate != nil && w.model != nil:
		return w.model.generate(ctx, command.Generate, generate.Observer{
			Text:      func(delta string) { w.send(wire.Event{Text: delta}) },
			Reasoning: func(delta string) { w.send(wire.Event{Reasoning: delta}) },
			ToolCall:  func(call generate.ToolCall) { w.send(wire.Event{ToolCall: &call}) },
			Start:     func(start generate.Start) { w.send(wire.Event{Start: &start}) },
			Token:     func(token generate.Token) { w.send(wire.Event{Token: &token}) },
			Progress:  w.report,
		})
	case command.Score != nil && w.model != nil:
		return w.model.session.Score(ctx, &command.Score.Request, command.Score.Reply, w.report)
	case command.Count != nil:
		return w.count(ctx, command.Count)
	case command.Thinking != nil:
		return thinkingChoices(command.Thinking)
	case command.Ping && w.model != nil:
		return w.model.ping(ctx)
	case command.Save && w.model != nil:
		return w.model.save(ctx)
	case command.Tune != nil && w.model != nil:
		return w.model.tune(ctx, command.Tune.Inexact, w.report)
	case command.Follow && w.model != nil && w.model.split != nil:
		return true, w.model.follow(ctx)
	case command.Measure != nil:
		return measure(ctx, command.Measure)
	case command.Discover:
		return discover(ctx)
	}
	return nil, errors.New("the worker did not understand its command: rebuild Sluice, so that its programs match")
}

func (w *worker) count(ctx context.Context, count *wire.Count) (int, error) {
	if w.model != nil {
		tokens, err := w.model.session.Tokenize(ctx, &count.Request)
		return len(tokens), err
	}
	pack, err := storage.NewLibrary(count.Library).Open(count.Name)
	if err != nil {
		return 0, err
	}
	defer pack.Close()
	return engine.CountTokens(pack, &count.Request)
}

func thinkingChoices(named *wire.Pack) ([]generate.Thinking, error) {
	pack, err := storage.NewLibrary(named.Library).Open(named.Name)
	if err != nil {
		return nil, err
	}
	defer pack.Close()
	return engine.ThinkingChoices(pack)
}

func mlxOpener(mode wire.MLXMode) tensor.Opener {
	open := metal.Opener(metal.Options{NoCompile: mode.NoCompile, CopySlots: mode.CopySlots})
	if mode.NoLazy {
		return selfcheck.WithoutLazy(open)
	}
	return open
}

func probe() wire.Machine {
	info, err := metal.Probe()
	machine := wire.Machine{
		Kernels: cpu.Kernels(), Architectures: engine.Architectures(),
		MLXVersion: info.Version, MLXDevice: info.Device, MLXBinding: info.Binding,
	}
	if err != nil {
		machine.MLXProblem = err.Error()
	}
	return machine
}

func (w *worker) importModel(ctx context.Context, request *wire.Import) (*storage.ImportResult, error) {
	return libraryFor(request).Import(ctx, request.Source, storage.ImportOptions{
		Name: request.Name, Quantize: request.Quantize, ResumeFolder: request.ResumeFolder,
		Keep: request.Keep, Access: request.Access, Describe: engine.Describe, Progress: w.report,
		Inspect: func(pack *storage.Pack) error {
			_, err := engine.Measure(pack, engine.Options{Backend: cpu.Opener(1)})
			return err
		},
		Trial: func(ctx context.Context, pack *storage.Pack) error {
			return engine.Trial(ctx, pack, cpu.Opener(request.Threads))
		},
	})
}
