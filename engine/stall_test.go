package engine

import (
	"context"
	"sync/atomic"
	"testing"

	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/storage"
)

// stalling is a source whose reads can be made to wait until they are cut short.
type stalling struct {
	*storage.Pack
	stalls  atomic.Bool
	stalled func()
}

func (s *stalling) ReadExpertContext(ctx context.Context, layer, expert int, parts [][]byte) error {
	if layer > 0 && s.stalls.Load() {
		s.stalled()
		<-ctx.Done()
		return ctx.Err()
	}
	return s.ReadExpert(layer, expert, parts)
}

func TestACancelEndsATokenThatWaitsForAStalledSource(t *testing.T) {
	request := greedy("a", words(1, 300))
	request.MaxTokens = 20
	for _, name := range []string{"granitemoe", "qwen3_5_moe"} {
		pack := importPack(t, tiny(name), "")
		eachBackend(t, func(t *testing.T, backend tensor.Opener) {
			want := uncached(t, pack, Options{Backend: backend}, request)[0]
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			source := &stalling{Pack: pack, stalled: cancel}
			withSession(t, pack, Options{Backend: backend, Slots: 2, Source: source}, func(s *Session) {
				pack.Remote = new(storage.Remote)
				defer func() { pack.Remote = nil }()
				tokens := 0
				asked := request
				asked.Logprobs = true
				got, err := s.Generate(ctx, &asked, generate.Observer{Token: func(generate.Token) {
					tokens++
					source.stalls.Store(tokens >= 3)
				}})
				if must(t, err); got.FinishReason != generate.FinishCancelled || len(got.TokenIDs) < 3 {
					t.Fatalf("%s: the reply ended with %s after %d tokens", name, got.FinishReason, len(got.TokenIDs))
				}
				source.stalls.Store(false)
				got = answer(t, s, request)
				if mustMatch(t, name, got, want); got.ReusedPrefixTokens < 256 {
					t.Errorf("%s: only %d tokens were reused", name, got.ReusedPrefixTokens)
				}
			})
		})
	}
}
