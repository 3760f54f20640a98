package backend

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"

	"sluice/app/backend/internal/wire"
	"sluice/engine/guard"
)

// Diagnosis describes the machine and the library. A figure that could not be measured is nil.
type Diagnosis struct {
	System  string `json:"system"`
	Threads int    `json:"threads"`
	wire.Machine
	SelfCheck string `json:"mlx_self_check"`
	Backend   string `json:"default_backend"`

	Memory        *guard.Memory `json:"memory"`
	DefaultBudget *int64        `json:"default_budget_bytes"`
	Arithmetic    []Line        `json:"arithmetic"`
	PrefixBytes   *int64        `json:"prefix_cache_bytes"`
	PrefixCap     int64         `json:"prefix_cache_cap_bytes"` // 0 if it is off
	RemoteBytes   int64         `json:"remote_cache_bytes"`
	RemoteCap     int64         `json:"remote_cache_cap_bytes"` // likewise

	Home          string   `json:"-"` // a report may be posted, so it names no path
	Folders       []Folder `json:"-"`
	DiskFreeBytes *int64   `json:"disk_free_bytes"`
	Models        []Model  `json:"models"`
	Unfinished    []Model  `json:"unfinished_imports"`
	Holder        string   `json:"holder,omitempty"` // who has a model in memory

	Problems []string `json:"problems"` // each with its remedy
}

// Diagnose examines the machine. It runs MLX's self-check afresh, and later loads follow the new outcome.
func (b *Backend) Diagnose(ctx context.Context, progress func(Progress)) (*Diagnosis, error) {
	d := &Diagnosis{
		System: runtime.GOOS + "/" + runtime.GOARCH, Threads: defaultThreads(), Home: b.config.Home,
		Backend: "cpu", SelfCheck: "unavailable", Holder: wire.Holder(b.lockFile()), Problems: []string{},
	}
	if err := b.diagnoseMLX(ctx, d, progress); err != nil {
		return nil, err
	}
	d.Arithmetic, d.PrefixCap = b.Arithmetic(), b.Settings().PrefixCap()
	d.RemoteBytes, d.RemoteCap = b.RemoteCacheBytes(), b.Settings().RemoteCap()
	if bytes, err := b.PrefixBytes(); err == nil {
		d.PrefixBytes = &bytes
	} else {
		d.Problems = append(d.Problems, err.Error())
	}
	if r, err := b.config.Probe(); err == nil {
		d.Memory, d.DefaultBudget = &r.Memory, new(guard.Preset(guard.Balanced, r.Memory).Budget)
	} else {
		d.Problems = append(d.Problems, fmt.Sprintf("Memory cannot be measured (%v): set a budget (--budget).", err))
	}
	b.diagnoseLibrary(d)
	return d, nil
}

func (b *Backend) diagnoseLibrary(d *Diagnosis) {
	d.Folders, d.Unfinished = b.Folders(), []Model{}
	d.DiskFreeBytes = d.Folders[0].FreeBytes
	var err error
	if d.Models, err = b.Models(); err != nil {
		d.Problems = append(d.Problems, err.Error())
	}
	for i := range d.Models {
		model := &d.Models[i]
		if model.Folder = ""; model.Unavailable { // which is no fault
			model.Problem = "its disk is not connected"
		} else if model.Problem != "" {
			d.Problems = append(d.Problems, model.Problem)
		}
	}
	for _, left := range b.leftovers() {
		if _, taken := b.place(left.Request.Name); !taken { // removing it by name would remove that model
			d.Unfinished = append(d.Unfinished, Model{Name: left.Request.Name, Bytes: left.Bytes})
		}
	}
}

func (b *Backend) diagnoseMLX(ctx context.Context, d *Diagnosis, progress func(Progress)) (err error) {
	if d.Machine, err = b.probe(ctx); err != nil {
		return err
	}
	if d.MLXProblem != "" {
		d.Problems = append(d.Problems, "MLX cannot be used, so models run on the CPU: "+d.MLXProblem)
		return nil
	}
	_ = os.Remove(b.verdictFile()) // there may be none
	v, err := b.selfCheck(ctx, d.Machine, progress)
	if err != nil {
		return err
	}
	d.SelfCheck = "passed"
	if v.Problem != "" {
		d.SelfCheck = "failed, so " + cmp.Or(v.Note, "models run on the CPU")
		d.Problems = append(d.Problems, "MLX's self-check failed; please report it, with `sluice doctor --report FILE`: "+v.Problem)
	}
	if v.Mode != nil && d.MLXDevice != "cpu" {
		d.Backend = "mlx"
	}
	return nil
}
