package experts

import (
	"math/rand/v2"
	"testing"
	"time"
)

// The times are made up: each token's varies by a quarter, as misses make it, and guessing multiplies it by a factor.
func TestARaceGuessesOnlyWhileThatIsFaster(t *testing.T) {
	for seed := range uint64(20) {
		var race Race
		random := rand.New(rand.NewPCG(seed, 7))
		for _, factor := range []float64{0.75, 1.25, 0.75} {
			const settling, counted = 600, 400
			guessed := 0
			for token := range settling + counted {
				took := (0.75 + random.Float64()/2) * float64(50*time.Millisecond)
				if race.Guessing() {
					if took *= factor; token >= settling {
						guessed++
					}
				}
				race.Record(time.Duration(took))
			}
			if share := float64(guessed) / counted; factor < 1 && share < 0.8 || factor > 1 && share > 0.2 {
				t.Errorf("seed %d: where guessing takes %v of the time, %.2f of the tokens guessed", seed, factor, share)
			}
		}
	}
}
