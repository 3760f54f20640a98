package backend

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"sluice/app/backend/internal/wire"
	"sluice/storage"
)

// Candidate is a model that could be imported.
type Candidate struct {
	Source   string `json:"source"` // for an [ImportRequest]
	Title    string `json:"title"`
	Origin   string `json:"origin"` // "Hugging Face cache", "LM Studio", or "" for a download
	Summary  string `json:"summary"`
	Bytes    int64  `json:"bytes"`    // of the checkpoint
	Imported string `json:"imported"` // its name in the library, if it is there

	LeastBudget int64 `json:"least_budget"` // of a suggestion
	Tried       bool  `json:"tried"`        // a suggestion has been run with its real weights
}

// suggestions are smallest first. Their figures are estimates, which docs/models.md explains; a preview has exact ones.
var suggestions = []Candidate{
	{
		Source: "ibm-granite/granite-3.1-1b-a400m-instruct", Title: "Granite 3.1 1B", Bytes: 2_670e6, LeastBudget: 320 << 20, Tried: true,
		Summary: "Small and quick: a good first model, for any machine.",
	},
	{
		Source: "mlx-community/gpt-oss-20b-MXFP4-Q8", Title: "gpt-oss 20B", Bytes: 12_100e6, LeastBudget: 2900 << 20,
		Summary: "OpenAI's smaller open model. It reasons before it answers.",
	},
	{
		Source: "mlx-community/gemma-4-26b-a4b-it-4bit", Title: "Gemma 4 26B", Bytes: 15_400e6, LeastBudget: 2600 << 20,
		Summary: "Google's all-rounder, in many languages.",
	},
	{
		Source: "mlx-community/GLM-4.7-Flash-4bit", Title: "GLM-4.7 Flash", Bytes: 16_900e6, LeastBudget: 2300 << 20,
		Summary: "Z.ai's model for code and tools.",
	},
	{
		Source: "mlx-community/Qwen3.6-35B-A3B-4bit", Title: "Qwen3.6 35B", Bytes: 20_400e6, LeastBudget: 2100 << 20,
		Summary: "For writing, code and long documents.",
	},
	{
		Source: "mlx-community/Qwen3-Coder-Next-4bit", Title: "Qwen3 Coder Next", Bytes: 44_900e6, LeastBudget: 2200 << 20,
		Summary: "80B parameters, made for programming.",
	},
	{
		Source: "mlx-community/gpt-oss-120b-MXFP4-Q8", Title: "gpt-oss 120B", Bytes: 63_400e6, LeastBudget: 3600 << 20,
		Summary: "OpenAI's larger open model.",
	},
	{
		Source: "mlx-community/Qwen3.8-Flash-Next-4bit", Title: "Qwen3.8 Flash Next", Bytes: 111_500e6, LeastBudget: 4500 << 20,
		Summary: "The largest here.",
	},
}

// Suggestions lists good models to start with, the quickest to get first. It does not use the network.
func (b *Backend) Suggestions() []Candidate {
	models, _ := b.Models() // a library that cannot be read has none of them
	candidates := slices.Clone(suggestions)
	for i := range candidates {
		candidates[i].Imported = importedFrom(models, candidates[i].Source)
	}
	return candidates
}

// Discover lists the models of supported types that the Hugging Face cache and LM Studio have on this machine. It does
// not use the network, and leaves out what a slow disk has not shown within a few seconds.
func (b *Backend) Discover(ctx context.Context) ([]Candidate, error) {
	ctx, cancel := b.untilClosed(ctx)
	defer cancel()
	p, err := b.startWorker(nil)
	if err != nil {
		return nil, err
	}
	var found []storage.Found
	err = p.call(ctx, wire.Command{Discover: true}, Observer{}, &found)
	go p.stop() // a thread that is stuck on a disk can hold up the process's end
	if err != nil {
		return nil, err
	}
	models, _ := b.Models()
	candidates := make([]Candidate, len(found))
	for i, f := range found {
		candidates[i] = Candidate{
			Source: f.Dir, Title: f.Title, Origin: f.Origin, Summary: summarize(f), Bytes: f.Bytes,
			Imported: importedFrom(models, f.Label, f.Title),
		}
	}
	return candidates, nil
}

func importedFrom(models []Model, sources ...string) string {
	for _, model := range models {
		if slices.ContainsFunc(sources, func(source string) bool { return strings.EqualFold(source, model.source) }) {
			return model.Name
		}
	}
	return ""
}

func summarize(f storage.Found) string {
	summary := fmt.Sprintf("%s, %.1fB parameters", f.ModelType, float64(f.Parameters)/1e9)
	if f.Parameters < 1e9 {
		summary = fmt.Sprintf("%s, %.0fM parameters", f.ModelType, max(float64(f.Parameters)/1e6, 1))
	}
	if f.ExpertsPerLayer > 0 {
		summary += fmt.Sprintf(", %d experts a layer", f.ExpertsPerLayer)
	}
	if f.Bits > 0 {
		summary += fmt.Sprintf(", %d-bit", f.Bits)
	}
	return summary
}
