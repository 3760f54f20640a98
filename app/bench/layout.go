package bench

import (
	"context"
	"fmt"

	"sluice/app/bench/report"
	"sluice/experts"
	"sluice/storage"
)

// copySpeed, in bytes a second, serves only to guess the time left.
const copySpeed = 400 << 20

var layoutQuestion = question{prompt: prompt{kind: mixed, length: 64}, tokens: 32}

var layoutSuite = suite{
	Suite: Suite{
		Name: "layout", Title: "Layout", Duration: "a minute or more",
		Description: "Cold decoding from the pack's contiguous records, against parallel reads from stacked tensors. " +
			"It needs disk space for a temporary copy of the experts.",
	},
	repeats:   6,
	predictor: string(experts.None),
	work:      layoutWork,
	declare:   declareLayout,
}

func layoutWork(repeats int) work { return layoutQuestion.work().cold().times(2 * (1 + repeats)) }

func declareLayout(r *run, repeats int) func(context.Context) error {
	records, stacked := r.addCase("records", "Contiguous records"), r.addCase("stacked", "Stacked tensors")
	r.part().reference = records
	r.addComparisons(records, stacked, decodeSpeed, stallTime, prefillSpeed)
	r.addChart(report.Chart{Title: "Cold decode", Kind: report.Bars, Metrics: []string{decodeSpeed}})
	r.addChart(report.Chart{Title: "Where a token's time goes", Kind: report.Stack, Metrics: hostTimes})
	r.addMethod("the experts are copied, on the pack's disk, into one tensor for each part of a layer, as MLX checkpoints have " +
		"them. Each sample loads the model with a quarter of its experts in slots, or as many as fit, and decodes from one layout with no predictor. " +
		"Both sides choose the same experts, and read as many at once, past the page cache and straight into their slots, and checksum every " +
		"byte. The pack takes one read for an expert; the stacked side starts one for each of its parts, all in parallel. Its tensors " +
		"are aligned, which a safetensors file's are not, and freshly written.")
	return func(ctx context.Context) error { return measureLayout(ctx, r, records, stacked, repeats) }
}

func measureLayout(ctx context.Context, r *run, records, stacked string, repeats int) error {
	room, err := r.roomForSlots(ctx, layoutQuestion.prompt)
	if err != nil {
		return err
	}
	// One slot is left spare: a new process may measure itself a little larger, and the stacked side has more threads.
	slots := max(min(r.expertsPerLayer()/4, room-1), leastSlots)
	if slots >= r.expertsPerLayer() {
		return misfit(fmt.Sprintf("a layer has only %d experts, so none is ever read", r.expertsPerLayer()))
	}
	r.rig.Unload()
	r.begin("writing the stacked copy", work{seconds: float64(r.pack.Bytes()) / copySpeed}, layoutWork(repeats))
	file, err := r.pack.WriteStacked(ctx)
	if err != nil {
		return err
	}
	defer file.Close()
	defer r.rig.Unload() // whose process holds the copy too

	at := placement{slots: slots, predictor: experts.None} // so that both sides make the same reads, and wait for them
	cases := []placed{{id: records, placement: at}, {id: stacked, placement: at}}
	cases[1].stacked = file
	expert := r.pack.Experts[0].PartSizes()
	for i, reads := range []int{1, len(expert)} {
		r.caseOf(cases[i].id).Parameters = []report.Fact{
			number("Slots a layer", &slots, ""), number("Expert", new(storage.RecordSize(expert)), report.Bytes), number("Reads for each", &reads, ""),
		}
	}
	metrics := append([]string{decodeSpeed, prefillSpeed, hitRate, bytesPerToken, peakMemory}, r.breakdown()...)
	var steps []step
	for repeat := 0; repeat <= repeats; repeat++ {
		for _, c := range rotated(cases, repeat+1) {
			steps = append(steps, r.coldStep(c, layoutQuestion, repeat, metrics...))
		}
	}
	return r.take(ctx, steps, work{})
}
