package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/app/backend"
	"sluice/app/backend/worker"
	"sluice/app/internal/clitest"
	"sluice/engine/tensor"
)

// mlxFaultVariable makes this test binary the sluice command, and its own worker, with the named fault in MLX.
const mlxFaultVariable = "SLUICE_TEST_MLX_FAULT"

func init() {
	fault := os.Getenv(mlxFaultVariable)
	if fault == "" {
		return
	}
	worker.RunWrapped(func(open tensor.Opener) tensor.Opener {
		return func(format tensor.Format) (tensor.Backend, error) {
			opened, err := open(format)
			if err == nil && opened.Name() == "mlx" {
				opened = &faultyMLX{Backend: opened, fault: fault}
			}
			return opened, err
		}
	})
	main()
	os.Exit(0)
}

type faultyMLX struct {
	tensor.Backend
	fault string
}

func (f *faultyMLX) Attend(q, k, v tensor.Tensor, kv tensor.State, extras tensor.AttendExtras) tensor.Tensor {
	y := f.Backend.Attend(q, k, v, kv, extras)
	switch rows, _ := q.Shape(); {
	case f.fault == "gross", f.fault == "decoding" && rows == 1:
		return f.Scale(y, -1)
	case f.fault == "subtle":
		return f.Scale(y, 1.01)
	}
	return y
}

func (f *faultyMLX) Read(x tensor.Tensor, logits []float32) error {
	err := f.Backend.Read(x, logits)
	switch f.fault {
	case "sharp":
		for i := range logits {
			logits[i] *= 4
		}
	case "nan":
		logits[0] = float32(math.NaN())
	case "tie": // rounding at its worst: every close call goes the other way
		falling := slices.SortedFunc(slices.Values(logits), func(a, b float32) int { return cmp.Compare(b, a) })
		if first, second := slices.Index(logits, falling[0]), slices.Index(logits, falling[1]); falling[0]-falling[1] < 0.25 {
			logits[first], logits[second] = logits[second], logits[first]
		}
	}
	return err
}

// verify runs the command with a fault, and checks that it fails for the verdict "fault" and no other.
func (u user) verify(fault string, args ...string) (v backend.Verification) {
	u.Helper()
	output, problems, err := u.runFaulty(fault, append([]string{"verify", "--json"}, args...)...)
	if json.Unmarshal(output, &v) != nil || (err != nil) != (v.Verdict == backend.VerdictFault) {
		u.Fatalf("%q with the fault %q ended with %v:\n%s%s", args, fault, err, output, problems)
	}
	return v
}

func (u user) runFaulty(fault string, args ...string) (output []byte, problems string, err error) {
	command, written := u.command(args...), &strings.Builder{}
	command.Path, err = os.Executable()
	u.check(err)
	command.Env, command.Stderr = append(command.Env, mlxFaultVariable+"="+fault), written
	output, err = command.Output()
	return output, written.String(), err
}

func TestVerifyPassesEveryTinyModel(t *testing.T) {
	u := user{t, t.TempDir()}
	models, _ := filepath.Glob(clitest.Tiny("*"))
	converted, _ := filepath.Glob(clitest.Tiny("../converted/*"))
	if len(models) < 12 || len(converted) < 7 {
		t.Fatalf("found only %q and %q", models, converted)
	}
	for i, source := range slices.Concat(models, models, converted) {
		name := fmt.Sprint(filepath.Base(source), "-", i)
		if i < len(models) {
			u.succeeds("", "import", source, "--name", name, "--quantize", "none")
		} else {
			u.succeeds("", "import", source, "--name", name)
		}
		if v := u.verify("none", name); v.Verdict == backend.VerdictFault || v.Tolerance.Arithmetic == "float32" && !v.OutputsIdentical {
			t.Errorf("%s: %s", name, v.Explanation)
		}
	}
}

