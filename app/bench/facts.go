package bench

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"sluice/app/backend"
	"sluice/app/bench/internal/sensors"
	"sluice/app/bench/report"
	"sluice/experts"
	"sluice/storage"
)

// packHash digests the shape and checksum of every weight and file. The pack's name and date play no part.
func packHash(pack *storage.Pack) string {
	digest := sha256.New()
	_ = json.NewEncoder(digest).Encode([]any{pack.Files, pack.Dense, pack.Experts, pack.Tables}) // they were read as JSON
	return hex.EncodeToString(digest.Sum(nil))
}

// number makes a fact that is unavailable if there is no value.
func number[T int | int64](name string, value *T, unit string) report.Fact {
	if value == nil {
		return report.Fact{Name: name}
	}
	return report.Number(name, float64(*value), unit)
}

// sensed makes a fact of a sensor's words.
func sensed(name, text string) report.Fact {
	if text == sensors.Unavailable {
		return report.Fact{Name: name}
	}
	return report.Text(name, text)
}

func machineFacts() []report.Fact {
	m := sensors.Describe()
	cores := number("Cores", &m.Cores, "")
	if m.PerformanceCores != nil && m.EfficiencyCores != nil {
		cores.Text = fmt.Sprintf("%d performance, %d efficiency", *m.PerformanceCores, *m.EfficiencyCores)
	}
	return []report.Fact{
		sensed("Chip", m.Chip), cores, number("Memory", m.MemoryBytes, report.Bytes), sensed("OS", m.OS),
		sensed("Architecture", m.Architecture), sensed("Sluice", m.Sluice), sensed("Go", m.Go),
	}
}

func nativeFacts(m backend.Machine) []report.Fact {
	mlx := report.Fact{Name: "MLX"}
	if m.MLXProblem == "" {
		mlx.Text = fmt.Sprintf("%s on %s, %s binding", m.MLXVersion, m.MLXDevice, m.MLXBinding)
	}
	return []report.Fact{mlx, report.Text("CPU kernels", m.Kernels)}
}

func modelFacts(info *backend.ModelInfo) []report.Fact {
	experts := "none"
	if info.ExpertLayers > 0 {
		experts = fmt.Sprintf("%d in each of %d layers; %s", info.ExpertsPerLayer, info.ExpertLayers, strings.Join(info.ExpertFormats, "; "))
	}
	return []report.Fact{
		report.Text("Model type", info.ModelType), number("Pack size", &info.Bytes, report.Bytes),
		report.Text("Dense weights", strings.Join(info.DenseFormats, "; ")), report.Text("Experts", experts),
	}
}

// predictorFacts names the run's predictor only if some suite takes it.
func predictorFacts(chosen []suite, asked string) (facts []report.Fact) {
	if slices.ContainsFunc(chosen, func(s suite) bool { return s.predictor == "" }) {
		facts = append(facts, report.Text("Predictor", cmp.Or(asked, string(experts.Auto))))
	}
	for _, s := range chosen {
		if s.predictor != "" {
			facts = append(facts, report.Text(s.Title+": predictor", s.predictor))
		}
	}
	return facts
}

func loadFacts(l *backend.Loaded, guard, prompts string) []report.Fact {
	facts := []report.Fact{report.Text("Backend", l.Backend)}
	if l.Threads > 0 {
		facts = append(facts, number("Threads", &l.Threads, ""))
	}
	tuned := "no"
	if l.Tuned != nil {
		tuned = cmp.Or(l.Tuned.String(), "the defaults")
	}
	facts = append(facts, report.Text("Tuned", tuned), number("Budget", &l.Budget, report.Bytes), report.Text("Guard", cmp.Or(guard, "the budget alone")))
	if l.ResidentShare != nil {
		facts = append(facts, report.Number("Experts that the budget holds", *l.ResidentShare, report.Fraction))
	}
	if len(l.Notes) > 0 {
		facts = append(facts, report.Text("Notes", strings.Join(l.Notes, " ")))
	}
	return append(facts, report.Text("Prompts", prompts))
}
