package sensors

import (
	"cmp"
	"io/fs"
	"runtime"
	"runtime/debug"
	"strings"

	"sluice/engine/guard"
)

// Machine is what a benchmark ran on.
type Machine struct {
	Chip             string `json:"chip"`
	Cores            int    `json:"cores"`             // logical ones that this process may use
	PerformanceCores *int   `json:"performance_cores"` // on Apple silicon, those of the faster kind
	EfficiencyCores  *int   `json:"efficiency_cores"`  // and those of the slower
	MemoryBytes      *int64 `json:"memory_bytes"`      // or a container's limit, if that is less
	OS               string `json:"os"`
	Architecture     string `json:"architecture"`
	Sluice           string `json:"sluice_version"`
	Go               string `json:"go_version"`
}

// Describe returns this machine.
func Describe() Machine {
	m := platformMachine()
	m.Chip, m.OS, m.Sluice = cmp.Or(m.Chip, Unavailable), cmp.Or(m.OS, Unavailable), Unavailable
	m.Cores, m.Architecture, m.Go = runtime.NumCPU(), runtime.GOARCH, runtime.Version()
	if memory, err := guard.ReadMemory(); err == nil {
		m.MemoryBytes = &memory.Total
	}
	// Go stamps a build with the checkout's tag or commit, and with "(devel)" if there is no checkout.
	if build, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(build.Main.Version, "v") {
		m.Sluice = build.Main.Version
	}
	return m
}

// linuxMachine reads the chip and the system from a root folder.
func linuxMachine(root fs.FS) Machine {
	var system []string
	if distribution := field(root, "etc/os-release", "PRETTY_NAME", "="); distribution != "" {
		system = append(system, strings.Trim(distribution, `"'`))
	}
	if release, err := readText(root, "proc/sys/kernel/osrelease"); err == nil {
		// Whoever builds a kernel may put their own name after its number.
		if end := strings.IndexFunc(release, func(r rune) bool { return r != '.' && (r < '0' || r > '9') }); end >= 0 {
			release = release[:end]
		}
		system = append(system, "Linux "+release)
	}
	chip := cmp.Or(field(root, "proc/cpuinfo", "model name", ":"), field(root, "proc/cpuinfo", "Model", ":"))
	return Machine{Chip: chip, OS: strings.Join(system, ", ")}
}

// field returns the first value of a key in a file of keys and values, or "".
func field(root fs.FS, file, key, separator string) string {
	text, _ := readText(root, file)
	for line := range strings.Lines(text) {
		if name, value, _ := strings.Cut(line, separator); strings.TrimSpace(name) == key {
			return strings.Join(strings.Fields(value), " ")
		}
	}
	return ""
}
