package guard

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

// world is a machine with a model that obeys at once. The sizes are MiB. So that one line of a script can take any amount,
// what is available may fall below nothing.
type world struct {
	guard   *Guard
	now     time.Time
	verdict Verdict

	total, others      int64
	swap, compressor   int64
	pressure           Pressure
	traffic, probeDown bool

	wants, least, paused int64 // what the model holds with every expert, with the fewest, and with none
}

// newWorld has the proportions of a 4-bit Granite in a cgroup of 1.25 GiB.
func newWorld(rules func(Memory) Rules) *world {
	w := &world{total: 1280, others: 20, swap: 500, pressure: Normal, wants: 930, least: 340, paused: 280, now: time.Unix(1e9, 0)}
	w.guard = New(rules(Memory{Total: w.total << 20}))
	w.verdict = w.guard.Step(w.now, w.reading(0), Model{})
	return w
}

func preset(name string) func(Memory) Rules { return func(m Memory) Rules { return Preset(name, m) } }

func (w *world) holds() int64 {
	switch limit := w.verdict.Limit >> 20; {
	case w.verdict.Unload:
		return 80
	case limit < w.least:
		return w.paused
	default:
		return min(limit, w.wants)
	}
}

func (w *world) available() int64 { return w.total - w.others - w.holds() }

func (w *world) reading(held int64) *Reading {
	if w.probeDown {
		return nil
	}
	return &Reading{Footprint: held << 20, Held: held << 20, Memory: Memory{
		Total: w.total << 20, Available: (w.total - w.others - held) << 20, Pressure: w.pressure,
		Swap: new(w.swap << 20), Compressor: new(w.compressor << 20),
	}}
}

// second returns the order that the next second brings, or "".
func (w *world) second() string {
	w.now = w.now.Add(time.Second)
	was := w.verdict
	w.verdict = w.guard.Step(w.now, w.reading(w.holds()), Model{Holding: w.holds() << 20, Least: w.least << 20, Traffic: w.traffic})
	cause := []string{"spare", "scarce", "pressed", "compressing", "swapping", "unmeasured"}[w.verdict.Cause]
	switch limit := w.verdict.Limit >> 20; {
	case w.verdict.Limit == was.Limit && w.verdict.Unload == was.Unload:
		return ""
	case w.verdict.Unload:
		return "unload"
	case limit < w.least:
		return "pause " + cause
	default:
		return fmt.Sprint(limit, " ", cause)
	}
}

// play runs a script. Each line makes its changes and lets time pass, one second unless it says otherwise. After the
// arrow come the orders of that time: a limit in MiB with its cause, a pause or an unload.
func play(t *testing.T, rules func(Memory) Rules, script string) {
	t.Helper()
	w := newWorld(rules)
	for line := range strings.Lines(strings.TrimSpace(script)) {
		line, _, _ = strings.Cut(line, "#")
		changes, want, _ := strings.Cut(line, "->")
		var orders []string
		for range w.change(changes) {
			if order := w.second(); order != "" {
				orders = append(orders, order)
			}
		}
		if got := strings.Join(orders, ", "); got != strings.TrimSpace(want) {
			t.Errorf("%s: got %q", strings.TrimSpace(line), got)
		}
	}
}

func (w *world) change(changes string) (seconds int64) {
	seconds = 1
	for _, change := range strings.Fields(changes) {
		name, value, _ := strings.Cut(change, "=")
		number, _ := strconv.ParseInt(value, 10, 64)
		switch name {
		case "pressure":
			w.pressure = Pressure(value)
		case "traffic":
			w.traffic = value == "on"
		case "probe":
			w.probeDown = value == "down"
		case "budget":
			rules := w.guard.Rules()
			rules.Budget = number << 20
			w.guard.SetRules(rules)
		default:
			*map[string]*int64{"seconds": &seconds, "others": &w.others, "swap": &w.swap, "compressor": &w.compressor, "least": &w.least}[name] = number
		}
	}
	return seconds
}

func TestANeighbourComesAndGoes(t *testing.T) {
	play(t, preset(Balanced), `
		seconds=60              # all of it fits, and the swap is old
		others=148 -> 813 scarce   # a second ahead of the neighbour
		others=276 -> 689 scarce
		others=404 -> 565 scarce
		others=532 -> 441 scarce
		others=660 -> 340 scarce   # the least, and no pause for a guess
		seconds=3
		seconds=1  -> 444 spare    # the neighbour has stopped
		seconds=60
		others=20 seconds=4
		seconds=1  -> 1024 spare`)
}

func TestItPausesThenUnloadsAndComesBack(t *testing.T) {
	play(t, preset(Balanced), `
		others=800 -> pause scarce
		seconds=60                 # 200 MiB are free beside the paused model, so it stays
		others=900 seconds=5
		seconds=1  -> unload       # the machine has stayed short
		others=800 seconds=60      # not yet room for the least
		others=700 seconds=4
		seconds=1  -> 404 spare`)
}

func TestAShortageThatIsCriticalDoesNotWait(t *testing.T) {
	play(t, preset(Balanced), `
		others=800 -> pause scarce
		others=980 -> unload`)
}

