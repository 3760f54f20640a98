package bench

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"

	"sluice/app/backend"
	"sluice/app/bench/report"
	"sluice/engine/generate"
	"sluice/experts"
)

func TestGuessesAreCountedForEachDecodedToken(t *testing.T) {
	a := &reply{Result: &backend.Result{TokenIDs: make([]int32, 5), Timing: timing(1, 2, 3, 4, 5)}}
	if got := a.measured(); got[recall] != nil || *got[wastedBytes] != 0 || *got[guessingShare] != 0 {
		t.Errorf("with no guess the recall is %v, the waste %v and the share %v", got[recall], *got[wastedBytes], *got[guessingShare])
	}
	a.Timing.Prefetch = generate.Prefetch{Tokens: 2, Choices: 16, Foreseen: 12, Bytes: 4000, WastedBytes: 1000}
	a.Timing.DecodeWaits, a.Timing.DecodeOperations = 6, 400
	for id, want := range map[string]float64{recall: 0.75, wastedBytes: 250, guessingShare: 0.5, waits: 1.5, operations: 100} {
		if got := *a.measured()[id]; got != want {
			t.Errorf("%s is %v, want %v", id, got, want)
		}
	}
}

func TestTheTrainingTextSharesNoPassageWithTheMeasuredOne(t *testing.T) {
	const passage = 32 // bytes
	learnt, measured := textOf(training.kind), textOf(residencyQuestion.kind)
	for i := range len(measured) - passage {
		if strings.Contains(learnt, measured[i:][:passage]) {
			t.Fatalf("both have %q", measured[i:][:passage])
		}
	}
}

func TestPredictorsAreTriedAtTheTwoLargestSharesThatFit(t *testing.T) {
	for room, want := range map[int]string{256: "128 64", 100: "64 32", 20: "16 8", 3: "2"} {
		run := prepare(open(t, "granitemoe", backend.Config{}), 1, "residency")
		defer run.pack.Close()
		run.pack.Experts[0].Checksums, run.report.Cases, run.loaded = make([]uint32, 256), nil, &backend.Loaded{}
		s := newResidency(run, 1)
		s.fitSweep(room)
		s.addPredictors()
		var levels []string
		for _, c := range s.cases {
			level, name, _ := strings.Cut(strings.TrimPrefix(c.id, "residency-"), "-")
			if trained := c.training != nil; trained != (name == "transition" || name == "probe") {
				t.Errorf("%s is trained: %v", c.id, trained)
			}
			if name == "lookahead" {
				levels = append(levels, level)
			}
		}
		if got := strings.Join(levels, " "); got != want {
			t.Errorf("with room for %d slots they are tried at %s, want %s", room, got, want)
		}
	}
}

func TestAReportNamesOnlyThePredictorsThatRan(t *testing.T) {
	for _, c := range []struct {
		suites []suite
		asked  string
		want   []report.Fact
	}{
		{[]suite{quickSuite, energySuite}, "", []report.Fact{report.Text("Predictor", "auto")}},
		{[]suite{quickSuite, layoutSuite}, "probe", []report.Fact{report.Text("Predictor", "probe"), report.Text("Layout: predictor", "none")}},
		{[]suite{layoutSuite}, "probe", []report.Fact{report.Text("Layout: predictor", "none")}},
	} {
		if got := predictorFacts(c.suites, c.asked); !slices.Equal(got, c.want) {
			t.Errorf("got %v, want %v", got, c.want)
		}
	}
}

func TestOnlyMLXReportsWaitsAndOperations(t *testing.T) {
	b := open(t, "olmoe", backend.Config{})
	for name, want := range map[string]bool{"cpu": false, "mlx": true} {
		run := prepare(b, 1, "layout")
		run.options.Load.Backend = name
		r := completed(t, run)
		s := r.samples("layout-records", 1)[0]
		if _, reported := s.Values[waits]; reported != want {
			t.Errorf("on %s the values are %v", name, s.Values)
		} else if want {
			r.wantPositive(s, waits, operations)
		}
	}
}

func TestTrainingChangesTheGuessesButHardlyTheHitRate(t *testing.T) {
	const slots, expertsPerToken = 4, 3
	// What a prompt leaves in the slots depends on what it found there, and on the order in which its reads end.
	oneReadForEachSlot := slots / float64(expertsPerToken*(residencyQuestion.tokens-1))
	run := prepare(open(t, "granitemoe", backend.Config{}), 1, "residency")
	run.parts[0].measure = func(ctx context.Context) error {
		sample := func(predictor experts.Predictor, text *question, metric string) float64 {
			c := placed{placement: placement{slots: slots, predictor: predictor}, training: text}
			return *must(run.coldStep(c, residencyQuestion, 1, metric).take(ctx)).values[metric]
		}
		trained, fresh := sample(experts.None, &training, hitRate), sample(experts.None, nil, hitRate)
		if math.Abs(trained-fresh) > oneReadForEachSlot {
			t.Errorf("the hit rate is %v after the training text, and %v without it", trained, fresh)
		}
		for _, predictor := range learners {
			if trained := sample(predictor, &training, recall); trained == sample(predictor, nil, recall) {
				t.Errorf("%s recalls %v with the training text and without", predictor, trained)
			}
		}
		return nil
	}
	completed(t, run)
}
