package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"sluice/engine/tensor"
	"sluice/experts"
	"sluice/storage"
)

const (
	mebibyte = 1 << 20

	// leastContext is the conversation that a budget must hold for a model to load at all.
	leastContext = 512
	// leastSlots lets a layer read one expert while it runs another.
	leastSlots = 2
	// everySlot is more slots than any layer has experts.
	everySlot = 1 << 30
	// maxPassTokens is where a longer pass no longer saves reading that would be noticed beside its computing.
	maxPassTokens = 16384

	// headroom is what the processes grow by once they work: garbage, thread stacks and code not yet paged in.
	headroom = 16 * mebibyte
	// bytesPerTextByte covers a request's text while it is passed on, rendered and tokenized.
	bytesPerTextByte = 20
	// measuringSlack is added to the least budget that a refusal names: the footprint differs a little between runs.
	measuringSlack = 4 * mebibyte
)

// need is what must fit beside the weights.
type need struct {
	context int   // tokens of KV
	pass    int   // tokens in a pass
	other   int64 // bytes held by the request's text and by other sessions
}

// planner does the budget's arithmetic. It allocates nothing.
type planner struct {
	layout      *layout
	costs       tensor.Costs
	chunkTokens int
	budget      int64 // what does not fit in it is refused
	most        int64 // what is divided: the budget, or the guard's limit if that is lower
	shapes      savedShapes
	fixedSlots  int
	runtime     int64
	dense       int64
}

func newPlanner(l *layout, backend tensor.Backend, options Options) planner {
	p := planner{
		layout: l, costs: backend, chunkTokens: backend.ChunkTokens(),
		budget: options.Budget, most: options.Budget, fixedSlots: options.Slots, shapes: newSavedShapes(l.decoder, backend),
	}
	p.runtime = l.predictorBytes(options.Predictor)
	if options.Footprint != nil {
		p.runtime += options.Footprint() + headroom
		if backend.Name() != "cpu" { // whose slots are all aligned, so that no read needs a buffer
			p.runtime += experts.MaxReads * storage.ReadBufferBytes
		}
	}
	for _, weights := range l.decoder.AllWeights() {
		p.dense += l.weightBytes(backend, weights)
	}
	return p
}

func (p *planner) stateBytes(tokens int) int64 {
	var total int64
	for _, block := range p.layout.decoder.Blocks {
		total += block.StateBytes(p.costs, tokens)
	}
	return total
}

// scratchBytes allows for each kind of block apart, since a backend may keep what one kind used while another runs.
func (p *planner) scratchBytes(n need) int64 {
	var dense, routed int64
	for index, block := range p.layout.decoder.Blocks {
		work := block.Work()
		work.Tokens, work.Context, work.Expert, work.Reads = n.pass, n.context, p.layout.experts[index], experts.MaxReads
		if block.MoE == nil {
			dense = max(dense, p.costs.ScratchBytes(work))
		} else {
			routed = max(routed, p.costs.ScratchBytes(work))
		}
	}
	return dense + routed + p.layout.messageBytes(n.pass)
}

// workingBytes is the scratch, and the least that cached prefixes need.
func (p *planner) workingBytes(n need) int64 {
	room, buffers := p.shapes.least(n.context)
	return p.scratchBytes(n) + room + buffers
}

// savedRoom returns the room for saved states beside these slots. Beyond their least they get only what no expert wants.
func (p *planner) savedRoom(n need, slots []int) int64 {
	room, _ := p.shapes.least(n.context)
	return room + p.room(n) - p.slotBytes(slots)
}

// slotBytes returns the memory of these slot counts, which are in the order of the pack's expert layers.
func (p *planner) slotBytes(slots []int) int64 {
	var total int64
	for i, layer := range p.layout.expertLayers {
		total += int64(slots[i]) * p.costs.SlotBytes(layer.Expert)
	}
	return total
}

// evenSlots gives each layer this many slots, or one for each expert if it has fewer.
func (p *planner) evenSlots(each int) []int {
	slots := make([]int, len(p.layout.expertLayers))
	for i, layer := range p.layout.expertLayers {
		slots[i] = min(each, len(layer.Checksums))
	}
	return slots
}

