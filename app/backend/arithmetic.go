package backend

import (
	"cmp"
	"fmt"

	"sluice/engine/guard"
)

// Line is one line of the guard's arithmetic.
type Line struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Arithmetic says how the guard comes to its limit: for the loaded model, or for one that would be loaded now.
func (b *Backend) Arithmetic() []Line {
	b.guarding.Lock()
	defer b.guarding.Unlock()
	r, _ := b.measure()
	if r == nil {
		return []Line{{"memory", "unavailable"}, {"limit", "the fixed budget"}}
	}
	rules, name := b.rules(b.followed.options, b.Settings(), r.Memory)
	budget := size(rules.Budget)
	if rules.Budget == guard.Preset(name, r.Memory).Budget {
		budget += fmt.Sprintf(" (automatic: %.0f%% of all)", 100*float64(rules.Budget)/float64(r.Total))
	}
	limit, swap := min(rules.Budget, rules.Room(r)), "no added swap"
	if b.ward != nil {
		limit = b.ward.allowed.Limit
	}
	if rules.SwapAllowed > 0 {
		swap = size(rules.SwapAllowed) + " of added swap"
	}
	return []Line{
		{"memory", fmt.Sprintf("%s available of %s", size(r.Available), size(r.Total))},
		{"pressure", cmp.Or(string(r.Pressure), "unavailable")},
		{"compressor", inUse(r.Compressor)},
		{"swap", inUse(r.Swap)},
		{"guard", fmt.Sprintf("%s: leaves %s free, and allows %s", cmp.Or(name, "the budget alone"), size(rules.LeaveFree), swap)},
		{"budget", budget},
		{"room", describeRoom(r, rules)},
		{"limit", size(limit) + " (at most the budget and the room)"},
	}
}

func inUse(bytes *int64) string {
	if bytes == nil {
		return "unavailable"
	}
	return size(*bytes) + " in use"
}

func describeRoom(r *Reading, rules guard.Rules) string {
	room := size(rules.Room(r))
	if rules.Room(r) <= 0 {
		room = "nothing"
	}
	return fmt.Sprintf("%s held + %s available - %s left free = %s", size(r.Held), size(r.Available), size(rules.LeaveFree), room)
}

// describeScarcity ends the refusal of a model that fits its budget, but not the limit.
func describeScarcity(r *Reading, rules guard.Rules, limit int64) string {
	text := describeRoom(r, rules)
	if limit < rules.Room(r) {
		text += ", less a part because the system reports memory pressure"
	}
	if text += ". Close other programs"; rules.LeaveFree > 0 {
		text += ", or leave less free (--guard dedicated)"
	}
	return text
}

// describeCause starts a sentence about an order. The user has ruled if the budget or the guard has just changed.
func describeCause(v guard.Verdict, r *Reading, rules guard.Rules, ruled bool) string {
	switch {
	case ruled:
		return fmt.Sprintf("The budget is now %s, with %s to be left free", size(rules.Budget), size(rules.LeaveFree))
	case v.Cause == guard.Unmeasured:
		return "Memory cannot be measured"
	}
	figures := size(r.Available) + " is available"
	if rules.LeaveFree > 0 {
		figures += ", and " + size(rules.LeaveFree) + " is to be left free"
	}
	switch {
	case v.Unload:
		return fmt.Sprintf("The machine is still short of memory (%s)", figures)
	case v.Cause == guard.Scarce:
		return fmt.Sprintf("Other programs are taking memory (%s)", figures)
	case v.Cause == guard.Pressed:
		return fmt.Sprintf("The system reports memory pressure (%s)", figures)
	case v.Cause == guard.Compressing:
		return fmt.Sprintf("The system's compressor grew by %s (%s)", size(v.Growth), figures)
	case v.Cause == guard.Swapping:
		return fmt.Sprintf("Swap grew by %s more than is allowed (%s)", size(v.Growth), figures)
	}
	return fmt.Sprintf("There is room again (%s)", figures)
}
