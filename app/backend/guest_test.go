package backend

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"sluice/engine/generate"
)

func TestThePersonGoesFirstAndTheGuestLosesNothing(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe", "granitemoe")
	long := hello
	long.MaxTokens, long.Thinking = 3000, generate.ThinkHigh // which this model lacks
	long.Temperature, long.Seed = new(1.0), new(int64(5))
	guest := b.Guest("granitemoe", onCPU)
	want := must(guest.Generate(t.Context(), long, Observer{}))

	// The guest's first words are held until the person is waiting, so its reply cannot have ended by then.
	var person sync.WaitGroup
	var interrupt sync.Once
	shown, starts, loadedMeanwhile := "", 0, ""
	got := must(guest.Generate(t.Context(), long, Observer{
		Start: func(generate.Start) { starts++ },
		Text: func(delta string) {
			shown += delta
			interrupt.Do(func() {
				done := b.precedence.goFirst()
				person.Go(func() {
					defer done()
					exchange(t, b, Question{Conversation: withOlmoe, Text: "Hello"}, fewTokens, nil)
					loadedMeanwhile = b.Status().Loaded.Name
				})
			})
		},
	}))
	person.Wait()
	if loadedMeanwhile != "olmoe" || b.Status().Loaded.Name != "granitemoe" {
		t.Errorf("the person had %s, and the last model is %s", loadedMeanwhile, b.Status().Loaded.Name)
	}
	if starts != 1 || shown != want.Text || !slices.Equal(got.TokenIDs, want.TokenIDs) {
		t.Errorf("after %d starts the reply has %d tokens and showed %d bytes, want %d and %d",
			starts, len(got.TokenIDs), len(shown), len(want.TokenIDs), len(want.Text))
	}
}

func TestThePersonsCountDoesNotWaitForAGuest(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	must(b.Load(t.Context(), "olmoe", onCPU, nil))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var guest sync.WaitGroup
	defer guest.Wait()
	atWork, request := make(chan struct{}, 2), hello
	guest.Go(func() {
		_ = b.Guest("olmoe", onCPU).visit(ctx, &request, "generating", func(ctx context.Context) error { // until it is suspended
			atWork <- struct{}{}
			<-ctx.Done()
			return ctx.Err()
		})
	})
	<-atWork
	tokens, err := b.CountTokens(ctx, "olmoe", hello)
	if cancel(); err != nil || tokens == 0 {
		t.Errorf("got %d tokens, and %v", tokens, err)
	}
}

func TestAGuestThatWaitsCanLeave(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	done := b.precedence.goFirst()
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := b.Guest("olmoe", onCPU).Generate(ctx, hello, Observer{}); !errors.Is(err, context.Canceled) || b.Status().Loaded != nil {
		t.Errorf("got %v, with %+v loaded", err, b.Status().Loaded)
	}
	done()
	tokens := must(b.Guest("olmoe", onCPU).CountTokens(t.Context(), hello))
	if want := must(b.Generate(t.Context(), hello, Observer{})).PromptTokens; tokens != want {
		t.Errorf("%d tokens were counted, and %d read", tokens, want)
	}
}
