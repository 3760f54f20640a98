package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"sluice/engine/generate"
)

const (
	// specimenLayers is the period of most hybrid models' layers, and more weights than a processor's cache holds.
	specimenLayers = 4
	// A specimen's prompt is as long as the longest chunk worth trying, or is halved until the budget has room for it.
	longestSpecimen, shortestSpecimen = 1024, 128
	// specimenReply is the tokens after the prompt. The first only warms up.
	specimenReply = 1 + 32
	// specimenCopies of the activations count against the budget: the input, the output, the caller's copy, and its garbage.
	specimenCopies = 5
)

// Specimen is a few layers from the middle of a model, with the activations that reached them on a text. It runs them
// again and again under any [Tuning]. Those layers get all the slots that the budget has, so a model need not fit in
// memory. Until it is closed the model must do nothing else.
type Specimen struct {
	session    *Session
	loaded     Tuning
	first, end int // blocks

	tokens []int32
	prompt int // of those, which are read in chunks

	width          int
	input, outputs []float32 // [tokens, width]

	least  int64 // that it runs in as the model was loaded
	primed bool  // the states are those of the prompt, read in that way
}

// Capture runs the model over a text, which it repeats if it is short. The progress may be nil.
func (m *Model) Capture(ctx context.Context, text string, progress func(generate.Progress)) (*Specimen, error) {
	tokens, err := m.codec.EncodeText(text)
	if err != nil {
		return nil, err
	}
	if len(m.decoder.Blocks) < 2 || m.decoder.Context < shortestSpecimen+specimenReply {
		return nil, fmt.Errorf("%s is too small to tune: that takes 2 layers and a context of %d tokens", m.pack.Name, shortestSpecimen+specimenReply)
	}
	sp := &Specimen{session: m.NewSession(), loaded: m.tuning, width: max(m.decoder.Streams, 1) * m.decoder.Hidden}
	sp.session.progress = progress
	m.takeOrders()
	sp.fit()
	count := sp.prompt + specimenReply
	sp.tokens = slices.Repeat(tokens, count/max(len(tokens), 1)+1)
	sp.tokens = sp.tokens[:min(count, len(sp.tokens))]
	if err = m.checkTokens(sp.tokens); err == nil {
		err = sp.capture(ctx)
	}
	if err != nil {
		sp.Close()
		return nil, err
	}
	return sp, nil
}

// fit chooses the prompt's length, and as many layers as leave half of the spare memory for values that need more.
func (sp *Specimen) fit() {
	m := sp.session.model
	var layerBytes int64
	for _, layer := range m.expertLayers {
		layerBytes = max(layerBytes, int64(len(layer.Checksums))*m.backend.SlotBytes(layer.Expert))
	}
	spareWith := func(prompt int) int64 {
		sp.prompt, sp.session.textBytes = prompt, int64(specimenCopies*(prompt+specimenReply)*sp.width*4)
		sp.least = m.memory.least(sp.need()).sum()
		return m.memory.most - sp.least
	}
	wanted := min(2*layerBytes, spareWith(shortestSpecimen)/2)
	spare := spareWith(longestSpecimen)
	for sp.prompt > shortestSpecimen && (spare < wanted || sp.prompt+specimenReply > m.decoder.Context) {
		spare = spareWith(sp.prompt / 2)
	}
	blocks := len(m.decoder.Blocks)
	count := max(1, min(specimenLayers, blocks-1, int(spare/2/max(layerBytes, 1))))
	sp.first = max(1, (blocks-count)/2)
	sp.end = sp.first + count
}

func (sp *Specimen) need() need { return sp.session.need(sp.prompt+specimenReply, sp.prompt) }

// capture copies each pass's activations when it reports that they have reached the first layer.
func (sp *Specimen) capture(ctx context.Context) (err error) {
	s := sp.session
	if err := s.model.obeying(func() error { return s.makeRoom(ctx, len(sp.tokens), 1) }); err != nil {
		return err
	}
	sp.input, sp.outputs = make([]float32, len(sp.tokens)*sp.width), make([]float32, len(sp.tokens)*sp.width)
	progress := s.progress
	defer func() { s.progress = progress }()
	s.progress = func(p generate.Progress) {
		if s.pending != nil && s.pending.layer == sp.first {
			err = cmp.Or(err, sp.readHidden(s.pending, sp.input))
		}
		if progress != nil {
			progress(p)
		}
	}
	failure := sp.readWhole(ctx)
	return cmp.Or(failure, err)
}

