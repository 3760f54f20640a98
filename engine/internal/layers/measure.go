package layers

import "sluice/engine/tensor"

// Work describes what a block computes. The caller adds the pass's lengths and the experts' formats.
func (b *Block) Work() tensor.Work { return b.work }

// Measure works out each block's [Block.Work], by running one token through it on shapes alone. It is the last step of
// building a decoder.
func (d *Decoder) Measure() {
	stream := width(d.Width())
	for _, block := range d.Blocks {
		m := &measurer{tensor.Work{Hidden: d.Hidden, Vocab: d.Vocab}}
		states := make(States, len(block.states))
		for i, spec := range block.states {
			states[i] = shapeOnly{shape: spec.shape}
		}
		experts := func(tensor.Tensor, tensor.Routing) tensor.Tensor { return m.made(d.Hidden) }
		_, _ = block.Forward(m, stream, states, []int32{0}, experts) // only a loaded table can fail

		// The block's input, and what End needs.
		m.Kept = 2 * int(stream)
		if _, carried := block.FeedBranch.Leave(&measurer{}, stream); carried != nil {
			m.Kept += cols(carried)
		}
		if block.MoE != nil && block.MLP != nil {
			m.Kept += d.Hidden
		}
		block.work = m.Work
	}
}

// width is a tensor of one row that has no values.
type width int

func (w width) Shape() (rows, cols int) { return 1, int(w) }

func cols(x tensor.Tensor) int { return int(x.(width)) }

type shapeOnly struct {
	tensor.State
	shape any
}

// measurer is a [tensor.Maths] that adds up what it is asked to make.
type measurer struct{ tensor.Work }

func (m *measurer) made(cols int) tensor.Tensor {
	m.Scope, m.Operations = m.Scope+cols, m.Operations+1
	return width(cols)
}

func (m *measurer) like(x tensor.Tensor) tensor.Tensor { return m.made(cols(x)) }

func (m *measurer) Embed(w tensor.Weight, _ []int32) tensor.Tensor {
	return m.made(w.(declaration)[0].Cols)
}

// Upload counts the caller's copy too.
func (m *measurer) Upload(values []float32, _ int) tensor.Tensor {
	m.Scope += 2 * len(values)
	return m.made(len(values))
}

func (m *measurer) Project(x tensor.Tensor, w tensor.Weight) (outputs []tensor.Tensor) {
	m.Widest = max(m.Widest, cols(x))
	for _, spec := range w.(declaration) {
		outputs = append(outputs, m.made(spec.Rows))
	}
	return outputs
}

func (m *measurer) ProjectHeads(x tensor.Tensor, w tensor.Weight, _ int) tensor.Tensor {
	return m.Project(x, w)[0]
}

func (m *measurer) AddBias(x tensor.Tensor, _ tensor.Weight) tensor.Tensor { return m.like(x) }
func (m *measurer) ScaleBy(x tensor.Tensor, _ tensor.Weight) tensor.Tensor { return m.like(x) }
func (m *measurer) RMSNorm(x tensor.Tensor, _ tensor.Weight, _ float32) tensor.Tensor {
	return m.like(x)
}
func (m *measurer) Normalize(x tensor.Tensor, _ int, _ float32) tensor.Tensor { return m.like(x) }
func (m *measurer) Scale(x tensor.Tensor, _ float32) tensor.Tensor            { return m.like(x) }
func (m *measurer) AddScaled(x, _ tensor.Tensor, _ float32) tensor.Tensor     { return m.like(x) }
func (m *measurer) Multiply(x, _ tensor.Tensor) tensor.Tensor                 { return m.like(x) }
func (m *measurer) Apply(x tensor.Tensor, _ tensor.Function) tensor.Tensor    { return m.like(x) }
func (m *measurer) Gate(x, _ tensor.Tensor, _ tensor.Gating) tensor.Tensor    { return m.like(x) }
func (m *measurer) LastRow(x tensor.Tensor) tensor.Tensor                     { return m.like(x) }
func (m *measurer) Columns(_ tensor.Tensor, runs, _, count int) tensor.Tensor {
	return m.made(runs * count)
}
func (m *measurer) AddRuns(x tensor.Tensor, runs int) tensor.Tensor    { return m.made(cols(x) / runs) }
func (m *measurer) SumEachRun(_ tensor.Tensor, runs int) tensor.Tensor { return m.made(runs) }

func (m *measurer) Join(_ int, xs ...tensor.Tensor) tensor.Tensor {
	total := 0
	for _, x := range xs {
		total += cols(x)
	}
	return m.made(total)
}

func (m *measurer) Attend(_, _, _ tensor.Tensor, kv tensor.State, _ tensor.AttendExtras) tensor.Tensor {
	m.Attention = kv.(shapeOnly).shape.(tensor.Attention)
	return m.made(m.Attention.Heads * m.Attention.ValueDim())
}

func (m *measurer) Convolve(x tensor.Tensor, _ tensor.Weight, state tensor.State) tensor.Tensor {
	shape, widest := state.(shapeOnly).shape.(tensor.Convolution), &m.Convolution
	widest.Channels, widest.Taps = max(widest.Channels, shape.Channels), max(widest.Taps, shape.Taps)
	widest.Dilation = max(widest.Dilation, shape.Dilation)
	return m.like(x)
}

func (m *measurer) Recur(_ tensor.DeltaStep, state tensor.State) tensor.Tensor {
	m.Delta = state.(shapeOnly).shape.(tensor.Delta)
	return m.made(m.Delta.ValueHeads * m.Delta.ValueDim)
}

func (m *measurer) Route(logits tensor.Tensor, router tensor.Router) tensor.Routing {
	m.TopK = router.TopK
	return m.like(logits)
}
