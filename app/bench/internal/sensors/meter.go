package sensors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	// missedPolls is how many polls in a row a sensor may miss before its totals are no longer trusted.
	missedPolls = 30
	// A sensor gets some time to show that it counts, since some chips publish their counters in batches.
	trialLooks, trialStep = 30, 100 * time.Millisecond
)

// sensor is one source of energy figures.
type sensor struct {
	name  string
	parts []string      // a sensor whose first part stands still is not counting
	poll  time.Duration // how often it must be read to lose nothing; 0 for never
	read  func(now time.Time) (totals, error)
	close func() // may be nil
}

// totals are the joules of each of a sensor's parts, from some origin until a time.
type totals struct {
	joules []float64
	until  time.Time // earlier than the reading, for a sensor that reports at its own pace
}

// Meter measures energy between marks. Any goroutine may use it.
type Meter struct {
	stop    context.CancelFunc
	polling sync.WaitGroup

	lock     sync.Mutex // guards the sensor and the fields below
	sensor   sensor
	lastRead time.Time
	gaps     int // times that the sensor went unread for too long
	closed   bool
}

// Mark is a moment on a meter.
type Mark struct {
	meter *Meter
	at    time.Time
	gaps  int
	totals
	err error
}

// OpenMeter starts the best sensor that this machine has. The error says why it has none.
func OpenMeter() (*Meter, error) { return firstCounting(platformSensors()) }

// firstCounting passes over sensors that open but stand still, as they do in virtual machines and on some macOS.
func firstCounting(openers []func() (sensor, error)) (*Meter, error) {
	var reasons []string
	for _, open := range openers {
		s, err := open()
		if err == nil {
			m := newMeter(s)
			if err = m.try(); err == nil {
				return m, nil
			}
			m.Close()
		}
		reasons = append(reasons, err.Error())
	}
	return nil, errors.New(strings.Join(reasons, "; "))
}

func (m *Meter) try() (err error) {
	first := m.Mark()
	for range trialLooks {
		time.Sleep(trialStep)
		if _, err = first.Until(m.Mark()); err == nil || first.err != nil {
			break
		}
	}
	return err
}

func newMeter(s sensor) *Meter {
	ctx, stop := context.WithCancel(context.Background())
	m := &Meter{sensor: s, stop: stop, lastRead: time.Now()}
	polls := time.Tick(s.poll) // nil for 0
	m.polling.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-polls:
				m.Mark()
			}
		}
	})
	return m
}

// Mark reads the meter. A failure shows in [Mark.Until].
func (m *Meter) Mark() Mark {
	m.lock.Lock()
	defer m.lock.Unlock()
	mark := Mark{meter: m, at: time.Now(), err: errors.New("the meter is closed")}
	if m.closed {
		return mark
	}
	if mark.totals, mark.err = m.sensor.read(mark.at); mark.err == nil {
		if m.sensor.poll > 0 && mark.at.Sub(m.lastRead) > missedPolls*m.sensor.poll {
			m.gaps++
		}
		m.lastRead = mark.at
	}
	mark.gaps = m.gaps
	return mark
}

// Until returns the energy from one mark to a later one of the same meter, or why it is unavailable.
func (from Mark) Until(to Mark) (Energy, error) {
	if from.meter == nil || from.meter != to.meter {
		return Energy{}, errors.New("the meter was not read at both ends")
	}
	s := &from.meter.sensor
	switch err := cmp.Or(from.err, to.err); {
	case err != nil:
		return Energy{}, fmt.Errorf("%s could not be read: %w", s.name, err)
	case from.gaps != to.gaps:
		return Energy{}, fmt.Errorf("%s went unread for over %v", s.name, missedPolls*s.poll)
	case !to.until.After(from.until) || to.joules[0] == from.joules[0]:
		return Energy{}, fmt.Errorf("%s counted nothing for the %s", s.name, s.parts[0])
	}
	var counted []string
	var joules float64
	for i, part := range s.parts {
		switch used := to.joules[i] - from.joules[i]; {
		case used < 0:
			return Energy{}, fmt.Errorf("%s restarted its count for the %s", s.name, part)
		case used > 0:
			counted, joules = append(counted, part), joules+used
		}
	}
	seconds := to.at.Sub(from.at).Seconds()
	joules *= seconds / to.until.Sub(from.until).Seconds()
	return Energy{Source: fmt.Sprintf("%s (%s)", s.name, strings.Join(counted, ", ")), Joules: joules, Seconds: seconds}, nil
}

// Idle waits, and returns the energy of that wait: a baseline, if nothing runs meanwhile.
func (m *Meter) Idle(ctx context.Context, wait time.Duration) (Energy, error) {
	from := m.Mark()
	select {
	case <-ctx.Done():
		return Energy{}, ctx.Err()
	case <-time.After(wait):
		return from.Until(m.Mark())
	}
}

// Close ends the polling and releases the sensor. Marks that were taken stay usable.
func (m *Meter) Close() {
	m.stop()
	m.polling.Wait()
	m.lock.Lock()
	defer m.lock.Unlock()
	if !m.closed && m.sensor.close != nil {
		m.sensor.close()
	}
	m.closed = true
}
