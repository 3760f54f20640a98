package guard

import (
	"testing"
	"testing/fstest"
)

func TestCgroupsLowerTheFigures(t *testing.T) {
	for name, c := range map[string]struct {
		files            map[string]string
		total, available int64
	}{
		"none": {nil, 8000 << 10, 6000 << 10},
		"v1": {map[string]string{
			"proc/self/cgroup": "5:cpu:/\n4:memory:/a\n0::/\n",
			"sys/fs/cgroup/memory/a/memory.limit_in_bytes": "5000\n",
			"sys/fs/cgroup/memory/a/memory.usage_in_bytes": "3000\n",
			"sys/fs/cgroup/memory/a/memory.stat":           "active_file 1\ntotal_active_file 200\ntotal_inactive_file 800\n",
		}, 5000, 3000},
		"v2, set on an ancestor": {map[string]string{
			"proc/self/cgroup":                 "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max":     "max\n",
			"sys/fs/cgroup/a/b/memory.current": "10\n",
			"sys/fs/cgroup/a/b/memory.stat":    "",
			"sys/fs/cgroup/a/memory.max":       "4000\n",
			"sys/fs/cgroup/a/memory.current":   "3500\n",
			"sys/fs/cgroup/a/memory.stat":      "inactive_file 500\n",
		}, 4000, 1000},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 8000 kB\nMemAvailable: 6000 kB\nSwapTotal: 900 kB\nSwapFree: 200 kB\n")}}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		got, err := readMemory(root)
		if want := (Memory{c.total, c.available, 700 << 10}); err != nil || got != want {
			t.Errorf("%s: got %+v, %v, want %+v", name, got, err, want)
		}
	}
}
