package remote

import (
	"math"
	"time"
)

const (
	// speedFade is the weight of the latest read in a source's speed.
	speedFade = 1.0 / 8
	// A source that is passed over gets one read again after leastNeglect, or after neglectFactor times what that read
	// should take. So finding that it is still slow costs a fiftieth of the time at most.
	leastNeglect  = 2 * time.Second
	neglectFactor = 50
	// A source that has failed is left alone for leastRest, and twice as long after each look at it, until it serves a read.
	leastRest, mostRest = time.Second, time.Minute
)

// standing is what is known of a source. The client's lock guards it.
//
// Reads in flight share the source's link, so each is charged its share of the time: the growth of clock, which runs
// as many times slower than real time as there are reads. Bytes over that time is the source's speed at any load.
type standing struct {
	reading int
	clock   float64   // seconds
	changed time.Time // when reading last did

	bytes, seconds float64 // fading sums, of the reads that succeeded

	reads, served int64

	fault    error // of the last request that ended; nil if it succeeded
	rest     time.Duration
	restEnds time.Time
	looking  bool // at whether it is back
}

func (s *standing) advance(now time.Time, reads int) {
	if s.reading > 0 {
		s.clock += now.Sub(s.changed).Seconds() / float64(s.reading)
	}
	s.reading, s.changed = s.reading+reads, now
}

// begin returns what succeed needs.
func (s *standing) begin(now time.Time) (began float64) {
	if now.Sub(s.changed) > leastNeglect { // what was measured then should not outweigh this read
		s.bytes, s.seconds = s.bytes*speedFade, s.seconds*speedFade
	}
	s.advance(now, 1)
	return s.clock
}

func (s *standing) succeed(now time.Time, began float64, bytes int64) {
	s.advance(now, -1)
	s.bytes, s.seconds = s.bytes*(1-speedFade)+float64(bytes), s.seconds*(1-speedFade)+s.clock-began
	s.reads, s.served, s.fault, s.rest = s.reads+1, s.served+bytes, nil, 0
}

func (s *standing) fail(now time.Time, fault error) {
	s.fault, s.rest = fault, max(s.rest, leastRest)
	s.restEnds = now.Add(s.rest)
}

// wait returns the seconds in which the source should finish one more read. It is 0 if the source is to be measured.
func (s *standing) wait(now time.Time, bytes int64) float64 {
	if s.bytes == 0 && s.reading > 0 { // one read at a time, unless no source is known any better
		return math.MaxFloat32 * float64(s.reading)
	}
	alone := float64(bytes) * s.seconds / max(s.bytes, 1)
	if s.reading == 0 && now.Sub(s.changed).Seconds() > max(leastNeglect.Seconds(), neglectFactor*alone) {
		return 0
	}
	return alone * float64(s.reading+1)
}

// choose returns the source that should finish a read first, among those that it has not tried in this round, or -1.
// One that is failing comes after all that work.
func choose(standings []standing, tries []int, round int, now time.Time, bytes int64) int {
	best := -1
	for i := range standings {
		switch s := &standings[i]; {
		case tries[i] >= round:
		case best < 0:
			best = i
		case (s.fault == nil) != (standings[best].fault == nil):
			if s.fault == nil {
				best = i
			}
		case s.wait(now, bytes) < standings[best].wait(now, bytes):
			best = i
		}
	}
	return best
}
