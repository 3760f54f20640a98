package generate

import (
	"cmp"
	"fmt"
)

// Sampling says how tokens are drawn. A nil field takes the model's default. The steps apply in the order of the fields.
type Sampling struct {
	RepetitionPenalty *float64 `json:"repetition_penalty,omitempty"` // on tokens of the prompt and the reply; 1 is none
	PresencePenalty   *float64 `json:"presence_penalty,omitempty"`   // on tokens of the reply
	FrequencyPenalty  *float64 `json:"frequency_penalty,omitempty"`  // the same, for each time that they came
	Temperature       *float64 `json:"temperature,omitempty"`        // 0 is greedy
	TopK              *int     `json:"top_k,omitempty"`              // 0 keeps all
	TopP              *float64 `json:"top_p,omitempty"`
	MinP              *float64 `json:"min_p,omitempty"`
	Seed              *int64   `json:"seed,omitempty"` // random if nil
}

// Or returns s with its nil fields taken from defaults.
func (s Sampling) Or(defaults Sampling) Sampling {
	return Sampling{
		RepetitionPenalty: cmp.Or(s.RepetitionPenalty, defaults.RepetitionPenalty),
		PresencePenalty:   cmp.Or(s.PresencePenalty, defaults.PresencePenalty),
		FrequencyPenalty:  cmp.Or(s.FrequencyPenalty, defaults.FrequencyPenalty),
		Temperature:       cmp.Or(s.Temperature, defaults.Temperature),
		TopK:              cmp.Or(s.TopK, defaults.TopK),
		TopP:              cmp.Or(s.TopP, defaults.TopP),
		MinP:              cmp.Or(s.MinP, defaults.MinP),
		Seed:              cmp.Or(s.Seed, defaults.Seed),
	}
}

// Validate refuses a setting that is out of its range.
func (s Sampling) Validate() error {
	return cmp.Or(
		inRange("repetition_penalty", "the repetition penalty", s.RepetitionPenalty, 0.01, 100),
		inRange("presence_penalty", "the presence penalty", s.PresencePenalty, -100, 100),
		inRange("frequency_penalty", "the frequency penalty", s.FrequencyPenalty, -100, 100),
		inRange("temperature", "the temperature", s.Temperature, 0, 100),
		inRange("top_k", "top-k", s.TopK, 0, 1<<30),
		inRange("top_p", "top-p", s.TopP, 0, 1),
		inRange("min_p", "min-p", s.MinP, 0, 1),
	)
}

func inRange[T int | float64](field, name string, value *T, least, most T) error {
	if value == nil || *value >= least && *value <= most {
		return nil
	}
	return Blame(field, fmt.Errorf("%s is %v: give a number from %v to %v", name, *value, least, most))
}
