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
}

// suggestions are ungated, under Apache-2.0, of architectures that Sluice runs, and smallest first. Their sizes are
// rounded; a preview has the exact one.
var suggestions = []Candidate{
	{
		Source: "ibm-granite/granite-3.1-1b-a400m-instruct", Title: "Granite 3.1 1B", Bytes: 2_670e6,
		Summary: "Small and quick: a good first model, for any machine.",
	},
	{
		Source: "ibm-granite/granite-3.1-3b-a800m-instruct", Title: "Granite 3.1 3B", Bytes: 6_600e6,
		Summary: "A step up from the 1B, with twice the work for each word.",
	},
	{
		Source: "allenai/OLMoE-1B-7B-0125-Instruct", Title: "OLMoE 7B", Bytes: 13_800e6,
		Summary: "Open down to its training data. For short chats: it reads 4,096 tokens.",
	},
	{
		Source: "mlx-community/Qwen3-30B-A3B-Instruct-2507-4bit", Title: "Qwen3 30B", Bytes: 17_200e6,
		Summary: "The most capable here, for writing, code and long documents.",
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
	p, err := b.startWorker()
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
