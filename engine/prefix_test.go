package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/history/prefixes"
	"sluice/storage"
)

// faulty is a real store whose reads and writes can be made to fail.
type faulty struct {
	*prefixes.Store
	failReadsEvery, failWritesEvery int64
	onWrite                         func()
	reads, writes                   atomic.Int64
}

func newStore(t *testing.T) *faulty {
	store := prefixes.New(t.TempDir(), 1<<30)
	t.Cleanup(store.Close)
	return &faulty{Store: store}
}

func (f *faulty) Read(id string, part int, into []byte) error {
	if count := f.reads.Add(1); f.failReadsEvery > 0 && count%f.failReadsEvery == 0 {
		clear(into)
		return errors.New("damaged")
	}
	return f.Store.Read(id, part, into)
}

func (f *faulty) Write(id string, part, parts int, rank int64, owner string, data []byte) (bool, error) {
	if f.onWrite != nil {
		f.onWrite()
	}
	if count := f.writes.Add(1); f.failWritesEvery > 0 && count%f.failWritesEvery == 0 {
		return false, errors.New("the disk is full")
	}
	return f.Store.Write(id, part, parts, rank, owner, data)
}

// withStore is one run of a program: it loads a model, and saves before it ends.
func withStore(t *testing.T, pack *storage.Pack, options Options, store PrefixStore, use func(*Session)) (saved int64) {
	t.Helper()
	if options.Control == nil {
		options.Control = new(Control)
	}
	options.Control.UseStore(store)
	withSession(t, pack, options, func(s *Session) {
		use(s)
		must(t, s.model.Save(t.Context()))
		saved = s.model.Status().Saved
	})
	return saved
}

// idle lets a model do all that it would between two requests.
func idle(t *testing.T, m *Model) {
	t.Helper()
	m.takeOrders()
	must(t, m.divideIdle(t.Context()))
	must(t, m.saveIdle(t.Context()))
}

func greedy(conversation string, texts ...string) generate.Request {
	request := generate.Request{MaxTokens: 6, IgnoreEOS: true, TopLogprobs: 3, Conversation: conversation}
	request.Temperature = new(0.0)
	for i, text := range texts {
		request.Messages = append(request.Messages, generate.Message{Role: []string{"user", "assistant"}[i%2], Content: text})
	}
	return request
}

// words is a text of as many tokens as it has bytes, which starts unlike those of other seeds.
func words(seed uint64, count int) string {
	random, text := rand.New(rand.NewPCG(seed, 1)), make([]byte, count)
	for i := range text {
		text[i] = '0' + byte(random.IntN(10))
	}
	return string(text)
}

// uncached answers each request in a model that has seen nothing.
func uncached(t *testing.T, pack *storage.Pack, options Options, requests ...generate.Request) (results []*generate.Result) {
	options.Control = new(Control)
	withSession(t, pack, options, func(s *Session) {
		for _, request := range requests {
			options.Control.ForgetAll()
			s.model.takeOrders()
			if results = append(results, answer(t, s, request)); results[len(results)-1].ReusedPrefixTokens != 0 {
				t.Fatal("a cleared cache was used")
			}
		}
	})
	return results
}

func mustMatch(t *testing.T, what any, got, want *generate.Result) {
	t.Helper()
	if !slices.Equal(got.TokenIDs, want.TokenIDs) || !reflect.DeepEqual(got.TopLogprobs, want.TopLogprobs) {
		t.Fatalf("%v: after reusing %d of %d tokens the reply is %v, want %v with the same log-probabilities",
			what, got.ReusedPrefixTokens, got.PromptTokens, got.TokenIDs, want.TokenIDs)
	}
}

// randomChats returns requests that each continue, edit or branch from an earlier one.
func randomChats(seed uint64, count int) (requests []generate.Request) {
	random, chats := rand.New(rand.NewPCG(seed, 2)), [][]string{{words(seed, 300)}}
	for len(chats) < count {
		texts := slices.Clone(chats[max(0, len(chats)-1-random.IntN(4))])
		fresh := func() string { return words(random.Uint64(), 1+random.IntN([]int{10, 150}[random.IntN(2)])) }
		switch at := random.IntN(len(texts)) / 2 * 2; {
		case random.IntN(2) == 0 && len(strings.Join(texts, "")) < 600:
			texts = append(texts, fresh(), fresh())
		case random.IntN(5) > 0:
			texts = append(texts[:at], texts[at][:len(texts[at])-random.IntN(min(len(texts[at]), 120))]+fresh())
		}
		chats = append(chats, texts)
	}
	for _, texts := range chats {
		requests = append(requests, greedy(string(rune('a'+random.IntN(3))), texts...))
	}
	return requests
}

