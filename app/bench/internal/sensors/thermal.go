package sensors

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// thermalStates are macOS's names, coolest first. From "serious" on, the machine slows itself.
var thermalStates = []string{"nominal", "fair", "serious", "critical"}

// tripLevels give the state of a Linux thermal zone that has reached a trip point of each type. "active" starts a fan.
var tripLevels = map[string]int{"active": 1, "passive": 2, "hot": 3, "critical": 3}

// Thermal returns "nominal", "fair", "serious", "critical" or [Unavailable].
func Thermal() string { return thermalState(thermalLevel()) }

// Hotter returns the worse of two thermal states. Any state is worse than an unknown one.
func Hotter(a, b string) string {
	return thermalState(max(slices.Index(thermalStates, a), slices.Index(thermalStates, b)))
}

// thermalState names a level, which is negative if it is unknown. macOS has one more level past critical.
func thermalState(level int) string {
	if level < 0 {
		return Unavailable
	}
	return thermalStates[min(level, len(thermalStates)-1)]
}

// hottestZone returns the highest level in a folder like /sys/class/thermal. A zone with no trip point says nothing.
func hottestZone(thermal fs.FS) int {
	hottest := -1
	trips, _ := fs.Glob(thermal, "thermal_zone*/trip_point_*_type") // which fails only for a bad pattern
	for _, trip := range trips {
		kind, _ := readText(thermal, trip)
		level, known := tripLevels[kind]
		limit, _ := readNumber(thermal, strings.TrimSuffix(trip, "type")+"temp")
		if !known || limit <= 0 { // unreadable, or switched off
			continue
		}
		if temperature, err := readNumber(thermal, path.Join(path.Dir(trip), "temp")); err != nil {
			continue
		} else if temperature < limit {
			level = 0
		}
		hottest = max(hottest, level)
	}
	return hottest
}
