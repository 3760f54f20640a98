package backend

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"sluice/app/backend/internal/wire"
)

// steps are the ways to run MLX, fastest first, with what the user is told on reaching each.
var steps = []struct {
	mode wire.MLXMode
	note string
}{
	{wire.MLXMode{}, ""},
	{wire.MLXMode{NoLazy: true}, "MLX runs without working ahead"},
	{wire.MLXMode{NoCompile: true}, "MLX runs without its fused kernels"},
	{wire.MLXMode{NoCompile: true, CopySlots: true}, "MLX runs without its fused kernels, and copies experts into their slots"},
	{
		wire.MLXMode{NoCompile: true, CopySlots: true, NoLazy: true},
		"MLX runs without its fused kernels or working ahead, and copies experts into their slots",
	},
}

// verdict is the outcome of the self-check. It is a cache: losing it only repeats the check.
type verdict struct {
	Build   string        `json:"build"`
	Mode    *wire.MLXMode `json:"mode"`              // nil if every step failed
	Problem string        `json:"problem,omitempty"` // why the first step failed
	Note    string        `json:"note,omitempty"`
}

func (b *Backend) verdictFile() string { return filepath.Join(b.config.Home, "self-check.json") }

// chooseBackend returns how to run MLX, or nil for the CPU backend, and what the user should know of the choice.
func (b *Backend) chooseBackend(ctx context.Context, asked string, progress func(Progress)) (*wire.MLXMode, []string, error) {
	if asked == "cpu" {
		return nil, nil, nil
	}
	machine, err := b.probe(ctx)
	if err != nil {
		return nil, nil, err
	}
	problem := machine.MLXProblem
	if problem == "" {
		if asked != "mlx" && machine.MLXDevice == "cpu" { // where our own kernels are a hundred times faster
			return nil, nil, nil
		}
		v, err := b.selfCheck(ctx, machine, progress)
		switch {
		case err != nil:
			return nil, nil, err
		case v.Mode != nil && v.Note == "":
			return v.Mode, nil, nil
		case v.Mode != nil:
			return v.Mode, []string{fmt.Sprintf("%s, because its self-check failed otherwise: %s", v.Note, v.Problem)}, nil
		}
		problem = "its self-check failed: " + v.Problem
	}
	if asked == "mlx" {
		return nil, nil, fmt.Errorf("MLX cannot be used here, so run with --backend cpu (%s)", problem)
	}
	return nil, []string{fmt.Sprintf("The model runs on the CPU, because MLX cannot be used here (%s).", problem)}, nil
}

// probe asks a worker about the machine. A worker that MLX kills is an answer too.
func (b *Backend) probe(ctx context.Context) (machine wire.Machine, err error) {
	if err := b.callOnce(ctx, wire.Command{Probe: true}, nil, &machine); err != nil {
		machine.MLXProblem = err.Error()
	}
	return machine, ctx.Err()
}

// selfCheck finds the fastest step at which MLX agrees with the CPU backend. It runs once for a build and machine.
func (b *Backend) selfCheck(ctx context.Context, machine wire.Machine, progress func(Progress)) (verdict, error) {
	build, err := b.buildKey(machine)
	if err != nil {
		return verdict{}, err
	}
	var v verdict
	if saved, err := os.ReadFile(b.verdictFile()); err == nil && json.Unmarshal(saved, &v) == nil && v.Build == build {
		return v, nil
	}
	if progress != nil {
		progress(Progress{Stage: "checking MLX"})
	}
	v = verdict{Build: build}
	for _, step := range steps {
		err := b.callOnce(ctx, wire.Command{SelfCheck: &step.mode}, nil, new(any))
		if ctx.Err() != nil {
			return verdict{}, ctx.Err()
		}
		if err == nil {
			v.Mode, v.Note = &step.mode, step.note
			break
		}
		if v.Problem == "" {
			v.Problem = err.Error()
		}
	}
	if encoded, err := json.Marshal(v); err == nil {
		_ = renameio.WriteFile(b.verdictFile(), encoded, 0o600) // a full disk must not stop a chat
	}
	return v, nil
}

// buildKey changes with the executable, MLX and the operating system.
func (b *Backend) buildKey(machine wire.Machine) (string, error) {
	executable, err := os.Stat(b.config.Worker)
	if err != nil {
		return "", err
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d %d %s %s %s %s", executable.Size(), executable.ModTime().UnixNano(), machine.MLXVersion, machine.MLXDevice,
		machine.MLXBinding, unix.ByteSliceToString(system.Release[:])), nil
}
