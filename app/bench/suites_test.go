package bench

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"

	"sluice/app/backend"
	"sluice/app/bench/report"
)

func TestQuickMeasuresAColdStartThenProseAndCode(t *testing.T) {
	r := completed(t, prepare(open(t, "olmoe", backend.Config{}), 2))
	r.wantOrder("cold* prose* cold prose code cold code prose")
	r.wantPositive(r.samples("quick-cold", 2)[0], loadTime, firstToken, peakMemory)
	for _, s := range append(r.samples("quick-prose", 2), r.samples("quick-code", 2)...) {
		r.wantPositive(s, decodeSpeed, prefillSpeed, firstToken, hitRate, peakMemory)
		if reply := *r.fact("Quick: reply").Value; *s.Values[replyTokens] != reply || len(s.Gaps) != int(reply)-1 || !s.Checks[guardQuiet] {
			t.Errorf("%s has %v tokens, %d gaps and the checks %v", s.Case, *s.Values[replyTokens], len(s.Gaps), s.Checks)
		}
	}
	for _, name := range []string{"Peak memory", "Lowest free memory", "Memory", "Budget", "Threads"} {
		if value := r.fact(name).Value; value == nil || *value <= 0 {
			t.Errorf("%s is %v", name, value)
		}
	}
	if r.fact("Backend").Text != "cpu" || r.fact("OS").Text == "" || len(r.PackHash) != 64 {
		t.Errorf("the hash is %q, and the facts are %+v and %+v", r.PackHash, r.Machine, r.Settings)
	}
}

func TestQuickTakesAboutAMinuteAtAnySpeed(t *testing.T) {
	for _, model := range []struct{ load, prefill, decode float64 }{{2, 3000, 120}, {1, 490, 43}, {6, 200, 12}, {5, 62, 2.5}, {8, 10, 1}} {
		p := pace{rate{1, model.load}, rate{model.prefill, 1}, rate{model.decode, 1}}
		spent, _ := p.seconds(firstQuestion.work().cold())
		s, done := quickSize(&p, 1<<20, quickSeconds-spent), 0
		for round, _ := p.seconds(s.round()); quickRoundsLeft(done, round, quickSeconds-spent) > 0; done++ {
			spent += round
		}
		if spent < 45 || spent > 90 || done < 2 || model.decode > 1 && done < fewestQuickRepeats {
			t.Errorf("%+v takes %.0f s for %d repeats of %v", model, spent, done, s)
		}
	}
	if s := quickSize(&pace{}, 512, quickSeconds); s.prompt+s.reply >= 512 {
		t.Errorf("%v was chosen for a context of 512 tokens", s)
	}
}

func TestDocumentsCompareEachCachedReplyWithAnUncachedOne(t *testing.T) {
	for architecture, c := range map[string]struct {
		repeats int
		order   string
	}{
		"granitemoe":  {2, "1k* 1k 4k 4k-cached 1k* 1k 4k 4k-cached"},
		"qwen3_5_moe": {1, "1k* 1k 4k 4k-cached 4k*"}, // which resumes only at checkpoints
	} {
		r := completed(t, prepare(open(t, architecture, backend.Config{}), c.repeats, "documents"))
		r.wantOrder(c.order)
		r.wantSkipped("documents-16k", "the model's context is 4096")
		if !slices.ContainsFunc(r.Samples, func(s report.Sample) bool { // a random model may draw only tokens that show nothing
			return s.Values[readerSpeed] != nil && *s.Values[firstText] >= *s.Values[firstToken] && *s.Values[firstText] <= *s.Values[wallTime]
		}) {
			t.Errorf("%s never showed text between its first token and its end", architecture)
		}
		for i, cached := range r.samples("documents-4k-cached", c.repeats) {
			uncached := r.samples("documents-4k", c.repeats)[i]
			r.wantSameTokens(cached)
			r.wantPositive(cached, firstToken, wallTime, decodeSpeed, prepareTime)
			// The document is reused, and the question is not.
			if reused := *cached.Values[reusedTokens]; reused < 3500 || reused > *cached.Values[promptTokens]-10 || *uncached.Values[reusedTokens] != 0 {
				t.Errorf("%s reused %v tokens, and %v uncached", architecture, reused, *uncached.Values[reusedTokens])
			}
			if tokens := *uncached.Values[promptTokens]; tokens < 3900 || tokens > 4000 || *cached.Values[prepareTime] != *uncached.Values[firstToken] {
				t.Errorf("%s read %v tokens, and prepared for %v ms", architecture, tokens, *cached.Values[prepareTime])
			}
		}
	}
}