func TestVerifyTellsAFaultFromANearTie(t *testing.T) {
	u := user{t, t.TempDir()}
	u.succeeds("", "import", clitest.Tiny("olmoe"), "--name", "plain", "--quantize", "none")
	u.succeeds("", "import", clitest.Tiny("olmoe"), "--name", "rounded")
	for _, model := range []string{"plain", "rounded"} {
		for _, fault := range []string{"gross", "decoding", "sharp"} {
			if v := u.verify(fault, model); v.Verdict != backend.VerdictFault {
				t.Errorf("%s passed with the fault %q: %s", model, fault, v.Explanation)
			} else if fault == "sharp" && v.Tolerance.Arithmetic == "float32" && !v.OutputsIdentical {
				t.Errorf("sharper logits changed the tokens: %+v", v)
			}
		}
	}
	// One part in a hundred is less than a GPU rounds by.
	if v := u.verify("subtle", "plain"); (v.Verdict == backend.VerdictFault) != (v.MLXDevice == "cpu") {
		t.Errorf("a subtle fault on %s gave %s: %s", v.MLXDevice, v.Verdict, v.Explanation)
	}
	v := u.verify("tie", "rounded", "--max-tokens", "32")
	if v.Verdict != "near_tie" || v.OutputsIdentical || v.Parting.Step != v.CommonPrefixLength || v.ComparedSteps != 32 {
		t.Errorf("a near tie gave %+v", v)
	}
	if output, problems, err := u.runFaulty("nan", "verify", "plain"); err == nil || len(output) > 0 || !strings.Contains(problems, "but not on MLX") {
		t.Errorf("logits that are no numbers gave %v: %s%s", err, output, problems)
	}
}

func TestVerifyGivesEveryFigureAndOutgrowsItsWindow(t *testing.T) {
	u := newUser(t)
	v := u.verify("none", "tiny", "--sink", "3", "--window", "40", "--max-tokens", "6", "--threads", "1", "--budget", "1GB")
	if v.Verdict == backend.VerdictFault || v.Sink != 3 || v.Window != 40 || *v.WallSpeedup != v.CPU.WallSeconds/v.MLX.WallSeconds {
		t.Errorf("got %+v", v)
	}
	for _, r := range []backend.VerifiedRun{v.CPU, v.MLX} {
		if r.PromptTokens <= 43 || len(r.TokenIDs) != 6 || r.ForwardCalls < 6 || r.PrefillSeconds+*r.GenerationSeconds > r.WallSeconds ||
			r.PeakKVBytes <= 0 || r.PeakWeightBytes <= 0 || *r.PeakActivationBytes <= 0 {
			t.Errorf("got %+v", r)
		}
	}
	u.succeeds("", "import", clitest.Tiny("olmoe"), "--name", "plain", "--quantize", "none")
	prompt := "The quick brown fox jumps over the lazy dog, and then runs back to its den."
	whole, bounded := u.verify("none", "plain", prompt), u.verify("none", "plain", prompt, "--window", "16")
	if bounded.Verdict == backend.VerdictFault || slices.Equal(whole.MLX.TokenIDs, bounded.MLX.TokenIDs) {
		t.Errorf("a window gave %v in place of %v: %s", bounded.MLX.TokenIDs, whole.MLX.TokenIDs, bounded.Explanation)
	}
	if notes := u.verify("none", "tiny", "Hi", "--window", "300", "--max-tokens", "4").Notes; !strings.Contains(fmt.Sprint(notes), "none was forgotten") {
		t.Errorf("a prompt within its window has the notes %q", notes)
	}
	u.prints("common_prefix_length", "verify", "tiny", "--max-tokens", "4")
	if left, _ := filepath.Glob(filepath.Join(u.home, "*.db")); len(left) > 0 {
		t.Errorf("verifying left %q", left)
	}
}

func TestVerifyRefusesBadInput(t *testing.T) {
	u := newUser(t)
	for _, c := range [][]string{
		{"tiny", "tinny"}, {"empty", "tiny", ""}, {"UTF-8", "tiny", "\xff"}, {"--window", "tiny", "--sink", "2"},
		{"at least 1", "tiny", "--max-tokens", "0"}, {"4096", "tiny", "--max-tokens", "5000"},
		{"smaller window", "tiny", "--window", "1000000"}, {"too small", "tiny", "--budget", "1MB"},
	} {
		u.fails(c[0], append([]string{"verify"}, c[1:]...)...)
	}
}
