package sensors

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"
)

// smcPoll is well within the second or so in which the controller renews its figure.
const smcPoll = 100 * time.Millisecond

// smcMessage is a question to the System Management Controller, or its answer. Numbers are little-endian, and so are the
// four-letter codes, which therefore lie backwards.
//
//	0 key   28 size of the value   32 its type   36 its attributes   40 result   42 command   48 value
type smcMessage [80]byte

const (
	smcSize, smcType, smcResult, smcCommand, smcValue = 28, 32, 40, 42, 48

	smcReadValue, smcDescribe = 5, 9

	smcTotalPower = 'P'<<24 | 'S'<<16 | 'T'<<8 | 'R'
	smcFloat      = 'f'<<24 | 'l'<<16 | 't'<<8 | ' '
)

// smcSensor integrates the machine's total power, by trapezoids.
func smcSensor(call func(smcMessage) (smcMessage, error), release func()) sensor {
	var joules, lastWatts float64
	var last time.Time
	return sensor{name: "SMC", parts: []string{"whole machine"}, poll: smcPoll, close: release, read: func(now time.Time) (totals, error) {
		watts, err := readTotalPower(call)
		if err != nil {
			return totals{}, err
		}
		if !last.IsZero() {
			joules += (lastWatts + watts) / 2 * now.Sub(last).Seconds()
		}
		last, lastWatts = now, watts
		return totals{[]float64{joules}, now}, nil
	}}
}

func readTotalPower(call func(smcMessage) (smcMessage, error)) (watts float64, err error) {
	var question smcMessage
	binary.LittleEndian.PutUint32(question[:], smcTotalPower)
	ask := func(command byte) (smcMessage, error) {
		question[smcCommand] = command
		answer, err := call(question)
		if err == nil && answer[smcResult] != 0 {
			err = fmt.Errorf("it refused the key PSTR, with code %d", answer[smcResult])
		}
		return answer, err
	}
	answer, err := ask(smcDescribe)
	if err != nil {
		return 0, err
	}
	if binary.LittleEndian.Uint32(answer[smcSize:]) != 4 || binary.LittleEndian.Uint32(answer[smcType:]) != smcFloat {
		return 0, errors.New("its key PSTR is not a float")
	}
	copy(question[smcSize:smcResult], answer[smcSize:])
	if answer, err = ask(smcReadValue); err != nil {
		return 0, err
	}
	watts = float64(math.Float32frombits(binary.LittleEndian.Uint32(answer[smcValue:])))
	if !(watts > 0) || math.IsInf(watts, 0) {
		return 0, fmt.Errorf("its key PSTR reads %v", watts)
	}
	return watts, nil
}
