//go:build cgo

package metal

import (
	"math/rand/v2"
	"testing"
)

// The kernel writes past its outputs if there are too few tiles, and the costs count on there being no more than this.
func TestThereAreTilesEnoughForAnyRouting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		experts, pairs, needed := 1+random.IntN(40), 0, 0
		for range experts {
			count := []int{0, 1, tileHeight + 1, random.IntN(100)}[random.IntN(4)]
			pairs, needed = pairs+count, needed+(count+tileHeight-1)/tileHeight
		}
		tiles := tileCount(pairs, experts)
		if tiles < needed || pairs >= metalTiledPairsPerSlot*experts && tiles*tileHeight > 5*pairs {
			t.Fatalf("%d pairs of %d experts need %d tiles, and get %d", pairs, experts, needed, tiles)
		}
	}
}
