package sensors

import (
	"fmt"
	"strings"
	"time"
)

// channel is one counter of IOReport's "Energy Model" group. It has 64 bits, so it does not wrap.
type channel struct {
	name, unit string
	count      int64
}

var joulesPerUnit = map[string]float64{"mJ": 1e-3, "uJ": 1e-6, "nJ": 1e-9}

func ioReportSensor(sample func() ([]channel, error), release func()) sensor {
	parts := []string{"CPU", "GPU", "ANE", "DRAM"}
	return sensor{name: "IOReport", parts: parts, close: release, read: func(now time.Time) (totals, error) {
		channels, err := sample()
		if err != nil {
			return totals{}, err
		}
		joules := make([]float64, len(parts))
		for _, c := range channels {
			part, counted := c.part()
			if !counted || c.count <= 0 { // a channel with no value has the least integer
				continue
			}
			scale, known := joulesPerUnit[strings.TrimSpace(c.unit)]
			if !known {
				return totals{}, fmt.Errorf("its channel %q counts in %q", c.name, c.unit)
			}
			joules[part] += float64(c.count) * scale
		}
		return totals{joules, now}, nil
	}}
}

// part leaves out the channels of single clusters and cores, which are within these. An Ultra has a set for each die.
func (c channel) part() (index int, counted bool) {
	switch {
	case strings.HasSuffix(c.name, "CPU Energy"):
		return 0, true
	case c.name == "GPU Energy":
		return 1, true
	case strings.HasPrefix(c.name, "ANE"):
		return 2, true
	case strings.HasPrefix(c.name, "DRAM"):
		return 3, true
	}
	return 0, false
}
