package window

import "sluice/app/backend"

// splits returns the hosts of each model that loads as a split. One whose list cannot be read has none.
func (a *App) splits(models []backend.Model) map[string][]string {
	splits := map[string][]string{}
	for _, model := range models {
		if model.Problem != "" {
			continue
		}
		if hosts, err := a.backend().Split(model.Name); err != nil {
			splits[model.Name] = []string{}
		} else if hosts != nil {
			splits[model.Name] = hosts.Addresses
		}
	}
	return splits
}

// EndSplit has a model load whole, from the next message on. Only `sluice split` sets one up.
func (m *Models) EndSplit(name string) error {
	defer m.app.refresh()
	return m.app.backend().SetSplit(name, nil)
}
