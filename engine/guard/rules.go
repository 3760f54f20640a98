package guard

const gibibyte = 1 << 30

// Rules are what the user asks of the guard. The sizes are bytes.
type Rules struct {
	Budget      int64
	LeaveFree   int64 // for other programs
	SwapAllowed int64 // beyond what was in use
}

// Room returns what Sluice could hold and still leave the rest free. It may be negative.
func (rules Rules) Room(r *Reading) int64 { return r.Held + r.Available - rules.LeaveFree }

// The presets.
const (
	Shared    = "shared"
	Balanced  = "balanced"
	Dedicated = "dedicated"
)

// Presets lists the presets, from the one that takes least.
func Presets() []string { return []string{Shared, Balanced, Dedicated} }

// Preset returns a preset's rules for a machine. Any other name gets those of [Balanced].
func Preset(name string, m Memory) Rules {
	rules := Rules{Budget: m.Total / 5 * 4, LeaveFree: min(m.Total/8, 4*gibibyte)}
	switch name {
	case Shared:
		rules = Rules{Budget: m.Total / 2, LeaveFree: min(m.Total/4, 16*gibibyte)}
	case Dedicated:
		rules = Rules{Budget: m.Total / 16 * 15, LeaveFree: min(m.Total/32, gibibyte), SwapAllowed: m.Total / 16}
	}
	if m.GPULimit > 0 {
		rules.Budget = min(rules.Budget, m.GPULimit)
	}
	return rules
}
