package backend

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"sluice/app/backend/internal/wire"
	"sluice/engine/generate"
)

const (
	// cancelGrace is how long a worker may take to notice a cancel: far more than one chunk of one layer.
	cancelGrace = 30 * time.Second
	// keptOutputBytes is how much of the start of a worker's own output is kept, to say why it died.
	keptOutputBytes = 2 << 10
)

// process is a running worker. One goroutine at a time may use it, and any may send it an order.
type process struct {
	command *exec.Cmd
	pipe    *os.File
	output  head
	dead    bool
	ended   chan struct{} // closed once the process has gone; any goroutine may wait for it

	sending  sync.Mutex
	commands io.WriteCloser
	events   chan wire.Event // all but the standings; closed when there are no more
}

// head keeps the start of what is written to it.
type head struct{ text []byte }

func (h *head) Write(data []byte) (int, error) {
	h.text = append(h.text, data[:min(len(data), keptOutputBytes-len(h.text))]...)
	return len(data), nil
}

// startWorker starts a worker. If it is to load a model, stands follows that, on a goroutine of its own.
func (b *Backend) startWorker(stands func(*wire.Standing)) (*process, error) {
	pipe, workerEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer workerEnd.Close()
	p := &process{command: exec.Command(b.config.Worker, wire.Argument), pipe: pipe, events: make(chan wire.Event)}
	p.command.ExtraFiles = []*os.File{workerEnd}
	p.command.Stdout, p.command.Stderr = &p.output, &p.output
	p.command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the parent to act on
	p.command.WaitDelay = time.Second                           // a compiler that MLX started may hold the output open
	if p.commands, err = p.command.StdinPipe(); err == nil {
		err = p.command.Start()
	}
	if err != nil {
		pipe.Close()
		return nil, fmt.Errorf("the model's process did not start (%w): keep the sluice command beside this program", err)
	}
	p.ended = make(chan struct{})
	go func() {
		_ = p.command.Wait() // the state is in ProcessState
		close(p.ended)
	}()
	go p.listen(stands)
	return p, nil
}

func (p *process) listen(stands func(*wire.Standing)) {
	defer close(p.events)
	for events := json.NewDecoder(p.pipe); ; {
		var event wire.Event
		switch err := events.Decode(&event); {
		case err != nil:
			return
		case event.Standing != nil:
			stands(event.Standing)
		default:
			p.events <- event
		}
	}
}

func (p *process) send(command wire.Command) error {
	p.sending.Lock()
	defer p.sending.Unlock()
	return wire.Send(p.commands, command)
}

// order does not wait for the worker to obey.
func (p *process) order(order wire.Order) {
	_ = p.send(wire.Command{Order: &order}) // a dead worker shows in its events
}

// call runs one command to its end, and decodes its answer into result. A cancel is passed on, and the worker says
// what came of it.
func (p *process) call(ctx context.Context, command wire.Command, observer Observer, result any) error {
	if err := p.send(command); err != nil {
		return p.died()
	}
	answered, watched := make(chan struct{}), make(chan struct{})
	defer func() { close(answered); <-watched }() // so that a late cancel cannot reach the next command
	go func() {
		defer close(watched)
		select {
		case <-answered:
			return
		case <-ctx.Done():
			_ = p.send(wire.Command{Cancel: true, Suspend: errors.Is(context.Cause(ctx), generate.ErrSuspended)}) // a dead worker shows in its events
		}
		select {
		case <-answered:
		case <-time.After(cancelGrace):
			_ = p.command.Process.Kill()
		}
	}()

	for {
		switch event, alive := <-p.events; {
		case !alive:
			return cmp.Or(ctx.Err(), p.died())
		case event.Full != nil:
			return cmp.Or[error](ctx.Err(), event.Full)
		case event.Field != nil:
			return cmp.Or[error](ctx.Err(), event.Field)
		case event.NoRoom:
			return cmp.Or[error](ctx.Err(), NoRoomError(event.Error))
		case event.Error != "":
			return cmp.Or(ctx.Err(), errors.New(event.Error))
		case event.Done != nil:
			return json.Unmarshal(event.Done, result)
		case event.Progress != nil && observer.Progress != nil:
			observer.Progress(*event.Progress)
		case event.Text != "" && observer.Text != nil:
			observer.Text(event.Text)
		case event.Reasoning != "" && observer.Reasoning != nil:
			observer.Reasoning(event.Reasoning)
		case event.ToolCall != nil && observer.ToolCall != nil:
			observer.ToolCall(*event.ToolCall)
		case event.Start != nil && observer.Start != nil:
			observer.Start(*event.Start)
		case event.Token != nil && observer.Token != nil:
			observer.Token(*event.Token)
		}
	}
}

// callWithText is call for a loaded model and a command that carries a request, whose text is given room first.
func (p *process) callWithText(ctx context.Context, command wire.Command, request *Request, observer Observer, result any) error {
	if err := p.call(ctx, wire.Command{Expect: &wire.Expect{TextBytes: request.TextBytes()}}, Observer{}, new(bool)); err != nil {
		return err
	}
	return p.call(ctx, command, observer, result)
}

// died collects a worker that stopped answering, and says why it did.
func (p *process) died() error {
	p.stop()
	cause := p.command.ProcessState.String()
	if line, _, _ := strings.Cut(strings.TrimSpace(string(p.output.text)), "\n"); line != "" {
		cause += ": " + line
	}
	return fmt.Errorf("the model's process ended (%s). Try again; if the system is short of memory, lower the budget", cause)
}

// stop returns once the worker has gone, and its memory with it. It must not be in the middle of an import.
func (p *process) stop() {
	if p.dead {
		return
	}
	p.dead = true
	p.commands.Close()
	overdue := time.AfterFunc(cancelGrace, func() { _ = p.command.Process.Kill() })
	defer overdue.Stop()
	<-p.ended
	p.pipe.Close()
	for range p.events { // so that no standing comes after this
	}
}

// callOnce runs a command in a worker of its own.
func (b *Backend) callOnce(ctx context.Context, command wire.Command, progress func(Progress), result any) error {
	ctx, cancel := b.untilClosed(ctx)
	defer cancel()
	p, err := b.startWorker(nil)
	if err != nil {
		return err
	}
	defer p.stop()
	if command.Import != nil {
		b.imports.Add(1)
		defer b.imports.Add(-1)
	}
	return p.call(ctx, command, Observer{Progress: progress}, result)
}
