package engine

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/storage"
)

// watched is a backend that counts its mixers' work.
type watched struct {
	tensor.Backend
	inner tensor.Opener
	rows  int // tokens mixed, over all the layers
	onMix func()
}

func (w *watched) open(format tensor.Format) (backend tensor.Backend, err error) {
	w.Backend, err = w.inner(format)
	return w, err
}

func (w *watched) count(x tensor.Tensor) {
	rows, _ := x.Shape()
	if w.rows += rows; w.onMix != nil {
		w.onMix()
	}
}

func (w *watched) Attend(q, k, v tensor.Tensor, kv tensor.State, extras tensor.AttendExtras) tensor.Tensor {
	w.count(q)
	return w.Backend.Attend(q, k, v, kv, extras)
}

func (w *watched) Recur(step tensor.DeltaStep, state tensor.State) tensor.Tensor {
	w.count(step.QKV)
	return w.Backend.Recur(step, state)
}

// eachKindOfState runs a check on models that remember keys, a window, latents, a recurrence, and n-grams with an index.
func eachKindOfState(t *testing.T, check func(*testing.T, *storage.Pack)) {
	for _, name := range []string{"granitemoe", "gemma4", "glm4_moe_lite", "qwen3_5_moe", "qwen4_exp"} {
		t.Run(name, func(t *testing.T) { check(t, importPack(t, tiny(name), "")) })
	}
}

func TestEditsGiveTheLogitsOfAFreshSession(t *testing.T) {
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		backend := &watched{inner: cpu.Opener(2)}
		withSession(t, pack, Options{Backend: backend.open, Slots: 4}, func(s *Session) {
			random := rand.New(rand.NewPCG(3, 3))
			var tokens []int32
			for edit := range uint64(25) {
				keep := len(tokens) - random.IntN(min(len(tokens), []int{0, 2 * replyLead, 1000}[random.IntN(3)])+1)
				tokens = append(tokens[:keep], randomTokens(edit, 1+random.IntN([]int{8, 200}[random.IntN(2)]))...)
				if edit%3 == 0 { // an earlier try at something else is cut off
					ctx, cancel := context.WithCancel(t.Context())
					backend.rows, backend.onMix = 0, func() {
						if backend.rows > 300*int(edit%2) {
							cancel()
						}
					}
					_, err := s.Logits(ctx, slices.Concat(tokens[:keep], randomTokens(edit+100, 300)))
					mustMention(t, err, "canceled")
					cancel()
				}
				got, fresh := logitsOf(t, s, tokens), s.model.NewSession()
				key := s.model.key
				if s.model.key = digits(int(edit)); !slices.Equal(got, logitsOf(t, fresh, tokens)) {
					t.Fatalf("edit %d: the logits differ", edit)
				}
				s.model.key = key
				fresh.Close()
			}
		})
	})
}

func TestAFollowUpTurnReadsOnlyWhatIsNew(t *testing.T) {
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		eachBackend(t, func(t *testing.T, inner tensor.Opener) {
			backend := &watched{inner: inner}
			withSession(t, pack, Options{Backend: backend.open}, func(s *Session) {
				request := generate.Request{Messages: []generate.Message{{Role: "user", Content: digits(200)}}, MaxTokens: 5, IgnoreEOS: true}
				first := answer(t, s, request)
				request.Messages = append(request.Messages,
					generate.Message{Role: "assistant", Content: "Not as it was said."}, generate.Message{Role: "user", Content: "Go on."})
				request.MaxTokens, backend.rows = 1, 0
				second, least := answer(t, s, request), s.model.exact(first.PromptTokens-replyLead, first.PromptTokens)
				if first.ReusedPrefixTokens != 0 || second.ReusedPrefixTokens < least {
					t.Errorf("reused %d tokens of the first prompt's %d", second.ReusedPrefixTokens, first.PromptTokens)
				}
				if want := len(s.states) * (second.PromptTokens - second.ReusedPrefixTokens); backend.rows != want {
					t.Errorf("the mixers ran for %d rows, want %d", backend.rows, want)
				}
			})
		})
	})
}

// A reasoning model's template opens a reply with tokens that it leaves out of the next prompt.
func TestAPromptIsReusedThoughItsLastTokensChange(t *testing.T) {
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		eachBackend(t, func(t *testing.T, backend tensor.Opener) {
			withSession(t, pack, Options{Backend: backend, Slots: 3}, func(s *Session) {
				request := generate.Request{Prompt: digits(300) + "<think>\n", MaxTokens: 80, IgnoreEOS: true, TopLogprobs: 3}
				first, again := answer(t, s, request), answer(t, s, request)
				if !reflect.DeepEqual(first.TopLogprobs, again.TopLogprobs) {
					t.Error("the same prompt, resumed, got another reply")
				}
				request.Prompt, request.MaxTokens = digits(300)+"An answer.", 1
				if next := answer(t, s, request); min(again.ReusedPrefixTokens, next.ReusedPrefixTokens) < s.model.exact(300-replyLead, 300) {
					t.Errorf("reused %d tokens, and then %d", again.ReusedPrefixTokens, next.ReusedPrefixTokens)
				}
			})
		})
	})
}

