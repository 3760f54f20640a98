package experts

import (
	"fmt"
	"math"
)

// Policy says which expert gives up its slot: the one with the lowest score.
type Policy string

const (
	// Decay scores an expert by its uses, each counting for less as tokens pass. It is the default.
	Decay Policy = "decay"
	// LRU scores an expert by when it was last used.
	LRU Policy = "lru"
)

// decayPerToken halves a use's weight in about eight tokens.
const decayPerToken = 0.92

// ParsePolicy returns the policy of that name, or the default for none.
func ParsePolicy(name string) (Policy, error) {
	switch policy := Policy(name); policy {
	case "":
		return Decay, nil
	case Decay, LRU:
		return policy, nil
	}
	return "", fmt.Errorf("there is no policy %q: choose %s or %s", name, Decay, LRU)
}

// rescore records one step of some tokens, of which demand[e] chose expert e. Experts keep their scores while they
// have no slot.
func (p Policy) rescore(scores []float64, demand []int, tokens int) {
	fade := math.Pow(decayPerToken, float64(tokens))
	for expert, uses := range demand {
		share := float64(uses) / float64(tokens)
		switch {
		case p == Decay: // as if the uses were spread evenly over the tokens
			scores[expert] = scores[expert]*fade + share*(1-fade)
		case uses > 0: // the share orders the experts of one step
			scores[expert] = share
		default:
			scores[expert]--
		}
	}
}
