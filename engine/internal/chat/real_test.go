//go:build realmodels

package chat

import "testing"

func TestGranitePromptsMatchTransformers(t *testing.T) {
	r := readFamilies(t)
	r.checkPrompts(t, readFiles(t, "../../../build/work/checkpoints/granite").open(t), r.Granite)
}