func TestACancelledPromptResumesAtItsLayer(t *testing.T) {
	const tokens = 700
	request := generate.Request{Prompt: digits(tokens), MaxTokens: 1, TopLogprobs: 5}
	eachKindOfState(t, func(t *testing.T, pack *storage.Pack) {
		eachBackend(t, func(t *testing.T, inner tensor.Opener) {
			var want []generate.Logprob
			withSession(t, pack, Options{Backend: inner}, func(s *Session) { want = answer(t, s, request).TopLogprobs[0] })

			backend := &watched{inner: inner}
			withSession(t, pack, Options{Backend: backend.open, Slots: 3}, func(s *Session) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				backend.onMix = func() {
					if backend.rows > tokens { // the second layer has begun
						cancel()
					}
				}
				result, err := s.Generate(ctx, &request, generate.Observer{})
				if must(t, err); result.FinishReason != generate.FinishCancelled || result.TTFTMillis != nil || backend.rows > 2*tokens {
					t.Fatalf("after %d rows the result is %+v", backend.rows, result)
				}
				backend.rows = 0
				rest := (len(s.states) - 1) * tokens
				if got := answer(t, s, request).TopLogprobs[0]; !slices.Equal(got, want) || backend.rows != rest {
					t.Errorf("resuming took %d rows and gave %v, want %d and %v", backend.rows, got, rest, want)
				}
			})
		})
	})
}

func TestHowAReplyEnds(t *testing.T) {
	pack := importPack(t, edited(t, "olmoe", "config.json", `"max_position_embeddings": 4096`, `"max_position_embeddings": 900`), "")
	withSession(t, pack, Options{Backend: backends["cpu"]}, func(s *Session) {
		stream := func(ctx context.Context, request generate.Request, onText func()) *generate.Result {
			request.Temperature, request.Seed = new(3.0), new(int64(4))
			var text strings.Builder
			result, err := s.Generate(ctx, &request, generate.Observer{Text: func(delta string) {
				if text.WriteString(delta); !utf8.ValidString(delta) {
					t.Errorf("the delta %q is not UTF-8", delta)
				}
				onText()
			}})
			if must(t, err); result.Text != text.String() {
				t.Errorf("the deltas add up to %q, but the text is %q", text.String(), result.Text)
			}
			return result
		}
		full := stream(t.Context(), generate.Request{Prompt: digits(10), IgnoreEOS: true}, func() {})
		if len(full.TokenIDs) != 890 || full.FinishReason != generate.FinishLength || !strings.Contains(full.Notice, "900") {
			t.Fatalf("a full context gave %d tokens, %s, %q", len(full.TokenIDs), full.FinishReason, full.Notice)
		}

		end := slices.IndexFunc(full.TokenIDs, s.model.codec.IsEnd)
		ended := stream(t.Context(), generate.Request{Prompt: digits(10)}, func() {})
		if end < 0 || ended.FinishReason != generate.FinishStop || !slices.Equal(ended.TokenIDs, full.TokenIDs[:end+1]) {
			t.Errorf("with an end token at %d the reply has %d tokens, and ended by %s", end, len(ended.TokenIDs), ended.FinishReason)
		}

		stop := string([]rune(full.Text)[40:44])
		stopped := stream(t.Context(), generate.Request{Prompt: digits(10), IgnoreEOS: true, Stop: []string{stop}}, func() {})
		if want, _, _ := strings.Cut(full.Text, stop); stopped.Text != want || stopped.FinishReason != generate.FinishStop {
			t.Errorf("the stop text gave %q, want %q", stopped.Text, want)
		}

		ctx, cancel := context.WithCancel(t.Context())
		cut := stream(ctx, generate.Request{Prompt: digits(10), IgnoreEOS: true}, cancel)
		if cut.FinishReason != generate.FinishCancelled || cut.Text == "" || len(cut.TokenIDs) > 8 {
			t.Errorf("a cancel gave %+v", cut)
		}

		_, err := s.Generate(t.Context(), &generate.Request{Prompt: digits(901)}, generate.Observer{})
		mustMention(t, err, "901 tokens", "900")
	})
}

func TestTheModelsOwnSamplingIsTheDefault(t *testing.T) {
	folder := edited(t, "llama", "generation_config.json", "{", `{"do_sample": true, "temperature": 5.0,`)
	withSession(t, importPack(t, folder, ""), Options{Backend: backends["cpu"]}, func(s *Session) {
		tokens := func(sampling generate.Sampling) []int32 {
			sampling.Seed = new(int64(1))
			return answer(t, s, generate.Request{Prompt: "Hello", MaxTokens: 30, IgnoreEOS: true, Sampling: sampling}).TokenIDs
		}
		own := tokens(generate.Sampling{})
		if !slices.Equal(own, tokens(generate.Sampling{Temperature: new(5.0)})) || slices.Equal(own, tokens(generate.Sampling{Temperature: new(0.0)})) {
			t.Error("the default is not the temperature of generation_config.json")
		}
	})
}
