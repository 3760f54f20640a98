package generate

import (
	"fmt"
	"slices"
	"strings"
)

// Thinking says whether a model reasons before it answers, or how hard. The zero value leaves that to its template.
type Thinking string

// The thinking choices. A model allows some or none.
const (
	ThinkOn     Thinking = "on"
	ThinkOff    Thinking = "off"
	ThinkLow    Thinking = "low"
	ThinkMedium Thinking = "medium"
	ThinkHigh   Thinking = "high"
)

func (t Thinking) validate() error {
	switch t {
	case "", ThinkOn, ThinkOff, ThinkLow, ThinkMedium, ThinkHigh:
		return nil
	}
	return fmt.Errorf("there is no thinking choice %.40q: choose on, off, low, medium or high", t)
}

// CheckAmong refuses a choice that is not the default or one of a model's.
func (t Thinking) CheckAmong(allowed []Thinking) error {
	if t == "" || slices.Contains(allowed, t) {
		return nil
	}
	if len(allowed) == 0 {
		return fmt.Errorf("this model's thinking cannot be set to %q, or to anything else: leave the choice out", t)
	}
	names := make([]string, len(allowed))
	for i, choice := range allowed {
		names[i] = string(choice)
	}
	return fmt.Errorf("this model's thinking cannot be set to %q: choose from %s, or leave the choice out", t, strings.Join(names, ", "))
}

// NearestAmong returns the one of a model's choices that comes closest, or the default if none does.
func (t Thinking) NearestAmong(allowed []Thinking) Thinking {
	standIn := map[Thinking]Thinking{ThinkOff: ThinkLow, ThinkLow: ThinkOn, ThinkMedium: ThinkOn, ThinkHigh: ThinkOn}[t]
	for _, choice := range []Thinking{t, standIn} {
		if slices.Contains(allowed, choice) {
			return choice
		}
	}
	return ""
}