const withPredictors = "4-decay 4-lru 4-transition 4-probe 4-lookahead 4-auto 2-decay 2-lru 2-transition 2-probe 2-lookahead 2-auto"

func TestResidencySweepsSlotsPoliciesAndPredictors(t *testing.T) {
	r := completed(t, prepare(open(t, "granitemoe", backend.Config{}), 2, "residency"))
	there := strings.Fields("resident 6-decay 6-lru " + withPredictors)
	back := slices.Clone(there)
	slices.Reverse(back)
	r.wantOrder("resident* " + strings.Join(append(there, back...), " "))
	hits, read := 1.0, 0.0
	for _, id := range []string{"residency-6-lru", "residency-4-decay", "residency-2-lru"} {
		samples := r.samples(id, 2)
		r.wantSameTokens(samples...)
		s := samples[0].Values
		if *s[hitRate] >= hits || *s[bytesPerToken] <= read {
			t.Errorf("%s has %v hits and reads %v, after %v and %v with more slots", id, *s[hitRate], *s[bytesPerToken], hits, read)
		}
		hits, read = *s[hitRate], *s[bytesPerToken]
		r.wantPositive(samples[0], expertsTime, layersTime, logitsTime, bytesRead)
	}
	if resident := r.samples("residency-resident", 2)[0]; *resident.Values[hitRate] != 1 || *resident.Values[bytesRead] != 0 {
		t.Errorf("the resident run read %v bytes", *resident.Values[bytesRead])
	}

	if none := r.samples("residency-4-decay", 2)[0].Values; none[recall] != nil || *none[guessingShare] != 0 {
		t.Errorf("with no predictor, %v of the tokens had guesses", *none[guessingShare])
	}
	for _, predictor := range []string{"transition", "probe", "lookahead", "auto"} {
		id := "residency-4-" + predictor
		r.wantSameTokens(r.samples(id, 2)...)
		r.wantPositive(r.samples(id, 2)[0], recall, guessingShare)
		if !slices.ContainsFunc(r.Summary.Differences, func(d report.Difference) bool {
			return d.Comparison == report.Comparison{Metric: decodeSpeed, Case: id, Baseline: "residency-4-decay", Paired: true} && d.Ratio.Low != nil
		}) {
			t.Errorf("%s has no paired change in speed", id)
		}
	}
}

func TestResidencySaysWhatStandsInForAResidentRun(t *testing.T) {
	run := prepare(open(t, "granitemoe", backend.Config{}), 1, "residency")
	run.report.Cases = nil
	s := newResidency(run, 1)
	run.parts[0].measure = func(ctx context.Context) error {
		must(run.roomForSlots(ctx, residencyQuestion.prompt))
		return s.sweep(ctx, 5)
	}
	r := completed(t, run)
	r.wantOrder("4-decay* " + withPredictors)
	r.wantSkipped("residency-resident", "holds 5")
	r.wantSameTokens(r.samples("residency-2-lru", 1)...)
	if said := r.fact("Residency: tokens are compared with").Text; !strings.Contains(said, "4 of 8, decay") || !strings.Contains(said, "does not fit resident") {
		t.Errorf("the report says %q", said)
	}
}

