package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"testing"

	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/tensor"
	"sluice/experts"
	"sluice/metal"
	"sluice/storage"
)

// unsteady is a disk whose reads end in an order of their own.
type unsteady struct {
	experts.Source
	seed int
}

func (u unsteady) ReadExpert(layer, expert int, parts [][]byte) error {
	for range (layer*13 + expert*u.seed) % 7 * 20 {
		runtime.Gosched()
	}
	return u.Source.ReadExpert(layer, expert, parts)
}

// leastBudget returns the smallest budget in which a model holds this many tokens, with these options.
func leastBudget(t *testing.T, pack *storage.Pack, options Options, tokens int) (least int64) {
	withSession(t, pack, options, func(s *Session) {
		p := s.model.memory
		n := s.need(tokens, p.chunkTokens)
		least = p.budget - p.room(n) + p.slotBytes(p.evenSlots(p.fewestSlots()))
	})
	return least
}

func TestPlacementNeverChangesTheAnswer(t *testing.T) {
	const promptTokens = 620 // several chunks
	conversation := func(t *testing.T, pack *storage.Pack, options Options) (answers [][][]generate.Logprob) {
		withSession(t, pack, options, func(s *Session) {
			for _, prompt := range []string{digits(promptTokens), digits(promptTokens-20) + "and then?"} {
				result := answer(t, s, generate.Request{
					Prompt: prompt, MaxTokens: 12, IgnoreEOS: true, TopLogprobs: 3,
					Sampling: generate.Sampling{Temperature: new(0.0)},
				})
				answers = append(answers, result.TopLogprobs)
			}
		})
		return answers
	}
	for name, quantize := range map[string]string{
		"granitemoe": "", "qwen3_moe": "8", "olmoe": "none",
		"qwen3_5_moe": "", "qwen3_next": "8", "gpt_oss": "", "gemma4": "", "glm4_moe_lite": "", "qwen4_exp": "",
	} {
		pack := importPack(t, tiny(name), quantize)
		for backend, runs := range map[string]int{"cpu": 12, "mlx": 5} {
			t.Run(name+","+backend, func(t *testing.T) {
				want := conversation(t, pack, Options{Backend: backends[backend]})
				random := rand.New(rand.NewPCG(uint64(len(name)), uint64(runs)))
				for run := range runs {
					options := Options{
						Backend: cpu.Opener(1 + random.IntN(4)), Policy: []experts.Policy{experts.Decay, experts.LRU}[random.IntN(2)],
						Source: unsteady{pack, random.IntN(100)}, Predictor: experts.Predictors[run%len(experts.Predictors)],
					}
					if backend == "mlx" {
						options.Backend = metal.Opener(metal.Options{CopySlots: random.IntN(2) == 0})
					}
					if run%2 == 0 {
						options.Slots = 1 + run/2
					}
					slack := random.Int64N(storage.RecordSize(pack.Experts[0].PartSizes()) * 8 * int64(len(pack.Experts)))
					options.Budget = leastBudget(t, pack, options, promptTokens+12) + slack*int64(1+run%3*run)
					if got := conversation(t, pack, options); !reflect.DeepEqual(got, want) {
						t.Fatalf("run %d, with %+v, gave\n%v, want\n%v", run, options, got, want)
					}
				}
			})
		}
	}
}

func TestALongPromptReadsEachExpertOnce(t *testing.T) {
	pack := importPack(t, tiny("granitemoe"), "")
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		withSession(t, pack, Options{Backend: backend, Slots: 2}, func(s *Session) {
			logitsOf(t, s, randomTokens(1, 1100))
			if _, all := s.model.Slots(); s.model.cache.Stats().Reads > int64(all) {
				t.Errorf("%d experts took %d reads", all, s.model.cache.Stats().Reads)
			}
		})
	})
}

func TestAResidentModelReadsNothingOnceLoaded(t *testing.T) {
	withSession(t, importPack(t, tiny("olmoe"), ""), Options{Backend: backends["cpu"]}, func(s *Session) {
		result := answer(t, s, generate.Request{Prompt: digits(300), MaxTokens: 5, IgnoreEOS: true})
		if result.SSDBytes != 0 || *result.CacheHitRate != 1 {
			t.Errorf("it read %d bytes, with a hit rate of %v", result.SSDBytes, *result.CacheHitRate)
		}
	})
}

func TestADamagedExpertIsAnErrorAndNeverText(t *testing.T) {
	for damage, change := range map[string]func([]byte) []byte{
		"flipped": func(file []byte) []byte {
			for at := 0; at < len(file); at += storage.Alignment {
				file[at] ^= 1
			}
			return file
		},
		"cut short": func(file []byte) []byte { return file[:storage.Alignment] },
	} {
		for name, backend := range backends {
			t.Run(fmt.Sprint(damage, ",", name), func(t *testing.T) {
				pack := importPack(t, tiny("granitemoe"), "")
				files, err := filepath.Glob(filepath.Join(pack.Dir, "experts*1*"))
				must(t, err)
				whole, err := os.ReadFile(files[0])
				must(t, err)
				withSession(t, pack, Options{Backend: backend, Slots: 3}, func(s *Session) {
					want := logitsOf(t, s, randomTokens(2, 40))
					must(t, os.WriteFile(files[0], change(append([]byte(nil), whole...)), 0o600))
					_, err := s.Generate(t.Context(), &generate.Request{Prompt: digits(40)}, generate.Observer{
						Text: func(delta string) { t.Errorf("%q was shown", delta) },
					})
					if mustMention(t, err, "model", "import"); !errors.Is(err, storage.ErrCorrupt) {
						t.Errorf("%v is not of the corrupt kind", err)
					}
					must(t, os.WriteFile(files[0], whole, 0o600))
					if got := logitsOf(t, s, randomTokens(2, 40)); !reflect.DeepEqual(got, want) {
						t.Error("the failure left something behind")
					}
				})
			})
		}
	}
}
