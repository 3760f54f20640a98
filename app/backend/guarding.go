package backend

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"time"

	"sluice/app/backend/internal/wire"
	"sluice/engine/guard"
)

const (
	keptSamples = 300
	// trafficSeconds is how long the system may still be reclaiming after Sluice has used the page cache.
	trafficSeconds = 3
)

// followed is what the guard goes by.
type followed struct {
	options  LoadOptions // of the last load
	settings Settings
	file     fs.FileInfo     // that the settings came from; nil if there was none
	deleted  map[string]bool // conversations, of which a reply may still be running

	now time.Time // of the last second
}

// ward is a worker under guard.
type ward struct {
	*process
	guard     *guard.Guard
	memory    guard.Memory // as it was last measured
	allowed   wire.Allowance
	prefixCap int64

	unconfirmed []string // deletions that were ordered since it last began to save everything

	last      wire.Standing // at the last second
	traffic   int           // seconds for which Sluice's use of the page cache still counts
	uses      int           // of the backend, when it was last seen in use
	idleSince time.Time
}

// Sample is one second of memory, in bytes. What was not measured is nil.
type Sample struct {
	Time      int64    `json:"time"`      // in Unix milliseconds
	Footprint *int64   `json:"footprint"` // of what the budget covers
	Available *int64   `json:"available"`
	Limit     *int64   `json:"limit"`
	Budget    *int64   `json:"budget"`
	Swap      *int64   `json:"swap"`     // in use, by any program
	HitRate   *float64 `json:"hit_rate"` // while decoding
}

// Samples returns the last five minutes, oldest first.
func (b *Backend) Samples() []Sample {
	b.statusLock.Lock()
	defer b.statusLock.Unlock()
	return append([]Sample{}, b.samples...)
}

func (b *Backend) keepGuard() {
	for {
		select {
		case <-b.closing.Done():
			return
		case now := <-b.config.clock:
			b.tick(now)
		}
	}
}

// tick is the guard's second.
func (b *Backend) tick(now time.Time) {
	b.guarding.Lock()
	defer b.guarding.Unlock()
	b.followed.now = now
	r, problem := b.measure()
	sample := Sample{Time: now.UnixMilli()}
	if r != nil {
		sample.Footprint, sample.Available, sample.Swap = &r.Footprint, &r.Available, r.Swap
	}
	if w := b.ward; w != nil {
		b.statusLock.Lock()
		standing := b.standing
		b.statusLock.Unlock()
		if choices := standing.Choices - w.last.Choices; choices > 0 {
			sample.HitRate = new(max(0, 1-float64(standing.Misses-w.last.Misses)/float64(choices)))
		}
		if w.traffic = max(w.traffic-1, 0); standing.Saved != w.last.Saved || b.imports.Load() > 0 {
			w.traffic = trafficSeconds
		}
		w.last = standing
		b.follow()
		b.judge(r)
		b.considerRest(now)
		sample.Limit, sample.Budget = new(w.allowed.Limit), new(w.allowed.Budget)
	}
	b.changeStatus(func(*Status) {
		b.samples = append(b.samples[max(len(b.samples)+1-keptSamples, 0):], sample)
		b.story.tick(&b.standing, problem)
	})
}

// measure reads the processes that the budget covers. The reading is nil if there is a problem.
func (b *Backend) measure() (*Reading, error) {
	var pids []int
	if b.config.InBudget {
		pids = append(pids, os.Getpid())
	}
	if b.ward != nil {
		pids = append(pids, b.ward.command.Process.Pid)
	}
	r, err := b.config.Probe(pids...)
	if err != nil {
		return nil, err
	}
	return &r, nil
}

// steer changes the options that the guard follows, unless change is nil, and has the model follow them and the settings.
func (b *Backend) steer(change func(*LoadOptions)) {
	b.guarding.Lock()
	defer b.guarding.Unlock()
	if change != nil {
		change(&b.followed.options)
	}
	if b.ward == nil {
		return
	}
	b.follow()
	if rules, _ := b.rules(b.followed.options, b.followed.settings, b.ward.memory); rules != b.ward.guard.Rules() {
		r, _ := b.measure() // the next second tells of a problem
		b.judge(r)
	}
}

// follow takes up what any process has changed: the settings, and the prefixes. It needs a ward.
func (b *Backend) follow() {
	f, w := &b.followed, b.ward
	file, _ := os.Stat(b.settingsFile())
	if (file != nil || f.file != nil) && (!os.SameFile(file, f.file) || !file.ModTime().Equal(f.file.ModTime())) {
		f.file, f.settings = file, b.Settings()
	}
	if wanted := f.options.prefixCap(f.settings); wanted != w.prefixCap {
		w.prefixCap = wanted
		w.order(wire.Order{PrefixCap: &wanted})
	}
	b.collectNotes(b.forget)
}

