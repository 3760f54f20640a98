// Package sampler turns logits into tokens. It runs on the host, so a seed means the same on every backend.
package sampler

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"sluice/engine/generate"
)

// negligible is how far below the best, in nats, a token is left out: a whole vocabulary of them weighs under 1e-7.
const negligible = 30

// neutral leaves the logits alone and takes the best, as transformers does when a model says nothing.
var neutral = generate.Sampling{
	RepetitionPenalty: new(1.0), PresencePenalty: new(0.0), FrequencyPenalty: new(0.0),
	Temperature: new(0.0), TopK: new(0), TopP: new(1.0), MinP: new(0.0),
}

// Defaults reads a model's own settings from its generation_config.json.
func Defaults(generationConfig []byte) (generate.Sampling, error) {
	var config struct {
		generate.Sampling
		DoSample *bool `json:"do_sample"`
	}
	err := json.Unmarshal(generationConfig, &config)
	if config.TopK != nil && *config.TopK == -1 { // vLLM's way to keep all
		config.TopK = nil
	}
	if err = cmp.Or(err, config.Validate()); err != nil {
		return generate.Sampling{}, fmt.Errorf("generation_config.json: %w; mend or delete that file, and import again", err)
	}
	switch {
	case config.DoSample == nil:
	case *config.DoSample:
		config.Temperature = cmp.Or(config.Temperature, new(1.0))
	default:
		config.Temperature = new(0.0)
	}
	config.Seed = nil
	return config.Sampling, nil
}

// Sampler draws the tokens of one reply.
type Sampler struct {
	settings generate.Sampling // with no nil field
	random   *rand.Rand
	seen     map[int32]int // tokens of the prompt and the reply, with their counts in the reply; nil without penalties
	kept     []candidate
}

type candidate struct {
	id    int32
	value float32 // a logit, and later a weight
}

// New returns a sampler for the reply to a prompt.
func New(settings generate.Sampling, prompt []int32) *Sampler {
	settings = settings.Or(neutral).Or(generate.Sampling{Seed: new(rand.Int64())})
	s := &Sampler{settings: settings, random: rand.New(rand.NewPCG(uint64(*settings.Seed), 0x536c75696365))}
	if *settings.RepetitionPenalty != 1 || *settings.PresencePenalty != 0 || *settings.FrequencyPenalty != 0 {
		s.seen = map[int32]int{}
		for _, token := range prompt {
			s.seen[token] = 0
		}
	}
	return s
}

// Next draws a token from finite logits, which it may change.
func (s *Sampler) Next(logits []float32) int32 {
	s.penalize(logits)
	token := best(logits)
	if *s.settings.Temperature > 0 {
		token = s.draw(s.filter(logits, logits[token]))
	}
	if s.seen != nil {
		s.seen[token]++
	}
	return token
}

func (s *Sampler) penalize(logits []float32) {
	repetition := float32(*s.settings.RepetitionPenalty)
	for token, count := range s.seen {
		if logits[token] > 0 {
			logits[token] /= repetition
		} else {
			logits[token] *= repetition
		}
		if count > 0 {
			logits[token] -= float32(*s.settings.PresencePenalty + float64(count)**s.settings.FrequencyPenalty)
		}
	}
}

// best returns the first of the highest logits.
func best(logits []float32) int32 {
	top, highest := 0, logits[0]
	for id, logit := range logits {
		if logit > highest {
			top, highest = id, logit
		}
	}
	return int32(top)
}

// filter returns the tokens that top-k, top-p and min-p leave, weighted so that the best has 1.
func (s *Sampler) filter(logits []float32, highest float32) []candidate {
	temperature := *s.settings.Temperature
	s.kept = top(s.kept, logits, cmp.Or(*s.settings.TopK, len(logits)), highest-float32(negligible*temperature))
	kept, total := s.kept, 0.0
	for i := range kept {
		kept[i].value = float32(math.Exp(float64(kept[i].value-highest) / temperature))
		total += float64(kept[i].value)
	}
	if topP := *s.settings.TopP; topP < 1 {
		// Tokens this light cannot together fill the tail, so none of them is in the head: spare sorting them.
		kept = atLeast(kept, (1-topP)*total/float64(2*len(kept)))
		slices.SortFunc(kept, falling)
		count := 1
		for sum := float64(kept[0].value); count < len(kept) && sum < topP*total; count++ {
			sum += float64(kept[count].value)
		}
		kept = kept[:count]
	}
	return atLeast(kept, *s.settings.MinP)
}

func atLeast(candidates []candidate, weight float64) []candidate {
	return slices.DeleteFunc(candidates, func(c candidate) bool { return float64(c.value) < weight })
}

func falling(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.value, a.value), cmp.Compare(a.id, b.id))
}

// top returns the k highest logits that reach the floor, reusing room. Their order is fixed but unspecified.
func top(room []candidate, logits []float32, k int, floor float32) []candidate {
	kept := room[:0]
	cut := func() {
		slices.SortFunc(kept, falling)
		kept, floor = kept[:k], kept[k-1].value
	}
	for id, logit := range logits {
		if logit < floor {
			continue
		}
		if kept = append(kept, candidate{int32(id), logit}); len(kept) > 4*k {
			cut()
		}
	}
	if len(kept) > k {
		cut()
	}
	return kept
}

func (s *Sampler) draw(candidates []candidate) int32 {
	var total float64
	for _, c := range candidates {
		total += float64(c.value)
	}
	left := s.random.Float64() * total
	for _, c := range candidates {
		if left -= float64(c.value); left < 0 {
			return c.id
		}
	}
	return candidates[len(candidates)-1].id
}

// TopLogprobs returns the count most probable tokens, in falling order.
func TopLogprobs(logits []float32, count int) []generate.Logprob {
	kept := top(nil, logits, count, -math.MaxFloat32)
	slices.SortFunc(kept, falling)
	var total float64
	for _, logit := range logits {
		total += math.Exp(float64(logit - kept[0].value))
	}
	logprobs := make([]generate.Logprob, len(kept))
	for i, c := range kept {
		logprobs[i] = generate.Logprob{ID: c.id, Value: float32(float64(c.value-kept[0].value) - math.Log(total))}
	}
	return logprobs
}
