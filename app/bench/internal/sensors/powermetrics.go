package sensors

import (
	"bufio"
	"encoding/xml"
	"errors"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The parts, and their millijoules in a sample's "processor". DRAM is only in older releases.
var (
	powermetricsParts = []string{"CPU", "GPU", "ANE", "DRAM"}
	powermetricsKeys  = []string{"cpu_energy", "gpu_energy", "ane_energy", "dram_energy"}
)

// powermetrics adds up the samples of a running command.
type powermetrics struct {
	lock sync.Mutex // guards the fields below
	sum  totals
	err  error // why no more will come
}

// startPowermetrics starts a command, which also ends by itself once nobody reads it.
func startPowermetrics(arguments []string) (sensor, error) {
	command := exec.Command(arguments[0], arguments[1:]...)
	output, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return sensor{}, errors.New("powermetrics did not start")
	}
	return powermetricsSensor(output, func() {
		_ = command.Process.Kill() // it may have ended already
		_ = command.Wait()
	}), nil
}

func powermetricsSensor(output io.Reader, release func()) sensor {
	p := &powermetrics{sum: totals{joules: make([]float64, len(powermetricsParts))}}
	go p.follow(output)
	return sensor{name: "powermetrics", parts: powermetricsParts, read: p.read, close: release}
}

func (p *powermetrics) read(time.Time) (totals, error) {
	p.lock.Lock()
	defer p.lock.Unlock()
	return totals{slices.Clone(p.sum.joules), p.sum.until}, p.err
}

// follow reads property lists, which have a NUL between them.
func (p *powermetrics) follow(output io.Reader) {
	for samples := bufio.NewReader(output); ; {
		var sample struct {
			Dict plistElement `xml:"dict"`
		}
		err := xml.NewDecoder(samples).Decode(&sample) // which reads no further than the list's end
		if err != nil {
			err = errors.New("it gave no more samples")
		}
		if !p.add(sample.Dict, err) {
			return
		}
		_, _ = samples.ReadBytes(0) // an end shows in the next sample
	}
}

func (p *powermetrics) add(sample plistElement, err error) (more bool) {
	p.lock.Lock()
	defer p.lock.Unlock()
	elapsed, timed := sample.find("elapsed_ns").number()
	if p.err = err; err == nil && !timed {
		p.err = errors.New("a sample has no elapsed_ns")
	}
	p.sum.until = p.sum.until.Add(time.Duration(elapsed))
	processor := sample.find("processor")
	for part, key := range powermetricsKeys {
		millijoules, _ := processor.find(key).number() // a part that is absent stands still, and is not named
		p.sum.joules[part] += millijoules / 1e3
	}
	return p.err == nil
}

// plistElement is an element of a property list. A dictionary's children are keys and values in turn.
type plistElement struct {
	Text     string         `xml:",chardata"`
	Children []plistElement `xml:",any"`
}

func (d plistElement) find(key string) plistElement {
	for pair := range slices.Chunk(d.Children, 2) {
		if len(pair) == 2 && pair[0].Text == key {
			return pair[1]
		}
	}
	return plistElement{}
}

func (d plistElement) number() (value float64, ok bool) {
	value, err := strconv.ParseFloat(strings.TrimSpace(d.Text), 64)
	if err != nil || !(value >= 0 && value < 1<<62) {
		return 0, false
	}
	return value, true
}
