package worker

import (
	"context"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"sluice/app/backend/internal/tuning"
	"sluice/engine"
	"sluice/engine/cpu"
	"sluice/engine/tensor"
	"sluice/metal"
	"sluice/storage"
)

// variants is a backend with four more kernel sets, which scale the output of every gating or norm.
type variants struct {
	tensor.Backend
	kernels string
}

var variantFactors = map[string]float32{"sound": 1, "rounding": 1.00001, "sly": 1.00001, "broken": 0.5}

func (v *variants) Choices() tensor.Choices {
	return tensor.Choices{Kernels: []string{"standard", "sound", "rounding", "sly", "broken"}}
}

func (v *variants) Tune(t tensor.Tuning) error {
	v.kernels = t.Kernels
	return nil
}

func (v *variants) Numerics() string {
	if v.kernels == "rounding" || v.kernels == "broken" {
		return v.kernels
	}
	return v.Backend.Numerics()
}

func (v *variants) RMSNorm(x tensor.Tensor, gain tensor.Weight, epsilon float32) tensor.Tensor {
	if x = v.Backend.RMSNorm(x, gain, epsilon); v.kernels == "" {
		return x
	}
	return v.Scale(x, variantFactors[v.kernels])
}

func withSpecimen(t *testing.T, name string, backend tensor.Opener, use func(*engine.Model, *engine.Specimen)) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	library := storage.NewLibrary(t.TempDir())
	_, err := library.Import(t.Context(), filepath.Join("..", "..", "..", "engine", "testdata", "models", name),
		storage.ImportOptions{Name: name, Quantize: "none", Describe: engine.Describe})
	must(err)
	pack, err := library.Open(name)
	must(err)
	defer pack.Close()
	m, err := engine.Load(t.Context(), pack, engine.Options{Backend: backend, Budget: 1 << 30})
	must(err)
	defer m.Close()
	specimen, err := m.Capture(t.Context(), tuningText, nil)
	must(err)
	defer specimen.Close()
	use(m, specimen)
}

func TestAWrongKernelIsRejectedHoweverFastItIs(t *testing.T) {
	opener := func(format tensor.Format) (tensor.Backend, error) {
		backend, err := cpu.Opener(1)(format)
		return &variants{Backend: backend}, err
	}
	millis := map[string]time.Duration{"": 100, "sound": 80, "rounding": 60, "sly": 40, "broken": 20}
	withSpecimen(t, "olmoe", opener, func(m *engine.Model, specimen *engine.Specimen) {
		run, known := sampler(specimen), map[[2]string]tuning.Sample{}
		scripted := func(ctx context.Context, tuned tuning.Tuned, phase tuning.Phase) (_ tuning.Sample, err error) {
			key := [2]string{tuned.Kernels, string(phase)}
			sample, ran := known[key]
			if !ran {
				sample, err = run(ctx, tuned, phase)
				sample.Took, sample.Outputs = millis[tuned.Kernels]*time.Millisecond, slices.Clone(sample.Outputs)
				known[key] = sample
			}
			return sample, err
		}
		for inexact, want := range map[bool][]tuning.Verdict{
			false: {tuning.Kept, tuning.NotExact, tuning.Wrong, tuning.Wrong},
			true:  {tuning.Faster, tuning.Kept, tuning.Wrong, tuning.Wrong},
		} {
			search := tuning.Search{Sample: scripted, Inexact: inexact}
			kept, choices, err := search.Run(t.Context(), offers(m, specimen)[:1])
			if err != nil {
				t.Fatal(err)
			}
			for i, trial := range choices[0].Trials {
				if trial.Verdict != want[i] || (kept.Kernels == trial.Value) != (want[i] == tuning.Kept) || (*trial.MaxAbs == 0) != (trial.Value == "sound") {
					t.Errorf("with inexact %t it kept %v, and %s is %q, %v off: %s", inexact, kept, trial.Value, trial.Verdict, *trial.MaxAbs, trial.Reason)
				}
			}
		}
	})
}

func TestEveryChoiceIsOfferedOrSaidToBeAbsent(t *testing.T) {
	for _, c := range []struct {
		model   string
		backend tensor.Opener
		offered []string
	}{
		{"olmoe", cpu.Opener(2), []string{"kernels", "mlp_chunk", "prefill_chunk", "threads", "read_depth"}},
		{"llama", cpu.Opener(2), []string{"kernels", "prefill_chunk", "threads"}},
		{"olmoe", metal.Opener(metal.Options{NoCompile: true}), []string{"kernels", "prefill_chunk", "read_depth"}},
		{"llama", metal.Opener(metal.Options{NoCompile: true}), []string{"prefill_chunk"}},
	} {
		withSpecimen(t, c.model, c.backend, func(m *engine.Model, specimen *engine.Specimen) {
			all := offers(m, specimen)
			for _, offer := range all {
				if offered := len(offer.Values) > 1; len(all) != 6 || offered != slices.Contains(c.offered, offer.Name) || !offered && offer.Absent == "" {
					t.Errorf("%s on %s has %+v", c.model, m.Backend(), offer)
				}
			}
		})
	}
}
