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
	seen     map[int32]int     // tokens of the prompt and the reply, with their counts in the reply; nil without penalties

	// A draw takes any count of random numbers. Each starts its own stream, so that its count changes no later draw.
	seeds, stream *rand.PCG
	random        *rand.Rand // over stream

	survey survey
	kept   []candidate
}

// New returns a sampler for the reply to a prompt.
func New(settings generate.Sampling, prompt []int32) *Sampler {
	settings = settings.Or(neutral).Or(generate.Sampling{Seed: new(rand.Int64())})
	s := &Sampler{settings: settings, seeds: rand.NewPCG(uint64(*settings.Seed), 0x536c75696365), stream: &rand.PCG{}}
	s.random = rand.New(s.stream)
	if *settings.RepetitionPenalty != 1 || *settings.PresencePenalty != 0 || *settings.FrequencyPenalty != 0 {
		s.seen = map[int32]int{}
		for _, token := range prompt {
			s.seen[token] = 0
		}
	}
	return s
}

// Next draws a token from logits, which it may change. They are finite, or minus infinity for a token that is ruled out.
func (s *Sampler) Next(logits []float32) int32 {
	s.penalize(logits)
	s.survey.take(logits, *s.settings.Temperature)
	token := s.survey.best()
	if s.reseed(); *s.settings.Temperature > 0 && !math.IsInf(float64(s.survey.highest), 0) { // a penalty may overflow
		token = s.draw()
	}
	s.count(token)
	return token
}

// Replay leaves the sampler as if it had just drawn a token.
func (s *Sampler) Replay(token int32) {
	s.reseed()
	s.count(token)
}

func (s *Sampler) reseed() { s.stream.Seed(s.seeds.Uint64(), s.seeds.Uint64()) }

func (s *Sampler) count(token int32) {
	if s.seen != nil {
		s.seen[token]++
	}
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

// draw without top-k first tries a token from the whole distribution, which stands if the filters would keep it. If
// not, all that they keep ranks above it. Either way each kept token has its share, and most draws list none.
func (s *Sampler) draw() int32 {
	v, topK, topP, lightest := &s.survey, *s.settings.TopK, *s.settings.TopP, *s.settings.MinP
	if topK > 0 && topK < len(v.logits) {
		return s.drawKept(topP * s.keep(topK, v.floor(0)))
	}
	token, least := v.drawAny(s.random)
	stands, head := v.weight(v.logits[token]) >= lightest, math.Inf(1)
	if topP < 1 {
		ahead := v.ahead(token)
		if stands && (ahead == 0 || ahead < topP*least) {
			return token
		}
		total := v.total()
		head = topP * total
		stands = stands && ahead < head
		// Tokens this light cannot together fill the tail, so none of them is in the head: spare sorting them.
		lightest = max(lightest, (total-head)/float64(2*len(v.logits)))
	}
	if stands {
		return token
	}
	s.keep(len(v.logits), max(v.logits[token], v.floor(lightest)))
	return s.drawKept(head)
}

// keep lists the k best tokens that reach the floor, weighted so that the best has 1, and returns their total.
func (s *Sampler) keep(k int, floor float32) (total float64) {
	s.kept = s.survey.top(s.kept, k, floor)
	if *s.settings.TopP < 1 {
		slices.SortFunc(s.kept, falling)
	}
	for i, c := range s.kept {
		s.kept[i].value = float32(s.survey.weight(c.value))
		total += float64(s.kept[i].value)
	}
	return total
}

// drawKept draws from the fewest of the best kept tokens that together weigh head, less those that min-p drops.
func (s *Sampler) drawKept(head float64) int32 {
	kept := s.kept
	if *s.settings.TopP < 1 {
		count := 1
		for sum := float64(kept[0].value); count < len(kept) && sum < head; count++ {
			sum += float64(kept[count].value)
		}
		kept = kept[:count]
	}
	kept = slices.DeleteFunc(kept, func(c candidate) bool { return float64(c.value) < *s.settings.MinP })
	var total float64
	for _, c := range kept {
		total += float64(c.value)
	}
	left := s.random.Float64() * total
	for _, c := range kept {
		if left -= float64(c.value); left < 0 {
			return c.id
		}
	}
	return kept[len(kept)-1].id
}