func TestRandomEditsRestartsAndEvictionsGiveTheUncachedReply(t *testing.T) {
	check := func(t *testing.T, pack *storage.Pack, options Options, count int) {
		requests, random := randomChats(7, count), rand.New(rand.NewPCG(7, 3))
		want, store, reused := uncached(t, pack, options, requests...), newStore(t), 0
		tight := leastBudget(t, pack, options, 1280)
		for next := 0; next < len(requests); {
			options.Budget, options.Control = []int64{tight, plenty}[random.IntN(2)], new(Control)
			store.failReadsEvery, store.failWritesEvery = int64(7*random.IntN(2)), int64(11*random.IntN(2))
			withStore(t, pack, options, store, func(s *Session) {
				for end := min(len(requests), next+1+random.IntN(6)); next < end; next++ {
					got := answer(t, s, requests[next])
					mustMatch(t, next, got, want[next])
					reused += got.ReusedPrefixTokens
					switch random.IntN(8) {
					case 0, 1, 2:
						idle(t, s.model)
					case 3:
						options.Control.Forget(requests[random.IntN(len(requests))].Conversation)
					case 4:
						must(t, store.SetCap([]int64{4 << 20, 1 << 30}[random.IntN(2)]))
					}
				}
			})
		}
		if reused < 64*count {
			t.Errorf("only %d tokens were reused", reused)
		}
	}
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		check(t, pack, Options{Backend: backends["cpu"]}, 60)
		check(t, pack, Options{Backend: backends["mlx"]}, 12)
	})
	t.Run("bounded", func(t *testing.T) {
		pack := importPack(t, tiny("granitemoe"), "")
		check(t, pack, Options{Backend: backends["cpu"], Sink: 4, Window: 100}, 40)
		check(t, pack, Options{Backend: backends["mlx"], Sink: 4, Window: 100}, 12)
	})
}

func TestPlainKVIsReusedToTheTokenAcrossChatsAndRestarts(t *testing.T) {
	pack, store, options := importPack(t, tiny("granitemoe"), ""), newStore(t), Options{Backend: cpu.Opener(2)}
	document := words(1, 1000)
	raw := func(conversation, prompt string) generate.Request {
		return generate.Request{Prompt: prompt, MaxTokens: 1, Conversation: conversation}
	}
	var start int // tokens before the text
	first := withStore(t, pack, options, store, func(s *Session) {
		start = answer(t, s, raw("a", document+"1111")).PromptTokens - 1004
		answer(t, s, raw("b", words(2, 50)))
		if got := answer(t, s, raw("a", document[:777]+"x")).ReusedPrefixTokens; got != start+777 || store.reads.Load() != 0 {
			t.Errorf("reused %d tokens from memory, with %d reads", got, store.reads.Load())
		}
	})
	second := withStore(t, pack, options, store, func(s *Session) {
		if got := answer(t, s, raw("c", document+"1122")).ReusedPrefixTokens; got != start+1002 {
			t.Errorf("reused %d tokens from the store", got)
		}
	})
	third := withStore(t, pack, options, store, func(s *Session) { answer(t, s, raw("c", document+"1122"+words(3, 10))) })
	if second == 0 || second > first/4 || third == 0 || third > first/100 {
		t.Errorf("the document wrote %d bytes, another question %d, and ten more tokens %d", first, second, third)
	}

	for what, other := range map[string]Options{
		"build": {Backend: options.Backend, Build: "next"}, "backend": {Backend: backends["mlx"]}, "bound": {Backend: options.Backend, Window: 2000},
	} {
		withStore(t, pack, other, store, func(s *Session) {
			if got := answer(t, s, raw("a", document)).ReusedPrefixTokens; got != 0 {
				t.Errorf("another %s reused %d tokens", what, got)
			}
		})
	}
	withStore(t, importPack(t, tiny("granitemoe"), "8"), options, store, func(s *Session) {
		if got := answer(t, s, raw("a", document)).ReusedPrefixTokens; got != 0 {
			t.Errorf("another pack reused %d tokens", got)
		}
	})
}

// lastEnd returns the position after the request's last message.
func lastEnd(t *testing.T, m *Model, request generate.Request) int {
	tokens, err := m.Tokenize(&request)
	must(t, err)
	for at := len(tokens); ; at-- {
		if m.codec.EndsMessage(tokens[at-1]) {
			return at
		}
	}
}

func TestAnEditResumesFromItsMessage(t *testing.T) {
	texts := []string{words(1, 200), words(2, 150), words(3, 400), words(4, 150), words(5, 300)}
	edit := greedy("a", texts[0], texts[1], words(6, 30))
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		eachBackend(t, func(t *testing.T, backend tensor.Opener) {
			options, store := Options{Backend: backend}, newStore(t)
			want := uncached(t, pack, options, edit)[0]
			check := func(s *Session) {
				got, boundary := answer(t, s, edit), lastEnd(t, s.model, greedy("a", texts[:2]...))
				if mustMatch(t, "the edit", got, want); got.ReusedPrefixTokens < s.model.exact(boundary, boundary) {
					t.Errorf("reused %d tokens, and the message starts at %d", got.ReusedPrefixTokens, boundary)
				}
			}
			withSession(t, pack, options, func(s *Session) {
				s.model.control.UseStore(store)
				for turn := 1; turn <= 5; turn += 2 {
					answer(t, s, greedy("a", texts[:turn]...))
					idle(t, s.model)
				}
				s.model.control.UseStore(nil)
				check(s)
			})
			withStore(t, pack, options, store, check)
		})
	})
}

