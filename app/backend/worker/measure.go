package worker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/app/backend/internal/wire"
	"sluice/engine"
	"sluice/storage"
)

// discoverPatience is far more than a local disk needs, and all that one which does not answer is given.
const discoverPatience = 3 * time.Second

func discover(ctx context.Context) ([]storage.Found, error) {
	patient, cancel := context.WithTimeout(ctx, discoverPatience)
	defer cancel()
	return storage.Discover(patient, engine.Describe), ctx.Err()
}

func libraryFor(request *wire.Import) *storage.Library {
	if request.Chosen {
		return storage.ChosenLibrary(request.Library)
	}
	return storage.NewLibrary(request.Library)
}

// measure sets this process up as a load would, so that its footprint is the one that a load finds.
func measure(ctx context.Context, request *wire.Measure) (_ *wire.Preview, err error) {
	planned := &storage.Preview{}
	if job := request.Import; job != nil {
		planned, err = libraryFor(job).Preview(ctx, job.Source,
			storage.ImportOptions{Name: job.Name, Quantize: job.Quantize, Keep: job.Keep, Access: job.Access, Describe: engine.Describe})
	} else {
		planned.Pack, err = storage.NewLibrary(request.Library).Open(request.Name)
	}
	if err != nil {
		return nil, err
	}
	pack, m := planned.Pack, &model{request: &request.Load}
	defer pack.Close()
	if pack.Remote != nil {
		request.Remote.Sources = make([]storage.Source, len(pack.Remote.Sources))
		m.remoteRoom = pack.RemoteMemory(request.Remote)
	}
	fit, err := engine.Measure(pack, engine.Options{Backend: m.opener(), Tuning: m.tuning(), Footprint: func() int64 {
		pack.Close() // a preview holds the tokenizer's text, which a load has let go by now
		return m.baseline()
	}})
	if err != nil {
		if request.Import != nil {
			err = fmt.Errorf("cannot import %s: %w", storage.Shown(request.Import.Source), err)
		}
		return nil, err
	}
	return &wire.Preview{
		Name: pack.Name, ModelType: pack.ModelType, Parameters: fit.Parameters, ActiveParameters: fit.ActiveParameters,
		Quantization: describeFormats(pack), Quantized: planned.Quantized, ContextTokens: fit.ContextTokens,
		Bytes: pack.Bytes() - pack.RemoteBytes(), RemoteBytes: pack.RemoteBytes(), DownloadBytes: planned.DownloadBytes, Notes: planned.Notes,
		Fit: wire.Fit{LeastBudget: fit.Least, FixedBytes: fit.Fixed, ExpertBytes: fit.Experts},
	}, nil
}

// describeFormats says how a pack stores its weights, as in "4-bit experts, the rest 8-bit".
func describeFormats(pack *storage.Pack) string {
	var dense, experts []storage.Matrix
	for _, record := range pack.Dense {
		dense = append(dense, record.Matrix)
	}
	for _, layer := range pack.Experts {
		experts = append(experts, layer.Gate, layer.Up, layer.Down)
	}
	if len(experts) == 0 || widths(experts) == widths(dense) {
		return widths(dense)
	}
	return widths(experts) + " experts, the rest " + widths(dense)
}

// widths names the quantized widths among matrices, or else their type. Routers and norms do not make a pack mixed.
func widths(matrices []storage.Matrix) string {
	var names []string
	for _, m := range matrices {
		if m.Mode != storage.Affine {
			names = append(names, string(m.Mode))
		} else if m.Quantized() {
			names = append(names, fmt.Sprintf("%d-bit", m.Bits))
		}
	}
	if len(names) == 0 {
		return string(matrices[0].DType)
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " and ")
}
