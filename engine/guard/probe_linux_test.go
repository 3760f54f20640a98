package guard

import (
	"fmt"
	"reflect"
	"testing"
	"testing/fstest"
)

func stalls(some, full int) string {
	return fmt.Sprintf("some avg10=%d.00 avg60=0.00 avg300=0.00 total=1\nfull avg10=%d.00 avg60=0.00 avg300=0.00 total=1\n", some, full)
}

func TestLinuxIsReadFromItsFiles(t *testing.T) {
	type files = map[string]string
	const plenty = "MemTotal: 8000 kB\nMemAvailable: 6000 kB\nSwapTotal: 900 kB\nSwapFree: 200 kB\n"
	const tight = "MemTotal: 8000 kB\nMemAvailable: 100 kB\n"
	machineSwap := new(int64(700 << 10))
	for name, c := range map[string]struct {
		files files
		want  Memory
	}{
		"no more than meminfo": {nil, Memory{Total: 8000 << 10, Available: 6000 << 10, Swap: machineSwap}},
		"zswap and zram": {
			files{"proc/meminfo": tight + "Zswap: 1 kB\n", "sys/block/zram0/mm_stat": " 900 200 300 0\n", "sys/block/zram1/mm_stat": "9 2 3 0\n"},
			Memory{Total: 8000 << 10, Available: 100 << 10, Compressor: new(int64(1024 + 303))},
		},
		"stalls with plenty available, as the page cache causes": {
			files{machinePressure: stalls(90, 90)},
			Memory{Total: 8000 << 10, Available: 6000 << 10, Swap: machineSwap, Pressure: Normal},
		},
		"stalls with little available": {
			files{"proc/meminfo": tight, machinePressure: stalls(30, 5)},
			Memory{Total: 8000 << 10, Available: 100 << 10, Pressure: Warning},
		},
		"v1": {files{
			"proc/self/cgroup": "5:cpu:/\n4:memory:/a\n0::/\n",
			"sys/fs/cgroup/memory/a/memory.limit_in_bytes": "5000\n",
			"sys/fs/cgroup/memory/a/memory.usage_in_bytes": "3000\n",
			"sys/fs/cgroup/memory/a/memory.stat":           "active_file 1\ntotal_active_file 200\ntotal_inactive_file 800\ntotal_swap 7\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes":   "9223372036854771712\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes":   "9000\n",
			"sys/fs/cgroup/memory/memory.stat":             "total_swap 99\n",
		}, Memory{Total: 5000, Available: 3000, Swap: new(int64(7))}},
		"v2, set on an ancestor": {files{
			machinePressure:                       stalls(0, 0),
			"proc/self/cgroup":                    "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max":        "max\n",
			"sys/fs/cgroup/a/b/memory.current":    "10\n",
			"sys/fs/cgroup/a/b/memory.stat":       "",
			"sys/fs/cgroup/a/memory.max":          "5000\n",
			"sys/fs/cgroup/a/memory.high":         "4000\n",
			"sys/fs/cgroup/a/memory.current":      "3950\n",
			"sys/fs/cgroup/a/memory.stat":         "inactive_file 50\nzswap 3\n",
			"sys/fs/cgroup/a/memory.swap.current": "11\n",
			"sys/fs/cgroup/a/memory.pressure":     stalls(60, 40),
		}, Memory{Total: 4000, Available: 100, Swap: new(int64(11)), Compressor: new(int64(3)), Pressure: Critical}},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte(plenty)}}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		if got, err := readMemory(root); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, %v, want %+v", name, got, err, c.want)
		}
	}
}

func TestMemoryThatIsNotListedIsUnavailable(t *testing.T) {
	for _, root := range []fstest.MapFS{{}, {"proc/meminfo": {Data: []byte("MemTotal: 8000 kB\n")}}} {
		if got, err := readMemory(root); err == nil {
			t.Errorf("got %+v", got)
		}
	}
}
