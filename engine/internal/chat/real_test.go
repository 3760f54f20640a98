//go:build realmodels

package chat

import "testing"

func TestGranitePromptsMatchTransformers(t *testing.T) {
	r := readFamilies(t)
	r.checkPrompts(t, readFiles(t, "../../../build/work/checkpoints/granite").open(t), r.Granite)
}

func TestAGuideStaysWithinItsRoom(t *testing.T) {
	codec := readFiles(t, "../../../build/work/checkpoints/granite").open(t)
	if g := newGuide(t, codec); g.Held <= 0 || g.Peak > codec.GuideBytes() {
		t.Errorf("it holds %d bytes and peaked at %d, with room for %d", g.Held, g.Peak, codec.GuideBytes())
	}
}
