package bench

import (
	"context"
	"fmt"
	"slices"

	"sluice/app/bench/report"
)

const documentReplyTokens = 48

// documentLengths are round, so that a document and its reply fit a context of 4,096 or 16,384 tokens.
var documentLengths = []int{1000, 4000, 16000}

var documentMetrics = []string{firstToken, firstText, wallTime, decodeSpeed, readerSpeed, reusedTokens, peakMemory}

var documentsSuite = suite{
	Suite: Suite{
		Name: "documents", Title: "Documents", Duration: "several minutes",
		Description: "Questions about documents of 1k, 4k and 16k tokens, then about the longest with its prefix cached.",
	},
	repeats: 3,
	work: func(repeats int) work {
		round := firstQuestion.work().cold().plus(cachedWork(slices.Max(documentLengths)))
		for _, length := range documentLengths {
			round = round.plus(asking(length, documentReplyTokens))
		}
		return round.times(repeats)
	},
	declare: declareDocuments,
}

func cachedWork(length int) work { return work{written: asking(length, documentReplyTokens).written} }

type documents struct {
	*run
	ids     []string // beside documentLengths
	cached  string
	repeats int

	prepared *reply // the longest document's, in the present process
}

func declareDocuments(r *run, repeats int) func(context.Context) error {
	d := &documents{run: r, repeats: repeats}
	for _, length := range documentLengths {
		d.ids = append(d.ids, r.addCase(fmt.Sprintf("%dk", length/1000), fmt.Sprintf("%dk tokens", length/1000)))
	}
	d.cached = r.addCase("cached", "The longest, cached")
	r.addChart(report.Chart{Title: "First token", Kind: report.Bars, Metrics: []string{firstToken}})
	r.addChart(report.Chart{Title: "Prefill", Kind: report.Bars, Metrics: []string{prefillSpeed}})
	r.addChart(report.Chart{Title: "Decode, for the engine and the reader", Kind: report.Bars, Metrics: []string{decodeSpeed, readerSpeed}})
	r.addMethod("each repeat loads the model, warms it up, and asks about each document from the shortest to the longest that " +
		"fits. It then asks another question about that one, which finds the document's state in memory. Two questions, each " +
		"with its own seed, swap places from one repeat to the next. So each cached reply is compared with one that another " +
		"process gave to the same prompt, read from its start.")
	return d.measure
}

func (d *documents) measure(ctx context.Context) error {
	if _, err := d.load(ctx, placement{}); err != nil {
		return err
	}
	longest := -1
	for i, length := range documentLengths {
		if err := d.fits(length + documentReplyTokens); err != nil {
			d.caseOf(d.ids[i]).Skipped = err.Error()
		} else {
			longest = i
		}
	}
	if longest < 0 {
		return misfit("no document fits")
	}
	// Two reports' cached cases are comparable only at one length.
	cached, uncached := d.caseOf(d.cached), d.caseOf(d.ids[longest])
	cached.ID, cached.Label = uncached.ID+"-cached", uncached.Label+", cached"
	d.cached, d.part().reference = cached.ID, uncached.ID
	d.addComparisons(cached.ID, uncached.ID, firstToken, firstText, wallTime, decodeSpeed)

	var steps []step
	for repeat := 1; repeat <= d.repeats; repeat++ {
		steps = append(steps, d.warmUp(repeat))
		for i := range longest + 1 {
			steps = append(steps, d.read(i, repeat))
		}
		steps = append(steps, d.readCached(longest, repeat))
	}
	if d.repeats == 1 { // the cached reply still needs its uncached twin
		twin := d.read(longest, 2)
		twin.repeat, twin.warmup = 1, true
		steps = append(steps, twin)
	}
	if err := d.take(ctx, steps, work{}); err != nil || !d.skipped(d.ids[0]) {
		return err
	}
	return misfit(d.caseOf(d.ids[0]).Skipped)
}

func (d *documents) warmUp(repeat int) step {
	return step{id: d.ids[0], repeat: repeat, warmup: true, work: firstQuestion.work().cold(), take: func(ctx context.Context) (*reply, error) {
		a, err := d.askCold(ctx, placement{}, firstQuestion)
		return a.with(documentMetrics...), err
	}}
}

func documentQuestion(index, repeat int) question {
	variant := (repeat + 1) % 2
	return question{prompt: prompt{kind: document, length: documentLengths[index], variant: variant}, tokens: documentReplyTokens, seed: 1 + variant}
}

func (d *documents) read(index, repeat int) step {
	q := documentQuestion(index, repeat)
	return step{id: d.ids[index], repeat: repeat, work: q.work(), take: func(ctx context.Context) (_ *reply, err error) {
		if d.skipped(d.ids[0]) { // whose warm-up loads the model
			return nil, misfit(d.caseOf(d.ids[0]).Skipped)
		}
		d.prepared, err = d.ask(ctx, q, manner{})
		return d.prepared.with(documentMetrics...).with(prefillSpeed), err
	}}
}

func (d *documents) readCached(index, repeat int) step {
	q := documentQuestion(index, repeat+1)
	return step{id: d.cached, repeat: repeat, work: cachedWork(q.length), take: func(ctx context.Context) (*reply, error) {
		if d.skipped(d.ids[index]) {
			return nil, misfit(d.caseOf(d.ids[index]).Skipped)
		}
		a, err := d.ask(ctx, q, manner{cached: true})
		if err == nil {
			a.values[prepareTime] = d.prepared.TTFTMillis
		}
		return a.with(documentMetrics...).with(restoreTime), err
	}}
}
