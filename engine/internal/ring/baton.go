package ring

import (
	"encoding/binary"
	"errors"
	"runtime"
	"time"

	"sluice/engine/tensor"
)

// Pace is how a ring keeps time.
type Pace struct {
	Hold     time.Duration // how long a turn keeps the baton at first, while the others wait awake
	Rest     time.Duration // and then each time, while they sleep
	Patience time.Duration // with a neighbour, before the ring counts as broken
	Joining  time.Duration // the same, until the baton has been round
}

// Usual holds the baton for longer than a token takes, and finds a dead machine well within ten seconds.
var Usual = Pace{Hold: 500 * time.Millisecond, Rest: 100 * time.Millisecond, Patience: 6 * time.Second, Joining: 30 * time.Second}

const (
	magic = 0x31434c53 // "SLC1"
	// pieceBytes keeps the baton moving within Patience on a link of a few Mbit/s.
	pieceBytes = 1 << 20
	// maxMessageBytes is more than the longest pass of the widest model.
	maxMessageBytes = 1<<31 - 1
)

var (
	errSilent   = errors.New("no answer came")
	errStranger = errors.New("something other than Sluice connected")
)

// baton goes round in little-endian, and each piece of a message follows it to the next machine.
type baton struct {
	Magic     uint32
	Whole     uint32 // bytes of the message that the piece is of
	Piece     uint32 // 0 if there is none
	Cancelled bool
	Resting   bool // it will not be back within Pace.Rest
	Report    Report
}

// runner is the state of the thread that passes the baton.
type runner struct {
	*Ring
	link     tensor.Link
	watchdog *time.Timer
	rounds   int

	header   []byte
	incoming []byte // as far as it has come
	outgoing []byte // what is left of it
	whole    int    // of outgoing
	working  bool   // it is this machine's turn, and the message is not ready
	resting  bool   // and the turn has outlasted Pace.Hold
}

// run returns why the ring has ended. It keeps its thread, which then ends too.
func (r *Ring) run(connect tensor.Connector, joined chan<- struct{}) (err error) {
	runtime.LockOSThread()
	t := &runner{Ring: r, working: r.first, header: make([]byte, binary.Size(baton{}))}
	t.watchdog = time.AfterFunc(r.pace.Joining, func() { r.end(errSilent) })
	defer t.watchdog.Stop()
	if t.link, err = connect(); err != nil {
		return err
	}
	close(joined)
	b := baton{Magic: magic}
	if !r.first {
		b, err = t.receive()
	}
	for ; err == nil && r.life.Err() == nil; t.rounds++ {
		piece := t.hold(&b)
		if err = t.send(b, piece); err != nil {
			break
		}
		if b.Piece > 0 && t.outgoing == nil {
			r.sent <- struct{}{}
		}
		if b.Resting && !t.working {
			time.Sleep(r.pace.Rest)
		}
		b, err = t.receive()
	}
	return err
}

// hold waits a while for this machine's message if one is due, and marks the baton. It returns the piece to send.
func (t *runner) hold(b *baton) (piece []byte) {
	if t.working {
		wait := t.pace.Hold
		if t.resting {
			wait = t.pace.Rest
		}
		select {
		case t.outgoing = <-t.outbox:
			t.whole, t.working, t.resting = len(t.outgoing), false, false
		case <-time.After(wait):
			t.resting = true
		}
		b.Resting, b.Report = t.resting, *t.report.Load()
	}
	if t.first {
		b.Cancelled = t.cancelled.Load()
	}
	piece, t.outgoing = t.outgoing[:min(len(t.outgoing), pieceBytes)], t.outgoing[min(len(t.outgoing), pieceBytes):]
	if len(t.outgoing) == 0 {
		t.outgoing = nil // which lets the message be collected
	}
	b.Whole, b.Piece = uint32(t.whole), uint32(len(piece))
	return piece
}

func (t *runner) send(b baton, piece []byte) error {
	t.watch()
	_, _ = binary.Encode(t.header, binary.LittleEndian, b) // it has the size
	if err := t.link.Send(t.header); err != nil || len(piece) == 0 {
		return err
	}
	return t.link.Send(piece)
}

func (t *runner) receive() (b baton, err error) {
	t.watch()
	if err := t.link.Receive(t.header); err != nil {
		return b, err
	}
	_, _ = binary.Decode(t.header, binary.LittleEndian, &b) // likewise
	if b.Magic != magic {
		return b, errStranger
	}
	if b.Piece > 0 {
		if err := t.receivePiece(b); err != nil {
			return b, err
		}
	}
	switch {
	case t.first && !t.working && b.Resting:
		select {
		case t.reports <- b.Report:
		default:
		}
	case !t.first && b.Cancelled:
		t.stopTurn()
	}
	return b, nil
}

func (t *runner) receivePiece(b baton) error {
	if t.incoming == nil && b.Whole <= maxMessageBytes {
		t.incoming = make([]byte, 0, b.Whole)
	}
	had := len(t.incoming)
	if t.working || int(b.Piece) > cap(t.incoming)-had {
		return errStranger
	}
	t.incoming = t.incoming[:had+int(b.Piece)]
	if err := t.link.Receive(t.incoming[had:]); err != nil {
		return err
	}
	if len(t.incoming) == cap(t.incoming) {
		t.beginTurn(t.incoming)
		t.incoming, t.working = nil, true
	}
	return nil
}

// watch gives the next wait its time. A machine may have the baton while later ones are still connecting.
func (t *runner) watch() {
	if t.rounds == 0 {
		t.watchdog.Reset(t.pace.Joining)
	} else {
		t.watchdog.Reset(t.pace.Patience)
	}
}