func TestPressure(t *testing.T) {
	play(t, preset(Balanced), `
		pressure=warning           -> 697 pressed
		seconds=600                # a warning that lasts cuts once
		pressure=normal seconds=5  -> 1024 spare
		seconds=600
		pressure=critical          -> 465 pressed
		seconds=1                  -> 340 pressed
		seconds=1                  -> pause pressed
		seconds=1                  -> unload
		pressure=normal seconds=60 -> 340 spare, 494 spare, 741 spare, 1024 spare`)
}

func TestTheCompressorCostsSlotsButNeverTheReply(t *testing.T) {
	play(t, preset(Balanced), `
		compressor=10
		compressor=100  -> 730 compressing
		others=200 compressor=400 -> 340 compressing
		others=600 compressor=700
		others=20 seconds=60 -> 494 spare, 741 spare, 1024 spare`)
}

func TestAddedSwapCutsAndIsThenForgiven(t *testing.T) {
	play(t, preset(Balanced), `
		swap=510
		swap=600    -> 830 swapping
		seconds=60  -> 1024 spare      # though the swap is still there
		seconds=600
		swap=1200   -> 340 swapping
		others=600 swap=1220 -> pause swapping
		swap=1240
		swap=1260
		swap=1280
		swap=1300
		swap=1320
		swap=1340   -> unload
		others=20 seconds=60 -> 340 spare, 494 spare, 741 spare, 1024 spare`)
}

func TestSwapWithinTheAllowanceIsLetBe(t *testing.T) {
	play(t, preset(Dedicated), `
		swap=580    # 80 MiB are allowed
		swap=400    # old swap has gone, and does not become an allowance
		swap=480
		swap=580    -> 830 swapping`)
}

func TestSwapThatNoShortageCausedIsLetBe(t *testing.T) {
	play(t, preset(Balanced), `
		traffic=on swap=700 compressor=200 pressure=warning
		traffic=off pressure=normal seconds=60`)
	play(t, preset(Shared), `
		budget=400 -> 400 spare
		swap=900 compressor=300 seconds=60   # with two thirds of the machine available`)
}

func TestAProbeThatFailsLeavesTheBudget(t *testing.T) {
	play(t, preset(Balanced), `
		others=980 seconds=2    -> pause scarce, unload
		probe=down seconds=60   -> 1024 unmeasured
		probe=up others=500 swap=900 -> 620 scarce`)
}

func TestANewBudgetActsAtOnce(t *testing.T) {
	play(t, preset(Balanced), `
		budget=500  -> 500 spare
		budget=900  -> 900 spare
		budget=5000 -> 1100 scarce`)
}

func TestABudgetAloneReservesNothing(t *testing.T) {
	play(t, func(Memory) Rules { return Rules{Budget: 900 << 20} }, `
		others=380 seconds=60   # nothing is available
		swap=600 -> 800 swapping`)
}

func TestAGrowingContextTakesTheSlack(t *testing.T) {
	play(t, preset(Balanced), `
		others=700 seconds=60 -> 340 scarce, 404 spare
		least=410             -> 410 spare`)
}

func TestANeighbourThatKeepsComingBackIsLeftItsRoom(t *testing.T) {
	w, orders := newWorld(preset(Balanced)), 0
	for second := range 300 {
		if w.others = 20 + 400*int64(second/10%2); w.second() != "" {
			orders++
		}
	}
	if orders > 8 || w.available() < 160 {
		t.Errorf("%d orders left %d MiB", orders, w.available())
	}
}

func TestNoiseAndCreepCostFewOrders(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	w, orders := newWorld(preset(Balanced)), 0
	for second := range int64(3600) {
		if w.others = 300 + second/20 + random.Int64N(20); w.second() != "" {
			orders++
		}
	}
	if orders > 8 {
		t.Errorf("there were %d orders in an hour", orders)
	}
}

// Whenever the neighbour's five steps fall between the readings, memory never runs out and the model never pauses.
func TestHalfTheMachineInFiveSeconds(t *testing.T) {
	for _, arrivals := range [][]int64{{128, 128, 128, 128, 128}, {64, 128, 128, 128, 128, 64}, {256, 0, 256, 128}, {128, 0, 256, 128, 128}, {128, 256, 0, 256}} {
		w := newWorld(preset(Balanced))
		for _, arrival := range append(arrivals, 0) {
			if w.others += arrival; w.available() < 32 {
				t.Errorf("%v left %d MiB", arrivals, w.available())
			}
			if w.second(); w.holds() < w.least || w.available() < 140 {
				t.Errorf("%v: it holds %d MiB, and leaves %d", arrivals, w.holds(), w.available())
			}
		}
	}
}

func TestPresetsKeepToWhatTheGPUMayUse(t *testing.T) {
	mac := Memory{Total: 24 * gibibyte, GPULimit: 16 * gibibyte}
	for name, want := range map[string]Rules{
		Shared:    {Budget: 12 * gibibyte, LeaveFree: 6 * gibibyte},
		Balanced:  {Budget: 16 * gibibyte, LeaveFree: 3 * gibibyte},
		Dedicated: {Budget: 16 * gibibyte, LeaveFree: 768 * mebibyte, SwapAllowed: 1536 * mebibyte},
	} {
		if got := Preset(name, mac); got != want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
