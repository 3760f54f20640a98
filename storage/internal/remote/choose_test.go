package remote

import (
	"math"
	"testing"
	"time"
)

const recordBytes = 1e6

// links simulates sources whose reads in flight share a speed, in bytes a second.
type links struct {
	speeds    []float64
	standings []standing
	now       time.Time
}

func newLinks(speeds ...float64) *links {
	return &links{speeds, make([]standing, len(speeds)), time.Unix(0, 0)}
}

// burst starts reads at once, lets them all end, and counts them by source.
func (l *links) burst(reads int) []int {
	began, counts := make([][]float64, len(l.speeds)), make([]int, len(l.speeds))
	for range reads {
		i := choose(l.standings, make([]int, len(l.speeds)), 1, l.now, recordBytes)
		began[i], counts[i] = append(began[i], l.standings[i].begin(l.now)), counts[i]+1
	}
	var longest time.Duration
	for i, count := range counts {
		took := time.Duration(float64(count) * recordBytes / l.speeds[i] * float64(time.Second))
		for _, clock := range began[i] {
			l.standings[i].succeed(l.now.Add(took), clock, recordBytes)
		}
		longest = max(longest, took)
	}
	l.now = l.now.Add(longest)
	return counts
}

func TestABurstIsDividedByMeasuredSpeed(t *testing.T) {
	l := newLinks(30e6, 100e6)
	l.burst(12)
	if counts := l.burst(12); counts[0] != 3 {
		t.Errorf("the reads went %v", counts)
	}
	for i, s := range l.standings {
		if speed := s.bytes / s.seconds; math.Abs(speed/l.speeds[i]-1) > 0.001 {
			t.Errorf("a link of %g measures %g", l.speeds[i], speed)
		}
	}
}

func TestASlowSourceIsTriedRarelyAndNoticedWhenItIsQuick(t *testing.T) {
	l, slow := newLinks(1e6, 100e6), 0
	for range 20_000 {
		slow += l.burst(1)[0]
	}
	if slow < 2 || slow > 6 {
		t.Errorf("the slow source had %d reads in 200 seconds", slow)
	}
	l.speeds[0] = 400e6
	for range 20_000 {
		l.burst(1)
	}
	if counts := l.burst(4); counts[0] < 3 {
		t.Errorf("the reads went %v", counts)
	}
}

func TestAFailingSourceComesLast(t *testing.T) {
	l := newLinks(100e6, 1e6)
	l.burst(2)
	l.standings[0].fail(l.now, errStalled)
	for _, c := range []struct {
		tries []int
		want  int
	}{{[]int{0, 0}, 1}, {[]int{0, 1}, 0}, {[]int{1, 1}, -1}} {
		if got := choose(l.standings, c.tries, 1, l.now, recordBytes); got != c.want {
			t.Errorf("after %v it chose %d", c.tries, got)
		}
	}
}
