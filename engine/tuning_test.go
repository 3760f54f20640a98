package engine

import (
	"context"
	"reflect"
	"slices"
	"testing"

	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/storage"
)

// everyTuning changes one choice at a time to each of its other values.
func everyTuning(t *testing.T, pack *storage.Pack, backend tensor.Opener) (all []Tuning) {
	withSession(t, pack, Options{Backend: backend}, func(s *Session) {
		c := s.model.Choices()
		for _, v := range others(c.Kernels) {
			all = append(all, Tuning{Tuning: tensor.Tuning{Kernels: v}})
		}
		for _, v := range others(c.Uncompiled) {
			all = append(all, Tuning{Tuning: tensor.Tuning{Uncompiled: v}})
		}
		for _, v := range others(c.MLPChunk) {
			all = append(all, Tuning{Tuning: tensor.Tuning{MLPChunk: v}})
		}
		for _, v := range others(c.PrefillChunk) {
			all = append(all, Tuning{Tuning: tensor.Tuning{PrefillChunk: v}})
		}
		for _, v := range others(c.Threads) {
			all = append(all, Tuning{Tuning: tensor.Tuning{Threads: v}})
		}
		for _, v := range others(c.ReadDepth) {
			all = append(all, Tuning{ReadDepth: v})
		}
	})
	return all
}

func others[T any](values []T) []T { return values[min(1, len(values)):] }

// Each tuning is loaded streamed, and asked a second question that reuses the first. A tuning with the default's key for
// prefixes must give the default's bits; any other must give its own resident and uncached ones.
func TestEveryTuningIsUsedKeepsItsCostAndGivesTheBitsOfItsKey(t *testing.T) {
	for name, lengths := range map[string]map[string]int{
		"granitemoe": {"cpu": 1100, "mlx": 300}, "qwen3_next": {"cpu": 600, "mlx": 300}, "gemma4": {"cpu": 600, "mlx": 300},
	} {
		pack := importPack(t, tiny(name), "")
		for backend, length := range lengths {
			t.Run(name+","+backend, func(t *testing.T) {
				ask := func(options Options, uncached bool) (key string, choices Choices, answers [][][]generate.Logprob) {
					options.Backend = backends[backend]
					withSession(t, pack, options, func(s *Session) {
						m := s.model
						key, choices = m.key, m.Choices()
						for _, prompt := range []string{digits(length), digits(length-20) + "and then?"} {
							stop := m.WatchActivations()
							answers = append(answers, answer(t, s, generate.Request{
								Prompt: prompt, MaxTokens: 3, IgnoreEOS: true, TopLogprobs: 3, Uncached: uncached,
								Sampling: generate.Sampling{Temperature: new(0.0)},
							}).TopLogprobs)
							peak, err := stop()
							n := s.need(length+3, 0)
							n.pass = m.memory.passTokens(n, length)
							if cost := m.memory.scratchBytes(n); err != nil || peak <= 0 || peak > cost {
								t.Errorf("%+v: activations took %d bytes, and cost %d: %v", options.Tuning, peak, cost, err)
							}
						}
					})
					return key, choices, answers
				}
				standardKey, standardChoices, standard := ask(Options{}, true)
				for _, tuning := range everyTuning(t, pack, backends[backend]) {
					key, choices, got := ask(Options{Tuning: tuning, Slots: 3}, false)
					want := standard
					if key != standardKey {
						_, _, want = ask(Options{Tuning: tuning}, true)
					}
					if !reflect.DeepEqual(got, want) {
						t.Errorf("%+v gave\n%v, want\n%v", tuning, got, want)
					}
					if reflect.DeepEqual(choices, standardChoices) {
						t.Errorf("%+v is not in use: the choices are %+v", tuning, choices)
					}
					if exact := backend == "cpu" || tuning.ReadDepth != 0; exact != (key == standardKey) {
						t.Errorf("%+v has the key %s, and the default %s", tuning, key, standardKey)
					}
				}
			})
		}
	}
}

func TestActivationsAreMeasuredForOneRequestAndLeaveTheWeightsOut(t *testing.T) {
	pack := importPack(t, tiny("granitemoe"), "")
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		peaks := func(slots int) (long, short int64) {
			withSession(t, pack, Options{Backend: backend, Slots: slots}, func(s *Session) {
				peak := func(tokens int) int64 {
					stop := s.model.WatchActivations()
					logitsOf(t, s, randomTokens(uint64(tokens), tokens))
					bytes, err := stop()
					must(t, err)
					return bytes
				}
				long, short = peak(128), peak(2)
			})
			return long, short
		}
		long, short := peaks(0)
		var hidden int
		withSession(t, pack, Options{Backend: backend}, func(s *Session) { hidden = s.model.decoder.Hidden })
		if long < int64(2*128*hidden*4) || short >= long {
			t.Errorf("128 tokens of %d values took %d bytes, and 2 tokens after them %d", hidden, long, short)
		}
	})
}

