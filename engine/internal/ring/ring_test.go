package ring

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"sluice/engine/internal/ring/ringtest"
	"sluice/engine/tensor"
)

var brisk = Pace{Hold: 2 * time.Millisecond, Rest: time.Millisecond, Patience: time.Minute, Joining: time.Minute}

// start returns the first machine's ring. The others answer each message with work.
func start(t *testing.T, links []*ringtest.Link, pace Pace, work func(r *Ring, rank int, message []byte) []byte) *Ring {
	var first *Ring
	for rank, link := range links {
		r, err := Join(t.Context(), link.Connect, rank == 0, pace)
		if err != nil {
			t.Fatal(err)
		}
		if t.Cleanup(r.Close); rank == 0 {
			first = r
			continue
		}
		go func() {
			for {
				select {
				case message := <-r.Messages():
					r.Pass(work(r, rank, message))
				case <-t.Context().Done():
					return
				}
			}
		}()
	}
	return first
}

func sign(_ *Ring, rank int, message []byte) []byte { return append(message, byte(rank)) }

func TestMessagesOfAnySizeGoRoundInOrder(t *testing.T) {
	first := start(t, ringtest.Links(t, 3), brisk, sign)
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{1, 100, pieceBytes - 2, pieceBytes - 1, pieceBytes, 3*pieceBytes + 5, 7} {
		message := make([]byte, size)
		_, _ = random.Read(message)
		want := append(bytes.Clone(message), 1, 2)
		if got, err := first.Call(t.Context(), message, func(Report) {}); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%d bytes came back as %d, with the error %v", size, len(got), err)
		}
		time.Sleep(3 * brisk.Hold) // so that the next finds the ring resting
	}
}

func TestALongTurnReportsAndIsCancelled(t *testing.T) {
	first := start(t, ringtest.Links(t, 3), brisk, func(r *Ring, rank int, message []byte) []byte {
		if string(message) == "wait" && rank == 2 {
			r.Report(Report{Layers: 7})
			<-r.Turn().Done()
		}
		if r.Turn().Err() != nil {
			return []byte("cancelled")
		}
		return message
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	got, err := first.Call(ctx, []byte("wait"), func(report Report) {
		if report.Layers == 7 {
			cancel()
		}
	})
	if err != nil || string(got) != "cancelled" {
		t.Fatalf("got %q and %v", got, err)
	}
	if got, err = first.Call(t.Context(), []byte("next"), func(Report) {}); err != nil || string(got) != "next" {
		t.Fatalf("the cancel reached the next call: %q, %v", got, err)
	}
}

func TestALostMachineBreaksTheRing(t *testing.T) {
	for name, lose := range map[string]func(*ringtest.Link){"killed": (*ringtest.Link).Cut, "frozen": (*ringtest.Link).Freeze} {
		t.Run(name, func(t *testing.T) {
			pace, links := brisk, ringtest.Links(t, 3)
			pace.Patience, pace.Joining = 200*time.Millisecond, 200*time.Millisecond
			first := start(t, links, pace, func(_ *Ring, rank int, message []byte) []byte {
				lose(links[rank])
				return message
			})
			if _, err := first.Call(t.Context(), []byte("lost"), func(Report) {}); err == nil || !errors.Is(first.Err(), err) {
				t.Fatalf("the call gave %v, and the ring has %v", err, first.Err())
			}
		})
	}
}

func TestAStrangerIsRefused(t *testing.T) {
	links := ringtest.Links(t, 2)
	go func() { _ = links[0].Send([]byte("GET / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")) }()
	r, err := Join(t.Context(), links[1].Connect, false, brisk)
	if err == nil {
		<-r.Broken()
		err = r.Err()
	}
	if !errors.Is(err, errStranger) {
		t.Fatal(err)
	}
}

func TestJoiningGivesUp(t *testing.T) {
	pace := brisk
	pace.Joining = time.Millisecond
	never := func() (tensor.Link, error) {
		<-t.Context().Done()
		return nil, t.Context().Err()
	}
	if _, err := Join(t.Context(), never, true, pace); !errors.Is(err, errSilent) {
		t.Fatal(err)
	}
}