// The least budget has room for one checkpoint, and needs no store for this.
func TestReuseReachesTheLastQuestionThoughTheTemplateChangesItsReply(t *testing.T) {
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		eachBackend(t, func(t *testing.T, backend tensor.Opener) {
			options := Options{Backend: backend}
			options.Budget = leastBudget(t, pack, options, 1024)
			withSession(t, pack, options, func(s *Session) {
				first := greedy("a", words(1, 600))
				first.MaxTokens = 300
				answer(t, s, first)
				idle(t, s.model)
				got, end := answer(t, s, greedy("a", words(1, 600), "No reasoning.", "Go on.")), lastEnd(t, s.model, first)
				if got.ReusedPrefixTokens < s.model.exact(end, end) {
					t.Errorf("reused %d tokens, and the question ends at %d", got.ReusedPrefixTokens, end)
				}
			})
		})
	})
}

func TestALongMessageHasCheckpointsInside(t *testing.T) {
	pack := importPack(t, edited(t, "qwen3_5_moe", "config.json", `"max_position_embeddings": 4096`, `"max_position_embeddings": 8192`), "")
	document := words(1, 5000)
	withSession(t, pack, Options{Backend: cpu.Opener(2)}, func(s *Session) {
		answer(t, s, greedy("a", document+words(2, 64)))
		if got := answer(t, s, greedy("b", document+words(3, 64))).ReusedPrefixTokens; got != 4864 {
			t.Errorf("another question reused %d tokens", got)
		}
		if got := answer(t, s, greedy("b", document[:3000])).ReusedPrefixTokens; got != checkpointInterval {
			t.Errorf("an edit in the middle reused %d tokens", got)
		}
	})
}

func TestForgettingAConversationLeavesWhatOthersUsed(t *testing.T) {
	pack, store := importPack(t, tiny("granitemoe"), ""), newStore(t)
	options, document := Options{Backend: cpu.Opener(2), Control: new(Control)}, words(1, 600)
	a, b := greedy("a", document+"1"+words(2, 300)), greedy("b", document+"2")
	probe := greedy("probe", a.Messages[0].Content)
	check := func(s *Session) {
		s.reset()
		shared := lastEnd(t, s.model, greedy("", document))
		if got := answer(t, s, probe).ReusedPrefixTokens; got < 600 || got > shared {
			t.Errorf("reused %d tokens of the deleted conversation, whose document ends near %d", got, shared)
		}
		options.Control.Forget("probe")
	}
	withStore(t, pack, options, store, func(s *Session) {
		for _, request := range []generate.Request{a, b} {
			answer(t, s, request)
			idle(t, s.model)
		}
		options.Control.Forget("a")
		idle(t, s.model)
		check(s)
	})
	withStore(t, pack, options, store, check)
	withStore(t, pack, options, store, func(s *Session) {
		request := greedy("b", words(4, 300))
		_, err := s.Generate(t.Context(), &request, generate.Observer{Progress: func(generate.Progress) { options.Control.Forget("b") }})
		must(t, err)
	})
	if top, err := store.TopRank(); top != 0 || err != nil {
		t.Errorf("the store still has entries, up to rank %d (%v)", top, err)
	}
}

func TestWhatIsDeletedDuringTheLastSaveIsNotKept(t *testing.T) {
	pack := importPack(t, tiny("granitemoe"), "")
	for _, remove := range []func(*Control){(*Control).ForgetAll, func(c *Control) { c.Forget("a") }} {
		store, options := newStore(t), Options{Backend: cpu.Opener(2), Control: new(Control)}
		store.onWrite = func() { remove(options.Control) }
		withStore(t, pack, options, store, func(s *Session) { answer(t, s, greedy("a", words(1, 1000))) })
		if top, err := store.TopRank(); top != 0 || err != nil || store.writes.Load() == 0 {
			t.Errorf("after %d writes the store has entries up to rank %d (%v)", store.writes.Load(), top, err)
		}
	}
}

func TestSavingWaitsForIdleTime(t *testing.T) {
	pack, store := importPack(t, tiny("granitemoe"), ""), newStore(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	options := Options{Backend: cpu.Opener(2), Changed: func(status Status) {
		if status.Saved > 0 {
			cancel()
		}
	}}
	withStore(t, pack, options, store, func(s *Session) {
		if answer(t, s, greedy("a", words(1, 1000))); store.writes.Load() != 0 {
			t.Errorf("%d parts were written during the reply", store.writes.Load())
		}
		must(t, s.model.Idle(ctx))
	})
}