func TestAnImpossibleTuningIsRefused(t *testing.T) {
	pack := importPack(t, tiny("olmoe"), "")
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		for word, tuning := range map[string]Tuning{
			"kernels": {Tuning: tensor.Tuning{Kernels: "abacus"}}, "power of two": {Tuning: tensor.Tuning{PrefillChunk: 300}},
			"below 0": {Tuning: tensor.Tuning{MLPChunk: -1}}, "read depth": {ReadDepth: 99},
		} {
			_, err := Load(t.Context(), pack, Options{Backend: backend, Budget: plenty, Tuning: tuning})
			mustMention(t, err, word)
		}
	})
}

func withSpecimen(t *testing.T, pack *storage.Pack, options Options, use func(*Model, *Specimen)) {
	withSession(t, pack, options, func(s *Session) {
		specimen, err := s.model.Capture(t.Context(), "A few words, 0918273645. ", nil)
		must(t, err)
		defer specimen.Close()
		use(s.model, specimen)
	})
}

type specimenRun func(context.Context, Tuning, bool) (Sample, error)

func outputsOf(t *testing.T, run specimenRun, cold bool) []float32 {
	t.Helper()
	sample, err := run(t.Context(), Tuning{}, cold)
	must(t, err)
	return slices.Clone(sample.Outputs)
}

// A tiny model's specimen ends with its last layer, so its last output must give the model's own logits.
func TestASpecimenRunsTheModelsOwnActivationsWithinTheLeastBudget(t *testing.T) {
	for _, name := range []string{"granitemoe", "qwen3_5_moe", "gemma4", "qwen4_exp", "llama"} {
		t.Run(name, func(t *testing.T) {
			pack, options := importPack(t, tiny(name), ""), Options{Backend: backends["cpu"]}
			var roomy []float32
			withSpecimen(t, pack, options, func(m *Model, sp *Specimen) {
				roomy = outputsOf(t, sp.Prefill, false)
				decoded, got := outputsOf(t, sp.Decode, false), make([]float32, m.decoder.Vocab)
				m.backend.Scope(func() {
					must(t, m.backend.Read(m.decoder.Logits(m.backend, m.backend.Upload(decoded, specimenReply)), got))
				})
				whole, err := sp.Whole(t.Context(), Tuning{})
				if must(t, err); sp.Tokens() != longestSpecimen || !slices.Equal(got, whole.Outputs[:len(got)]) {
					t.Errorf("after %d tokens its logits are not the model's", sp.Tokens())
				}
				before := m.cache.Stats().Reads
				cold := outputsOf(t, sp.Decode, true)
				if reads := m.cache.Stats().Reads - before; !slices.Equal(cold, decoded[:len(cold)]) || sp.Slots() > 0 && reads < 2*coldReply {
					t.Errorf("cold decoding made %d reads, or gave other bits", reads)
				}
			})

			options.Budget = leastBudget(t, pack, options, leastContext)
			options.Changed = func(s Status) {
				if s.Least > options.Budget || s.Dense+s.Experts+s.KV > options.Budget {
					t.Errorf("with a budget of %d the status is %+v", options.Budget, s)
				}
			}
			withSpecimen(t, pack, options, func(m *Model, sp *Specimen) {
				if got := outputsOf(t, sp.Prefill, false); sp.Layers() == len(m.routed)-1 && !slices.Equal(got, roomy[:len(got)]) {
					t.Error("the budget changed the outputs")
				}
				if _, err := sp.Prefill(t.Context(), Tuning{Tuning: tensor.Tuning{PrefillChunk: 1024}}, false); !isOverBudget(err) {
					t.Errorf("a chunk that the model could not be loaded with gave %v", err)
				}
			})
		})
	}
}

func TestASpecimenGivesWayToTheGuardAndLeavesNothingBehind(t *testing.T) {
	pack := importPack(t, tiny("qwen3_next"), "")
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		var control Control
		unloads := 0
		options := Options{Backend: backend, Control: &control, Changed: func(s Status) {
			if s.Phase == Unloaded && s.Dense+s.Experts+s.KV == 0 {
				unloads++
				control.Allow(Allowance{})
			}
		}}
		withSession(t, pack, options, func(s *Session) {
			m := s.model
			sp, err := m.Capture(t.Context(), digits(50), nil)
			must(t, err)
			want := outputsOf(t, sp.Decode, false)
			control.Allow(Allowance{Unload: true})
			if got := outputsOf(t, sp.Decode, false); unloads != 1 || !slices.Equal(got, want) {
				t.Errorf("it was unloaded %d times, or gave other bits afterwards", unloads)
			}
			before := m.Choices()
			_, err = sp.Whole(t.Context(), Tuning{Tuning: tensor.Tuning{PrefillChunk: 64}})
			must(t, err)
			if sp.Close(); m.Status().States != 0 || !reflect.DeepEqual(m.Choices(), before) {
				t.Errorf("it left %d bytes of saved states, and the choices %+v", m.Status().States, m.Choices())
			}
		})
	})
}
