// Package sensors reads what a benchmark says of the machine: its energy, its thermal state and what it is.
//
// Energy is the whole machine's, never one process's, and every figure names its source, because sources cover
// different parts. What cannot be read is an error, nil or [Unavailable], and never 0. No text here has a user's name, a
// host's name or a path, so all of it may go into a report.
//
// Files named for a system hold its calls alone. Parsing and arithmetic are portable, and tested everywhere.
package sensors

import "strings"

// Unavailable stands for a text that could not be read.
const Unavailable = "unavailable"

// Energy is what was used between two moments.
type Energy struct {
	Source  string  `json:"source"` // the sensor, and in brackets the parts that it counted
	Joules  float64 `json:"joules"`
	Seconds float64 `json:"seconds"`
}

// Watts returns the mean power.
func (e Energy) Watts() float64 { return e.Joules / e.Seconds }

// PerToken returns the joules of each token that was made meanwhile, in all and less what the idle machine would have
// used. Noise can make net negative. It is nil unless idle is from the same sensor, and both are nil without a token.
func (e Energy) PerToken(tokens int, idle Energy) (gross, net *float64) {
	if tokens < 1 || e.Seconds <= 0 {
		return nil, nil
	}
	if idle.Seconds > 0 && idle.sensor() == e.sensor() {
		net = new((e.Joules - idle.Watts()*e.Seconds) / float64(tokens))
	}
	return new(e.Joules / float64(tokens)), net
}

// sensor leaves out the parts, of which an idle machine may use fewer.
func (e Energy) sensor() string {
	name, _, _ := strings.Cut(e.Source, " (")
	return name
}
