package engine

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"sluice/engine/generate"
)

// offer is what a machine brings to a split.
type offer struct {
	Budget, Runtime int64
	Backend         string
	ChunkTokens     int
	Numerics        string
}

// plan is how a split is cut.
type plan struct {
	Ends     []int    // of each machine's layers
	Numerics []string // each machine's, since its states depend on the bits of those before it
}

func (p *plan) rangeOf(rank int) (first, end int) {
	if rank > 0 {
		first = p.Ends[rank-1]
	}
	return first, p.Ends[rank]
}

// takeRange agrees on the ranges with the other machines, and leaves the model only this one's layers.
func (m *Model) takeRange(ctx context.Context, options Options) (err error) {
	whole := newPlanner(m.layout, m.backend, options)
	own := offer{options.Budget, whole.runtime, m.backend.Name(), m.backend.ChunkTokens(), m.backend.Numerics()}
	if m.split.progress = options.Progress; m.leads() {
		err = m.split.makePlan(ctx, &whole, own)
	} else {
		err = m.split.awaitPlan(ctx, own)
	}
	if err != nil {
		return err
	}
	m.keepOnly(m.split.plan.rangeOf(m.split.rank))
	m.key += fmt.Sprintf(" part %d of %v %q", m.split.rank, m.split.plan.Ends, m.split.plan.Numerics)
	return nil
}

func (s *Split) makePlan(ctx context.Context, whole *planner, own offer) error {
	answer, _, err := s.call(ctx, (&call{Offers: []offer{own}}).message(), nil)
	if err != nil {
		return err
	}
	if len(answer.Offers) != len(s.hosts) {
		return errGarbled
	}
	for rank, o := range answer.Offers {
		if o.Backend != own.Backend || o.ChunkTokens != own.ChunkTokens {
			return fmt.Errorf("%s runs on the %s backend in chunks of %d tokens, but %s on the %s backend in chunks of %d: "+
				"give every machine the same --backend", s.hosts[0], own.Backend, own.ChunkTokens, s.hosts[rank], o.Backend, o.ChunkTokens)
		}
		s.plan.Numerics = append(s.plan.Numerics, o.Numerics)
	}
	if s.plan.Ends, err = whole.cut(answer.Offers, s.hosts); err != nil {
		return err
	}
	_, _, err = s.call(ctx, (&call{Plan: &s.plan}).message(), nil)
	return err
}

func (s *Split) awaitPlan(ctx context.Context, own offer) error {
	for {
		c, _, err := s.next(ctx)
		if err != nil {
			return err
		}
		if c.Plan != nil {
			s.plan = *c.Plan
			s.ring.Pass(c.message())
			return nil
		}
		c.Offers = append(c.Offers, own)
		s.ring.Pass(c.message())
	}
}

// cut gives each machine at least one layer, and returns where each one's end. Of the cuts in which every machine can run,
// it takes the one whose fullest machine wants the least of its budget to hold all of its weights. That leaves the runtime
// out, which differs a little between runs, so that the same budgets give the same ranges and find their cached prefixes.
func (p *planner) cut(offers []offer, hosts []string) ([]int, error) {
	l, n := p.layout, p.fresh(leastContext, 0)
	layers := len(l.decoder.Blocks)
	if len(offers) > layers {
		return nil, fmt.Errorf("%s has %d layers, which is too few for %d machines: name fewer hosts", l.pack.Name, layers, len(offers))
	}
	all, least := p.layerTotals(n)
	ends := l.weightBytes(p.costs, &l.decoder.Input) + l.weightBytes(p.costs, &l.decoder.Output)
	working := p.workingBytes(n) + messageCopies*valueBytes*int64(n.pass*l.decoder.Width())
	fullness := func(rank, first, end int) float64 {
		fixed := working
		if rank == 0 {
			fixed += ends
		}
		if offers[rank].Runtime+fixed+least[end]-least[first] > offers[rank].Budget {
			return math.Inf(1)
		}
		return float64(fixed+all[end]-all[first]) / float64(offers[rank].Budget)
	}
	if cut := evenCut(len(offers), layers, fullness); cut != nil {
		return cut, nil
	}
	var budgets []string
	needed := ends + least[layers]
	for rank, o := range offers {
		budgets, needed = append(budgets, fmt.Sprintf("%s MiB on %s", mib(o.Budget), hosts[rank])), needed+o.Runtime+working
	}
	return nil, fmt.Errorf("the budgets (%s) do not hold %s, which needs at least %s MiB in all, %s of them on the first machine: "+
		"raise them (--budget)", strings.Join(budgets, ", "), l.pack.Name, mib(needed), mib(offers[0].Runtime+working+ends+least[1]))
}

// layerTotals returns the memory of the layers before each, with all their experts and with the fewest.
func (p *planner) layerTotals(n need) (all, least []int64) {
	all, least = []int64{0}, []int64{0}
	for index, block := range p.layout.decoder.Blocks {
		fixed := p.layout.weightBytes(p.costs, &block.Weights) + block.StateBytes(p.costs, n.context)
		var slot, count int64
		if block.MoE != nil {
			slot, count = p.costs.SlotBytes(p.layout.experts[index]), int64(block.MoE.Experts.Count)
		}
		all, least = append(all, all[index]+fixed+count*slot), append(least, least[index]+fixed+min(count, leastSlots)*slot)
	}
	return all, least
}

// evenCut cuts layers into ranges that are not empty, with the least greatest cost, and of those with the least sum of
// squares. It returns their ends, or nil if every cut has an infinite cost.
func evenCut(ranges, layers int, cost func(rank, first, end int) float64) []int {
	type cut struct {
		ends           []int
		worst, squares float64
	}
	best := map[int]cut{0: {}} // by where the ranges so far end
	for rank := range ranges {
		next := map[int]cut{}
		for end := rank + 1; end <= layers; end++ {
			for first := rank; first < end; first++ {
				before, reached := best[first]
				c := cost(rank, first, end)
				if !reached || math.IsInf(c, 1) {
					continue
				}
				this := cut{worst: max(before.worst, c), squares: before.squares + c*c}
				if rival, exists := next[end]; !exists || this.worst < rival.worst || this.worst == rival.worst && this.squares < rival.squares {
					this.ends = append(slices.Clone(before.ends), end)
					next[end] = this
				}
			}
		}
		best = next
	}
	return best[layers].ends
}

// meet ends the loading of a split: the first machine learns how the others fared. One that failed stays until it has heard.
func (m *Model) meet(ctx context.Context, failed error) error {
	s := m.split
	if m.leads() {
		if failed != nil {
			return failed
		}
		defer context.AfterFunc(ctx, s.Close)() // since a machine that is loading hears no cancel
		tell(s.progress, generate.Progress{Stage: "waiting for the other machines"})
		_, _, err := s.call(ctx, (&call{Ready: true}).message(), nil)
		return err
	}
	c, _, err := s.next(ctx)
	if err != nil {
		return err
	}
	if failed == nil {
		m.lowerBudgetTokens(c)
	} else if c.Failure == nil {
		c.Failure = &failure{Rank: s.rank, Message: failed.Error()}
	}
	if s.ring.Pass(c.message()); failed != nil {
		_, _, _ = s.next(ctx) // which ends with the split
	}
	return failed
}

func (m *Model) lowerBudgetTokens(c *call) {
	if own := max(m.BudgetTokens(), 1); c.BudgetTokens == 0 || own < c.BudgetTokens {
		c.BudgetTokens = own
	}
}