// readWhole takes all the tokens through the whole model, and saves nothing.
func (sp *Specimen) readWhole(ctx context.Context) error {
	s := sp.session
	sp.reset()
	return s.read(ctx, reading{tokens: sp.tokens, prompt: len(sp.tokens), uncached: true, resumed: func(int) { s.forgotten = true }})
}

// readHidden copies the activations of the pass that follows the session's tokens to their place in values.
func (sp *Specimen) readHidden(p *pass, values []float32) error {
	values = values[len(sp.session.tokens)*sp.width:]
	for _, x := range p.hidden {
		if err := sp.session.model.backend.Read(x, values); err != nil {
			return err
		}
		rows, _ := x.Shape()
		values = values[rows*sp.width:]
	}
	return nil
}

func (sp *Specimen) reset() {
	sp.session.reset()
	sp.primed = false
}

// Layers returns how many layers it has.
func (sp *Specimen) Layers() int { return sp.end - sp.first }

// Tokens returns the length of its prompt.
func (sp *Specimen) Tokens() int { return sp.prompt }

// Slots returns the most slots that the budget gives one of its layers, or 0 if none has experts.
func (sp *Specimen) Slots() (most int) {
	for i, count := range sp.slots(sp.need()) {
		if sp.has(sp.session.model.expertLayers[i].Layer) {
			most = max(most, count)
		}
	}
	return most
}

func (sp *Specimen) has(block int) bool { return sp.first <= block && block < sp.end }

// slots shares the room among the specimen's layers, and leaves the others the fewest.
func (sp *Specimen) slots(n need) []int {
	p := &sp.session.model.memory
	slots := p.evenSlots(p.fewestSlots())
	share := max(p.room(n)-p.slotBytes(slots), 0) / int64(sp.Layers())
	for i, layer := range p.layout.expertLayers {
		if sp.has(layer.Layer) {
			slots[i] = min(len(layer.Checksums), slots[i]+int(share/p.costs.SlotBytes(layer.Expert)))
		}
	}
	return slots
}

// makeRoom is [Session.makeRoom] with those slots. It refuses a tuning that the model could not be loaded with, and
// waits for the guard only if the model would as it was loaded.
func (sp *Specimen) makeRoom(ctx context.Context, fill bool) error {
	s, m, n := sp.session, sp.session.model, sp.need()
	if least := m.memory.least(m.memory.fresh(leastContext, 0)); least.sum() > m.memory.budget {
		return least
	}
	if least := m.memory.least(n); least.sum() > m.memory.budget || least.sum() > m.memory.most && sp.least <= m.memory.most {
		return least
	}
	if !m.mayRun(n) {
		return s.pause(ctx, n)
	}
	if m.status.Most != m.memory.most || m.status.Phase != Running {
		defer m.report()
	}
	defer m.reportIfDue()
	m.need, m.status.Most, m.status.Phase = n, m.memory.most, Running
	wanted := sp.slots(n)
	return m.control.untilShrunk(ctx, func(ctx context.Context) error {
		m.shedSaved(ctx, 0, true)
		if err := m.resize(ctx, wanted, func(now, wanted int) bool { return wanted < now }); err != nil {
			return err
		}
		if err := m.loadDense(ctx); err != nil {
			return err
		}
		if err := s.reserve(n.context); err != nil {
			return err
		}
		defer m.backend.ReleaseScratch()
		return m.resize(ctx, wanted, func(now, wanted int) bool { return fill || now != wanted })
	})
}

// Close leaves the model tuned as it was loaded.
func (sp *Specimen) Close() {
	sp.session.Close()
	_ = sp.session.model.tune(sp.loaded) // which it has taken before
}