func TestASweepGoesOnDownWhereLittleFits(t *testing.T) {
	run := prepare(open(t, "granitemoe", backend.Config{}), 1, "residency")
	defer run.pack.Close()
	run.pack.Experts[0].Checksums, run.report.Cases, run.loaded = make([]uint32, 256), nil, &backend.Loaded{}
	newResidency(run, 1).fitSweep(20)
	var ids []string
	for _, c := range run.report.Cases {
		if c.Skipped == "" {
			ids = append(ids, strings.TrimPrefix(c.ID, "residency-"))
		}
	}
	if got := strings.Join(ids, " "); got != "16-decay 16-lru 8-decay 8-lru 4-decay 4-lru" {
		t.Errorf("the cases that run are %s", got)
	}
}

func TestOtherTokensFailTheCheckWhicheverReplyComesFirst(t *testing.T) {
	r := prepare(open(t, "olmoe", backend.Config{}), 1, "layout")
	defer r.pack.Close()
	answer := func(id string, seed int, tokens ...int32) {
		result := &backend.Result{TokenIDs: tokens, Timing: timing(1, 2)}
		r.keep(step{id: "layout-" + id}, &reply{Result: result, question: question{seed: seed}, values: values{}}, true)
	}
	answer("stacked", 1, 7, 9)
	answer("records", 1, 7, 8)
	answer("records", 2, 5, 6)
	answer("stacked", 2, 5, 6)
	answer("stacked", 3, 5, 6)
	var got []string
	for _, s := range r.report.Samples {
		same, checked := s.Checks[sameTokens]
		got = append(got, map[[2]bool]string{{true, true}: "same", {false, true}: "other", {}: "-"}[[2]bool{same, checked}])
	}
	if got := strings.Join(got, " "); got != "other - - same -" {
		t.Errorf("the checks are %s", got)
	}
}

func TestBothLayoutsReadTheSameExperts(t *testing.T) {
	r := completed(t, prepare(open(t, "gpt_oss", backend.Config{}), 2, "layout"))
	r.wantOrder("records* stacked* stacked records records stacked")
	for i, stacked := range r.samples("layout-stacked", 2) {
		records := r.samples("layout-records", 2)[i]
		r.wantSameTokens(stacked)
		r.wantPositive(stacked, decodeSpeed, bytesPerToken)
		if math.Abs(*stacked.Values[bytesPerToken] / *records.Values[bytesPerToken] - 1) > 0.2 { // the order in which reads end moves a few
			t.Errorf("a token reads %v bytes stacked and %v from records", *stacked.Values[bytesPerToken], *records.Values[bytesPerToken])
		}
	}
}

func TestTheStackedSideReadsTheCopy(t *testing.T) {
	run := prepare(open(t, "olmoe", backend.Config{}), 1, "layout")
	run.parts[0].measure = func(ctx context.Context) error {
		file := must(run.pack.WriteStacked(ctx))
		defer file.Close()
		check(t, file.Truncate(0))
		_, err := run.askCold(ctx, placement{slots: 2, stacked: file}, firstQuestion)
		return err
	}
	if _, err := run.complete(t.Context()); err == nil || !strings.Contains(err.Error(), "the stacked copy's expert") {
		t.Errorf("an emptied copy gave %v", err)
	}
}

func TestADenseModelSkipsWhatNeedsExperts(t *testing.T) {
	r := completed(t, prepare(open(t, "llama", backend.Config{}), 1, "layout", "residency", "quick"))
	r.wantOrder("cold* prose* cold prose code")
	r.wantSkipped("residency-resident", "dense")
	r.wantSkipped("layout-stacked", "dense")
}

func TestABudgetThatHoldsNothingSkipsEveryCase(t *testing.T) {
	run := prepare(open(t, "olmoe", backend.Config{}), 0, "quick", "documents", "residency", "layout", "energy")
	run.options.Load.Budget = 1 << 20
	r := completed(t, run)
	r.wantOrder("")
	for _, c := range r.Cases {
		r.wantSkipped(c.ID, "Raise the budget")
	}
	if r.Suite != "quick+documents+residency+layout+energy" || r.fact("Peak memory") != (report.Fact{Name: "Peak memory"}) {
		t.Errorf("the suite is %q, with the conditions %+v", r.Suite, r.Conditions)
	}
}
