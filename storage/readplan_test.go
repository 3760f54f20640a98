package storage

import (
	"fmt"
	"testing"

	"sluice/storage/internal/uncached"
)

// realShapes holds the hidden size and the experts' width of published models.
var realShapes = map[string][2]int{
	"Granite": {1024, 512}, "OLMoE": {2048, 1024}, "Qwen3-30B": {2048, 768},
	"Qwen3.5-35B and Qwen3-Next": {2048, 512}, "Qwen3.5-122B": {3072, 1024}, "Qwen3.5-397B": {4096, 1024},
	"gpt-oss": {2880, 2880}, "Gemma 4": {2816, 704}, "GLM-4.7-Flash": {2048, 1536}, "Qwen3.8": {2560, 640},
}

var realFormats = []Format{
	{BF16, 2, 64, Affine}, {F16, 3, 64, Affine}, {BF16, 4, 64, Affine}, {BF16, 4, 32, Affine}, {BF16, 5, 64, Affine},
	{BF16, 6, 64, Affine}, {BF16, 8, 64, Affine}, {BF16, 4, 32, MXFP4}, {BF16, 8, 32, MXFP8}, {BF16, 4, 16, NVFP4}, {DType: BF16},
}

func TestReadsOfRealShapesAreAligned(t *testing.T) {
	const base = 1 << 32
	for model, shape := range realShapes {
		for _, format := range realFormats {
			inward := Matrix{shape[1], shape[0], format}
			expert := Expert{Gate: inward, Up: inward, Down: Matrix{shape[0], shape[1], format}}
			if model == "gpt-oss" {
				expert.Bias = BF16
			}
			sizes := expert.PartSizes()
			t.Run(fmt.Sprint(model, " ", format), func(t *testing.T) {
				for slot := range int64(40) {
					var record, pooled []uncached.Target
					for i, size := range sizes {
						inRecord := base + slot*RecordSize(sizes) + RecordSize(sizes[:i])
						record = append(record, uncached.Target{Address: uintptr(inRecord), Len: int(size), Cap: int(Align(size))})
						inPool := base*int64(i+1) + slot*size
						pooled = append(pooled, uncached.Target{Address: uintptr(inPool), Len: int(size), Cap: int(size)})
					}
					if calls, bounced := checkPlan(t, record); calls != 1 || bounced != 0 {
						t.Errorf("a record-shaped slot takes %d calls and bounces %d bytes", calls, bounced)
					}
					calls, bounced := checkPlan(t, pooled)
					if want := max(1, (bounced+ReadBufferBytes-1)/ReadBufferBytes); calls != want {
						t.Errorf("slot %d of a pool takes %d calls; %d would do", slot, calls, want)
					}
					if model == "Granite" && bounced != 0 {
						t.Errorf("aligned strides bounce %d bytes", bounced)
					}
				}
			})
		}
	}
}

func TestHugeReadIsSplitIntoCallsThatTheSystemAccepts(t *testing.T) {
	if calls, _ := checkPlan(t, []uncached.Target{{Address: Alignment, Len: 5<<29 + 1, Cap: 5<<29 + 1}}); calls != 3 {
		t.Errorf("2.5 GiB takes %d calls", calls)
	}
}

// checkPlan asserts that a plan is aligned, covers the record once and in order, and stays within its memory.
func checkPlan(t *testing.T, targets []uncached.Target) (calls, bounced int) {
	t.Helper()
	var offset int64
	covered, bounceUsed := make([]int, len(targets)), map[int]int{}
	for _, span := range uncached.Plan(nil, targets) {
		target := targets[span.Part]
		address, end, room := target.Address+uintptr(span.From), span.From+span.Length, target.Cap
		if span.Bounced {
			address, end, room = uintptr(span.BounceAt), span.BounceAt+span.Length, ReadBufferBytes
			if span.BounceAt < bounceUsed[span.Call] {
				t.Fatalf("%+v overlaps another span in the bounce buffer", span)
			}
			bounceUsed[span.Call] = end
			bounced += span.Length
		}
		if span.Offset%Alignment != 0 || span.Length%Alignment != 0 || address%Alignment != 0 {
			t.Fatalf("%+v, at address %#x, is not aligned", span, address)
		}
		if span.Offset != offset || span.From != covered[span.Part] || end > room {
			t.Fatalf("%+v leaves a gap or overruns %+v", span, target)
		}
		offset += int64(span.Length)
		covered[span.Part] += span.Length
		calls = span.Call + 1
	}
	for i, target := range targets {
		if covered[i] != uncached.Align(target.Len) {
			t.Fatalf("part %d has %d bytes, and %d are read", i, target.Len, covered[i])
		}
	}
	return calls, bounced
}
