package experts

import (
	"fmt"
	"slices"
)

// Predictor says how the experts of a token's next layer are guessed, so that they can be read before they are needed.
type Predictor string

const (
	// Auto is Lookahead for as long as that measures faster than None. It is the default.
	Auto Predictor = "auto"
	// None reads an expert only once it is chosen.
	None Predictor = "none"
	// Transition counts which experts follow which, from one layer to the next.
	Transition Predictor = "transition"
	// Probe is a linear model of a layer's choices, given the earlier ones. It is trained on the routing so far.
	Probe Predictor = "probe"
	// Lookahead asks the next layer's own router about the present hidden state.
	Lookahead Predictor = "lookahead"
)

// Predictors lists them all.
var Predictors = []Predictor{None, Transition, Probe, Lookahead, Auto}

// ParsePredictor returns the predictor of that name, or the default for an empty one.
func ParsePredictor(name string) (Predictor, error) {
	switch predictor := Predictor(name); {
	case name == "":
		return Auto, nil
	case slices.Contains(Predictors, predictor):
		return predictor, nil
	}
	return "", fmt.Errorf("there is no predictor %q: choose %s, %s, %s, %s or %s", name, None, Transition, Probe, Lookahead, Auto)
}
