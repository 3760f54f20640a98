package guard

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// ReadMemory measures the machine's memory.
func ReadMemory() (Memory, error) { return readMemory(os.DirFS("/")) }

// ReadFootprint measures a process's resident memory.
func ReadFootprint(pid int) (Footprint, error) {
	status, err := readCounters(os.DirFS("/"), fmt.Sprintf("proc/%d/status", pid))
	return Footprint{Now: status["VmRSS:"] << 10, Peak: status["VmHWM:"] << 10}, err
}

func readMemory(root fs.FS) (Memory, error) {
	info, err := readCounters(root, "proc/meminfo")
	if err != nil {
		return Memory{}, err
	}
	memory := Memory{
		Total:     info["MemTotal:"] << 10,
		Available: info["MemAvailable:"] << 10,
		SwapUsed:  (info["SwapTotal:"] - info["SwapFree:"]) << 10,
	}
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

// cgroupLayout names the files of one version of the memory controller.
type cgroupLayout struct {
	mount, limit, usage string
	statPrefix          string // of the counters that include child groups
}

var (
	cgroupV1 = cgroupLayout{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
	cgroupV2 = cgroupLayout{"sys/fs/cgroup", "memory.max", "memory.current", ""}
)

// restrict lowers the figures to what a group and each of its ancestors allow. Cached files count as available.
func (c cgroupLayout) restrict(root fs.FS, group string, memory *Memory) {
	for group = path.Join("/", group); ; group = path.Dir(group) {
		folder := path.Join(c.mount, group)
		limit, limitErr := readNumber(root, path.Join(folder, c.limit)) // "max" is no limit
		usage, usageErr := readNumber(root, path.Join(folder, c.usage))
		stat, statErr := readCounters(root, path.Join(folder, "memory.stat"))
		if cmp.Or(limitErr, usageErr, statErr) == nil {
			usage -= stat[c.statPrefix+"active_file"] + stat[c.statPrefix+"inactive_file"]
			memory.Total, memory.Available = min(memory.Total, limit), min(memory.Available, max(limit-max(usage, 0), 0))
		}
		if group == "/" {
			return
		}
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
