package engine

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/engine/tensor"
)

// tokenByToken goes on from the first known tokens to the last, and returns its logits.
func tokenByToken(t *testing.T, s *Session, tokens []int32, known int) (logits []float32) {
	for end := known + 1; end <= len(tokens); end++ {
		logits = logitsOf(t, s, tokens[:end])
	}
	return logits
}

// The references, named FAMILY-SINK-WINDOW, come from testdata/make_bounded.py.
func TestBoundedAttentionMatchesStreamingLLM(t *testing.T) {
	files, err := os.ReadDir(filepath.Join("testdata", "reference", "bounded"))
	if err != nil || len(files) == 0 {
		t.Fatal(files, err)
	}
	for _, file := range files {
		name := strings.TrimSuffix(file.Name(), ".json")
		t.Run(name, func(t *testing.T) {
			var family string
			var options Options
			_, err := fmt.Sscan(strings.ReplaceAll(name, "-", " "), &family, &options.Sink, &options.Window)
			must(t, err)
			pack, cases := importPack(t, tiny(family), "none"), readReference(t, filepath.Join("bounded", name))
			eachBackend(t, func(t *testing.T, backend tensor.Opener) {
				options.Backend = backend
				check := func(s *Session, how string, c referenceCase, logits []float32) {
					limit := floatTolerance
					if family == "gpt_oss" && s.model.Backend() == "cpu" { // which rounds the inputs of its mxfp4 experts
						limit = tolerance
					}
					if worst := c.worstError(logits); !(worst <= limit) {
						t.Errorf("%d tokens, %s: off by %.4f", len(c.Tokens), how, worst)
					}
				}
				for _, c := range cases { // each in a new model, which has no prefix to reuse
					withSession(t, pack, options, func(s *Session) { check(s, "as one prompt", c, logitsOf(t, s, c.Tokens)) })
				}
				withSession(t, pack, options, func(s *Session) {
					known := 0
					for _, c := range cases {
						check(s, "one by one", c, tokenByToken(t, s, c.Tokens, known))
						known = len(c.Tokens)
					}
				})
			})
		})
	}
}

func TestABoundChangesNoBitWhileTheTextFits(t *testing.T) {
	for _, name := range Architectures() {
		t.Run(name, func(t *testing.T) {
			pack, fits := importPack(t, tiny(name), "none"), 300
			if name == "qwen4_exp" {
				fits = 24 // its indexer's budget
			}
			tokens := randomTokens(1, fits+1)
			eachBackend(t, func(t *testing.T, backend tensor.Opener) {
				read := func(options Options) (logits [][]float32) {
					withSession(t, pack, options, func(s *Session) {
						for end := fits - 2; end <= fits+1; end++ {
							logits = append(logits, logitsOf(t, s, tokens[:end]))
						}
					})
					return logits
				}
				full, bounded := read(Options{Backend: backend}), read(Options{Backend: backend, Sink: 4, Window: fits - 4})
				for i := range full {
					length := fits - 2 + i
					same := slices.EqualFunc(full[i], bounded[i], func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) })
					if same != (length <= fits) {
						t.Errorf("%d tokens in a bound of %d: that the logits are full attention's is %v", length, fits, same)
					}
				}
			})
		})
	}
}

func TestOnTheCPUBoundedBitsDoNotDependOnBatching(t *testing.T) {
	tokens, options := randomTokens(2, 300), Options{Backend: backends["cpu"], Sink: 3, Window: 17}
	for _, name := range Architectures() {
		pack := importPack(t, tiny(name), "")
		var whole []float32
		withSession(t, pack, options, func(s *Session) { whole = logitsOf(t, s, tokens) })
		withSession(t, pack, options, func(s *Session) {
			if !slices.Equal(tokenByToken(t, s, tokens, 0), whole) {
				t.Errorf("%s gives other logits token by token than for one prompt", name)
			}
		})
	}
}

func TestABoundedReplyGoesPastTheContext(t *testing.T) {
	pack := importPack(t, edited(t, "granitemoe", "config.json", `"max_position_embeddings": 4096`, `"max_position_embeddings": 64`), "none")
	eachBackend(t, func(t *testing.T, backend tensor.Opener) {
		withSession(t, pack, Options{Backend: backend, Sink: 4, Window: 60}, func(s *Session) {
			for _, prompt := range []int{30, 200} {
				result := answer(t, s, generate.Request{Prompt: digits(prompt), MaxTokens: 80, IgnoreEOS: true})
				if len(result.TokenIDs) != 80 || result.Full || result.Notice != "" {
					t.Errorf("after %d tokens the reply has %d, and says %q", prompt, len(result.TokenIDs), result.Notice)
				}
			}
		})
	})
}

func TestBoundedKVIsFlatOverTenThousandTokens(t *testing.T) {
	for _, name := range []string{"granitemoe", "gpt_oss", "qwen3_5_moe"} {
		t.Run(name, func(t *testing.T) {
			pack := importPack(t, tiny(name), "")
			peak := func(options Options, prompt, reply int) (bytes int64) {
				options.Backend = cpu.Opener(1)
				withSession(t, pack, options, func(s *Session) {
					result := answer(t, s, generate.Request{Prompt: digits(prompt), MaxTokens: reply, IgnoreEOS: true})
					if got := result.PromptTokens + len(result.TokenIDs); got != prompt+reply {
						t.Fatalf("there are %d tokens, not %d + %d", got, prompt, reply)
					}
					bytes = result.PeakKVBytes
				})
				return bytes
			}
			bound := Options{Sink: 4, Window: 60} // whose room comes in pages, all of which it has within 1,000 tokens
			short, read, written := peak(bound, 1_000, 2), peak(bound, 10_000, 2), peak(bound, 100, 9_900)
			if unbounded := peak(Options{}, 2_000, 2); short <= 0 || read != short || written != short || short >= unbounded {
				t.Errorf("the peak is %d bytes after 1,002 tokens, %d after a prompt of 10,000, %d after a reply as long, "+
					"and %d for 2,002 with no bound", short, read, written, unbounded)
			}
		})
	}
}

func TestABoundThatCannotHoldIsRefused(t *testing.T) {
	for _, c := range []struct {
		model        string
		sink, window int
		words        []string
	}{
		{"llama", -1, 32, []string{"sink", "-1"}},
		{"llama", 4, -32, []string{"window", "-32"}},
		{"llama", 4, 0, []string{"sink", "window"}},
		{"llama", 4, 4093, []string{"window", "4096"}},
		{"llama", math.MaxInt, math.MaxInt, []string{"window", "4096"}},
		{"qwen4_exp", 4, 21, []string{"window", "24"}},
	} {
		options := Options{Backend: backends["cpu"], Budget: plenty, Sink: c.sink, Window: c.window}
		model, err := Load(t.Context(), importPack(t, tiny(c.model), "none"), options)
		if err == nil {
			model.Close()
		}
		t.Logf("%s, %d + %d: %v", c.model, c.sink, c.window, err)
		mustMention(t, err, c.words...)
	}
}
