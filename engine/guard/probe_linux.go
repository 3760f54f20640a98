package guard

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

const (
	// Stalls count only with less than one part in tightShare available, since Linux also counts the waits of whoever
	// moves much through the page cache.
	tightShare = 16
	// The percentages of the last ten seconds in which some task, and every task, waited for memory.
	warningStall, criticalStall = 10, 25
)

// ReadMemory measures the machine's memory.
func ReadMemory() (Memory, error) { return readMemory(os.DirFS("/")) }

// ReadFootprint measures a process's resident memory.
func ReadFootprint(pid int) (Footprint, error) {
	status, err := readCounters(os.DirFS("/"), fmt.Sprintf("proc/%d/status", pid))
	return Footprint{Now: status["VmRSS:"] << 10, Peak: status["VmHWM:"] << 10, Cached: status["RssFile:"] << 10}, err
}

func readMemory(root fs.FS) (Memory, error) {
	info, err := readCounters(root, "proc/meminfo")
	if err != nil {
		return Memory{}, err
	}
	available, listed := info["MemAvailable:"]
	if !listed || info["MemTotal:"] <= 0 {
		return Memory{}, errors.New("/proc/meminfo does not say how much memory is available")
	}
	memory := Memory{Total: info["MemTotal:"] << 10, Available: available << 10, Compressor: readCompressor(root, info)}
	if total, listed := info["SwapTotal:"]; listed {
		memory.Swap = new((total - info["SwapFree:"]) << 10)
	}
	memory.addPressure(root, machinePressure, memory.Available, memory.Total)

	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // absent where there are no cgroups
	for line := range strings.Lines(string(groups)) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case fields[1] == "":
			cgroupV2.restrict(root, fields[2], &memory)
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			cgroupV1.restrict(root, fields[2], &memory)
		}
	}
	return memory, nil
}

// readCompressor adds up the memory that zswap and zram take.
func readCompressor(root fs.FS, info map[string]int64) *int64 {
	total, measured := info["Zswap:"]
	total <<= 10
	for device := 0; ; device++ {
		text, _ := fs.ReadFile(root, fmt.Sprintf("sys/block/zram%d/mm_stat", device))
		var stored, compressed, used int64
		if _, err := fmt.Sscan(string(text), &stored, &compressed, &used); err != nil {
			break
		}
		total, measured = total+used, true
	}
	if !measured {
		return nil
	}
	return &total
}

const machinePressure = "proc/pressure/memory"

// addPressure raises the pressure to that of a file of stalls, for a machine or group with this much memory.
func (m *Memory) addPressure(root fs.FS, name string, available, total int64) {
	text, _ := fs.ReadFile(root, name) // a kernel may be without them
	someLine, fullLine, _ := strings.Cut(string(text), "\n")
	var some, full float64
	_, someErr := fmt.Sscanf(someLine, "some avg10=%f", &some)
	_, fullErr := fmt.Sscanf(fullLine, "full avg10=%f", &full)
	switch tight := available < total/tightShare; {
	case someErr != nil || fullErr != nil || m.Pressure == Critical:
	case tight && full >= criticalStall:
		m.Pressure = Critical
	case tight && some >= warningStall:
		m.Pressure = Warning
	default:
		m.Pressure = cmp.Or(m.Pressure, Normal)
	}
}

// cgroupLayout names the files of one version of the memory controller.
type cgroupLayout struct {
	mount, usage string
	limits       []string
	statPrefix   string // of the counters that include child groups
	pressure     string // "" if only the machine's stalls are counted, the group's among them
}

var (
	cgroupV1 = cgroupLayout{"sys/fs/cgroup/memory", "memory.usage_in_bytes", []string{"memory.limit_in_bytes"}, "total_", ""}
	cgroupV2 = cgroupLayout{"sys/fs/cgroup", "memory.current", []string{"memory.max", "memory.high"}, "", "memory.pressure"}
)

// restrict lowers the figures to what a group and each of its ancestors allow. Swap and the compressor become those of
// the group with the lowest limit.
func (c cgroupLayout) restrict(root fs.FS, group string, memory *Memory) {
	machine := memory.Total
	for group = path.Join("/", group); ; group = path.Dir(group) {
		folder, limit := path.Join(c.mount, group), machine
		for _, name := range c.limits {
			if set, err := readNumber(root, path.Join(folder, name)); err == nil && set > 0 { // "max" is no limit
				limit = min(limit, set)
			}
		}
		if limit < machine {
			c.apply(root, folder, limit, memory)
		}
		if group == "/" {
			return
		}
	}
}

func (c cgroupLayout) apply(root fs.FS, folder string, limit int64, memory *Memory) {
	usage, usageErr := readNumber(root, path.Join(folder, c.usage))
	stat, statErr := readCounters(root, path.Join(folder, "memory.stat"))
	if usageErr != nil || statErr != nil {
		return
	}
	usage -= stat[c.statPrefix+"active_file"] + stat[c.statPrefix+"inactive_file"]
	available := max(limit-max(usage, 0), 0)
	memory.Available = min(memory.Available, available)
	if c.pressure == "" {
		memory.addPressure(root, machinePressure, available, limit)
	} else {
		memory.addPressure(root, path.Join(folder, c.pressure), available, limit)
	}
	if limit > memory.Total {
		return
	}
	memory.Total = limit
	if swap, listed := stat["total_swap"]; listed {
		memory.Swap = &swap
	} else if swap, err := readNumber(root, path.Join(folder, "memory.swap.current")); err == nil {
		memory.Swap = &swap
	}
	if zswap, listed := stat["zswap"]; listed {
		memory.Compressor = &zswap
	}
}

func readNumber(root fs.FS, name string) (int64, error) {
	text, err := fs.ReadFile(root, name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}

// readCounters reads the lines of a file that start with a name and a number.
func readCounters(root fs.FS, name string) (map[string]int64, error) {
	text, err := fs.ReadFile(root, name)
	counters := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			if value, err := strconv.ParseInt(fields[1], 10, 64); err == nil {
				counters[fields[0]] = value
			}
		}
	}
	return counters, err
}