// startGuarding puts a new worker under guard, and completes the request for its model.
func (b *Backend) startGuarding(p *process, request *wire.Load) error {
	b.guarding.Lock()
	defer b.guarding.Unlock()
	f, w := &b.followed, &ward{process: p}
	f.file, _ = os.Stat(b.settingsFile())
	f.settings, b.ward = b.Settings(), w
	r, problem := b.measure()
	if r != nil {
		w.memory = r.Memory
	}
	rules, name := b.rules(f.options, f.settings, w.memory)
	if rules.Budget == 0 {
		b.ward = nil
		return fmt.Errorf("the available memory cannot be measured (%w): set a budget (--budget)", problem)
	}
	w.guard, w.prefixCap = guard.New(rules), f.options.prefixCap(f.settings)
	w.allowed = wire.Allowance{Budget: rules.Budget, Limit: w.guard.Step(f.now, r, guard.Model{}).Limit}
	request.Allowance, request.PrefixCap = w.allowed, w.prefixCap
	if r != nil {
		request.Scarcity = describeScarcity(r, rules, w.allowed.Limit)
	}
	b.changeStatus(func(*Status) {
		b.workerID, b.story.allowed, b.story.preset = p.command.Process.Pid, w.allowed, name
		b.story.tick(&b.standing, problem)
	})
	return nil
}

// stopGuarding returns the deletions that the worker may not have made.
func (b *Backend) stopGuarding() (unconfirmed []string) {
	b.guarding.Lock()
	defer b.guarding.Unlock()
	if b.ward != nil {
		unconfirmed = b.ward.unconfirmed
	}
	b.ward = nil
	return unconfirmed
}

// judge asks the guard, and passes on what it allows. The reading is nil if the probe failed.
func (b *Backend) judge(r *Reading) {
	w := b.ward
	if r != nil {
		w.memory = r.Memory
	}
	rules, name := b.rules(b.followed.options, b.followed.settings, w.memory)
	if rules.Budget == 0 { // the automatic one, of a machine that has never been measured
		rules.Budget = w.allowed.Budget
	}
	ruled := rules != w.guard.Rules()
	w.guard.SetRules(rules)

	model := guard.Model{Traffic: w.traffic > 0}
	b.statusLock.Lock()
	if s := &b.standing; b.status.Loaded != nil {
		model.Least, model.Holding = s.Least, s.Runtime+s.Dense+s.Experts+s.KV+s.States
	}
	b.statusLock.Unlock()
	if r != nil && model.Holding > 0 {
		model.Holding = max(model.Holding, r.Footprint)
	}
	verdict := w.guard.Step(b.followed.now, r, model)
	allowed := wire.Allowance{Budget: rules.Budget, Limit: verdict.Limit, Unload: verdict.Unload}

	b.changeStatus(func(s *Status) {
		if b.story.preset = name; allowed == w.allowed {
			return
		}
		b.story.order(allowed, &b.standing, ruled, describeCause(verdict, r, rules, ruled))
		if s.Loaded != nil && s.Loaded.Budget != allowed.Budget {
			s.Loaded = new(*s.Loaded)
			s.Loaded.Budget = allowed.Budget
		}
	})
	if allowed != w.allowed {
		w.allowed = allowed
		w.order(wire.Order{Allow: &allowed})
	}
}

// stands takes the worker's word on how its model stands.
func (b *Backend) stands(standing *wire.Standing) {
	b.changeStatus(func(s *Status) {
		before := b.standing
		if b.standing = *standing; s.Loaded == nil {
			return
		}
		b.story.follow(&before, standing)
		if standing.Slots != before.Slots || standing.BudgetTokens != before.BudgetTokens {
			s.Loaded = new(*s.Loaded)
			s.Loaded.ResidentShare, s.Loaded.BudgetTokens = standing.ResidentShare(), standing.BudgetTokens
		}
	})
	if standing.CacheProblem != "" {
		b.notify(fmt.Sprintf("Remote experts could not all be kept in the disk cache, which changes no reply: %s.", standing.CacheProblem))
	}
	if standing.SaveProblem != "" {
		b.notify(fmt.Sprintf("Cached prefixes could not be kept on disk, which changes no reply: %s.", standing.SaveProblem))
	}
}

// considerRest unloads a model that nobody is using, if it is time or if there is no room for it.
func (b *Backend) considerRest(now time.Time) {
	w, minutes := b.ward, b.followed.settings.IdleMinutes
	b.statusLock.Lock()
	status, uses, standing := b.status, b.uses, b.standing
	b.statusLock.Unlock()
	if status.Loaded == nil || status.Activity != "idle" || uses != w.uses || w.idleSince.IsZero() {
		w.uses, w.idleSince = uses, now
	}
	var kind, why string
	switch {
	case status.Loaded == nil:
		return
	case standing.Most <= w.allowed.Budget && w.allowed.Budget < standing.Least:
		kind, why = "budget", fmt.Sprintf("The budget is now %s, and at least %s is needed", size(w.allowed.Budget), size(standing.Least))
	case w.allowed.Unload || standing.Unloaded:
		kind = "unloaded"
	case minutes > 0 && now.Sub(w.idleSince) >= time.Duration(minutes)*time.Minute:
		kind, why = "idle", fmt.Sprintf("Nothing was asked for %d min", minutes)
	default:
		return
	}
	select {
	case b.turn <- struct{}{}:
	default:
		return
	}
	b.background.Go(func() { // the guard goes on while the worker saves
		defer func() { <-b.turn }()
		if b.model != w.process {
			return
		}
		b.dismiss()
		b.changeStatus(func(s *Status) {
			s.Resting = status.Loaded.Name
			b.story.rest(kind, why)
		})
	})
}

// save has the worker finish saving prefixes, once it has heard of every deletion.
func (b *Backend) save(ctx context.Context) (saved Saved, err error) {
	b.steer(nil)
	b.guarding.Lock()
	b.ward.unconfirmed = nil
	b.guarding.Unlock()
	err = b.model.call(ctx, wire.Command{Save: true}, Observer{}, &saved)
	return saved, err
}