func (p *planner) fewestSlots() int { return cmp.Or(p.fixedSlots, leastSlots) }

// room returns what a need leaves for slots.
func (p *planner) room(n need) int64 {
	return p.most - p.runtime - p.dense - p.stateBytes(n.context) - p.workingBytes(n) - n.other
}

// least adds up a need with the fewest slots.
func (p *planner) least(n need) *BudgetError {
	return &BudgetError{
		Model: p.layout.pack.Name, Budget: p.budget, Tokens: n.context, SlotsPerLayer: p.fewestSlots(),
		Runtime: p.runtime + n.other, Dense: p.dense, KV: p.stateBytes(n.context), Scratch: p.workingBytes(n),
		Slots: p.slotBytes(p.evenSlots(p.fewestSlots())),
	}
}

// slotsFor shares the room out evenly among the layers. The fewest slots must fit.
func (p *planner) slotsFor(n need) []int {
	slots := p.evenSlots(p.fewestSlots())
	left := p.room(n) - p.slotBytes(slots)
	for grew := p.fixedSlots == 0; grew; {
		grew = false
		for i, layer := range p.layout.expertLayers {
			if size := p.costs.SlotBytes(layer.Expert); slots[i] < len(layer.Checksums) && size <= left {
				slots[i], left, grew = slots[i]+1, left-size, true
			}
		}
	}
	return slots
}

// passTokens returns how many of the unread tokens one pass may take. A pass reads each missing expert once, so a long
// one is worth up to half the slots' memory; with every expert resident it gains nothing.
func (p *planner) passTokens(n need, unread int) int {
	n.pass = min(unread, p.chunkTokens)
	room := p.room(n)
	all := p.slotBytes(p.evenSlots(cmp.Or(p.fixedSlots, everySlot)))
	streams := slices.ContainsFunc(p.layout.expertLayers, func(layer storage.ExpertLayer) bool {
		return room < all || p.fixedSlots != 0 && p.fixedSlots < len(layer.Checksums)
	})
	keep := max(p.slotBytes(p.evenSlots(p.fewestSlots())), min(room/2, all))
	for streams && n.pass < min(unread, maxPassTokens) {
		longer := n
		if longer.pass = min(unread, n.pass+p.chunkTokens); p.room(longer) < keep {
			break
		}
		n = longer
	}
	return n.pass
}

// BudgetError says that a budget is too small, with the arithmetic. The sizes are bytes.
type BudgetError struct {
	Model         string
	Budget        int64
	Tokens        int // of context
	SlotsPerLayer int

	Runtime, Dense, KV, Scratch, Slots int64
}

// Least returns the smallest budget that would do, in whole MiB.
func (e *BudgetError) Least() int64 { return ((e.sum()+measuringSlack)/mebibyte + 1) * mebibyte }

func (e *BudgetError) sum() int64 { return e.Runtime + e.Dense + e.KV + e.Scratch + e.Slots }

func mib(bytes int64) string { return fmt.Sprintf("%.1f", float64(bytes)/mebibyte) }

// Arithmetic returns the terms and their sum, in words.
func (e *BudgetError) Arithmetic() string {
	terms := []string{
		"dense weights " + mib(e.Dense), fmt.Sprintf("KV for %d tokens %s", e.Tokens, mib(e.KV)),
		"working memory " + mib(e.Scratch), "Sluice itself " + mib(e.Runtime),
	}
	if e.Slots > 0 {
		terms = append(terms, fmt.Sprintf("%d expert slots a layer %s", e.SlotsPerLayer, mib(e.Slots)))
	}
	return strings.Join(terms, " + ") + " = " + mib(e.sum()) + " MiB"
}

func (e *BudgetError) Error() string {
	remedy := ""
	if e.Tokens > leastContext {
		remedy = ", or shorten the conversation"
	}
	return fmt.Sprintf("a budget of %s MiB is too small for %s: %s. Raise the budget to at least %d MiB (--budget %[4]dMiB)%s",
		mib(e.Budget), e.Model, e.Arithmetic(), e.Least()/mebibyte, remedy)
}
