package prefix

import (
	"slices"
	"strings"
)

// find returns the entries of one block that are of use to a path.
func (c *Cache) find(p *Path, block int) (found []Entry) {
	group := p.group(block)
	stored := map[string]bool{}
	if store := c.currentStore(); store != nil {
		ids, err := store.List(group)
		for _, id := range ids {
			stored[id] = strings.HasPrefix(id, group)
		}
		c.note(err)
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	for id, h := range c.groups[group] {
		stored[id] = stored[id] || h.added == len(h.parts) && h.unwritten()
	}
	for id, isStored := range stored {
		h := c.groups[group][id]
		e, useful := p.match(id, block)
		e.InMemory, e.Stored = h != nil && h.whole(), isStored
		if useful && (e.InMemory || e.Stored) && !c.unreadable[id] {
			found = append(found, e)
		}
	}
	return found
}

// best returns the best of the entries that pass a test.
func best(entries []Entry, passes func(Entry) bool) (Entry, bool) {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return !passes(e) })
	if len(entries) == 0 {
		return Entry{}, false
	}
	return slices.MaxFunc(entries, better), true
}

// Spans returns the spans that take a path furthest from one position towards another, and where they reach. Each starts
// no later than the one before it stops being shared.
func (c *Cache) Spans(p *Path, from, to int) (spans []Entry, reach int) {
	var found []Entry
	for reach = from; reach < to; {
		if reach == from || reach%blockTokens == 0 {
			found = c.find(p, reach/blockTokens)
		}
		next, ok := best(found, func(e Entry) bool { return e.Kind == Span && e.First <= reach && reach < e.Shared })
		if !ok {
			break
		}
		spans, reach = append(spans, next), next.Shared
	}
	return spans, min(reach, to)
}

// LastCheckpoint returns a path's last checkpoint after one position and no later than another, at a position that is allowed.
func (c *Cache) LastCheckpoint(p *Path, after, until int, allowed func(position int) bool) (Entry, bool) {
	for block := (until - 1) / blockTokens; until > after && block >= after/blockTokens; block-- {
		e, ok := best(c.find(p, block), func(e Entry) bool {
			return e.Kind == Checkpoint && after < e.End && e.End <= until && allowed(e.End)
		})
		if ok {
			return e, true
		}
	}
	return Entry{}, false
}

// CheckpointAt names a path's checkpoint at a position, whether or not it exists.
func (c *Cache) CheckpointAt(p *Path, position int) Entry {
	if e, ok := c.LastCheckpoint(p, position-1, position, func(int) bool { return true }); ok {
		return e
	}
	return p.entry(Checkpoint, 0, position)
}

// Cover returns spans that hold a whole path and no token of any other: those that exist, and new ones for the rest,
// which are cut at this position too. A span that is only partly shared would keep one conversation's text alive in
// another's.
func (c *Cache) Cover(p *Path, cut int) (spans []Entry) {
	var found []Entry
	for at := 0; at < len(p.Tokens); at = spans[len(spans)-1].End {
		if at%blockTokens == 0 {
			found = c.find(p, at/blockTokens)
		}
		next, ok := best(found, func(e Entry) bool { return e.Kind == Span && e.First <= at && at < e.End && e.Shared == e.End })
		if !ok {
			end := min(len(p.Tokens), at+blockTokens-at%blockTokens)
			for _, stop := range []int{cut, p.Exact} {
				if at < stop {
					end = min(end, stop)
				}
			}
			next = p.entry(Span, at, end)
		}
		spans = append(spans, next)
	}
	return spans
}
