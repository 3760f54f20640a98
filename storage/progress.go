package storage

import "sync"

// Progress is how far a stage of an import or a check has come. Calls never overlap, and within a stage Done only
// grows. Total is zero for a stage that has no measure.
type Progress struct {
	Stage string `json:"stage"`
	Done  int64  `json:"done"`  // bytes, unless the reporter says otherwise
	Total int64  `json:"total"` // 0 if unknown
}

// meter reports one stage's progress from any goroutine.
type meter struct {
	report func(Progress) // may be nil
	mu     sync.Mutex     // guards state, and orders the calls of report
	state  Progress
}

func startMeter(report func(Progress), stage string, total int64) *meter {
	m := &meter{report: report, state: Progress{Stage: stage, Total: total}}
	m.add(0)
	return m
}

func (m *meter) add(bytes int64) {
	if m.report == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.Done += bytes
	m.report(m.state)
}
