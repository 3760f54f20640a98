package backend

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestVerifyHoldsOneBackendAtATimeAndCanBeCancelled(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	must(b.Load(t.Context(), "olmoe", onCPU, nil))
	var stages []string
	var workers []int
	must(b.Verify(t.Context(), "olmoe", VerifyOptions{MaxTokens: 8}, func(p Progress) {
		if stages = append(stages, p.Stage); b.model == nil || slices.Contains(workers, b.model.command.Process.Pid) {
			return
		}
		if slices.ContainsFunc(workers, func(id int) bool { return syscall.Kill(id, 0) == nil }) {
			t.Error("the CPU backend's process is still there")
		}
		workers = append(workers, b.model.command.Process.Pid)
	}))
	if len(workers) != 2 || slices.Index(stages, "MLX: reading the prompt") < slices.Index(stages, "CPU: generating") {
		t.Errorf("the workers were %v, and the stages %q", workers, slices.Compact(stages))
	}

	for _, stage := range []string{"CPU: loading", "CPU: generating", "MLX: reading the prompt"} {
		ctx, cancel := context.WithCancel(t.Context())
		v, err := b.Verify(ctx, "olmoe", VerifyOptions{MaxTokens: 1000}, func(p Progress) {
			if p.Stage == stage {
				cancel()
			}
		})
		if cancel(); v != nil || !errors.Is(err, context.Canceled) {
			t.Errorf("a cancel at %q gave %v, %v", stage, v, err)
		}
	}
	if result := must(b.Generate(t.Context(), hello, Observer{})); result.Backend != "cpu" {
		t.Errorf("the model came back on %s", result.Backend)
	}
}

func TestVerifyNeverStepsDownToTheCPU(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	failed := verdict{Build: must(b.buildKey(must(b.probe(t.Context())))), Problem: "a wrong logit"}
	if err := os.WriteFile(b.verdictFile(), must(json.Marshal(failed)), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := b.Verify(t.Context(), "olmoe", VerifyOptions{}, nil)
	wantError(t, err, "failed its self-check", "a wrong logit")

	broken := filepath.Join(t.TempDir(), "sluice")
	if err := os.WriteFile(broken, []byte("#!/bin/sh\necho no libmlx >&2\nexit 127\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	_, err = openAt(t, b.Home(), broken).Verify(t.Context(), "olmoe", VerifyOptions{}, nil)
	wantError(t, err, "MLX cannot be used here", "no libmlx")
}

func TestAGPUGetsALongerTrialThroughTheTemplate(t *testing.T) {
	b := openAt(t, t.TempDir(), executable, "olmoe")
	options := VerifyOptions{}.withDefaults(true)
	err := b.Measuring(t.Context(), func(ctx context.Context, rig Rig) error {
		var stages []string
		c := &comparison{rig: rig, name: "olmoe", options: options, warmUp: true, progress: func(p Progress) { stages = append(stages, p.Stage) }}
		result, err := c.reply(ctx, "cpu")
		if err == nil && (result.ReusedPrefixTokens > 0 || len(result.TokenIDs) != 64 || !slices.Contains(stages, "CPU: warming up")) {
			t.Errorf("after %q, %d tokens were reused and %d made", slices.Compact(stages), result.ReusedPrefixTokens, len(result.TokenIDs))
		}
		return err
	})
	if err != nil || options.Raw || len(strings.Fields(options.Prompt)) < 256 {
		t.Errorf("got %v with %+v", err, options)
	}
}
