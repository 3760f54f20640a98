package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"sluice/app/api/internal/exchange"
	"sluice/app/backend"
)

// visit is the server, as one request sees it: an [exchange.Host].
type visit struct {
	*Server
	w     http.ResponseWriter
	r     *http.Request
	began time.Time

	seated  bool
	held    int64  // of the queue's bytes for bodies
	summary string // for the log
}

func (v *visit) sit(ctx context.Context) (err error) {
	if !v.seated {
		err = v.queue.enter(ctx)
		v.seated = err == nil
	}
	return err
}

// leave gives back what the request holds. The last to go has its garbage returned, since the budget counts that.
func (v *visit) leave() {
	v.queue.bodies.Release(v.held)
	if !v.seated {
		return
	}
	if v.queue.leave(); v.queue.inside.Load() == 0 {
		go debug.FreeOSMemory()
	}
}

// Models leaves out those that cannot be opened.
func (v *visit) Models() (usable []exchange.Model, err error) {
	models, err := v.backend.Models()
	loaded := v.backend.Status().Loaded
	for _, model := range models {
		if info, err := v.backend.Info(model.Name); err == nil {
			usable = append(usable, exchange.Model{Name: model.Name, Imported: info.Imported})
			if loaded != nil && loaded.Name == model.Name {
				usable[len(usable)-1].ContextTokens = loaded.BudgetTokens
			}
		}
	}
	return usable, err
}

// choose compares a name with the library's, and does nothing else with it, so it can be neither a path nor a download.
func (v *visit) choose(name string) (string, error) {
	if loaded := v.backend.Status().Loaded; loaded != nil && loaded.Name == name {
		return name, nil
	}
	models, err := v.backend.Models()
	if err != nil {
		return "", err
	}
	var names []string
	for _, model := range models {
		names = append(names, model.Name)
	}
	if slices.Contains(names, name) {
		return name, nil
	}
	if standIn, _ := v.options.current(); slices.Contains(names, standIn) {
		return standIn, nil
	}
	refusal := exchange.Invalid("model", "the library has no model %.100q: choose from %s, add one with `sluice import`, "+
		"or have one answer for any name (--model, or the window's API page)",
		name, cmp.Or(strings.Join(names, ", "), "none so far"))
	refusal.Status, refusal.Code = http.StatusNotFound, "model_not_found"
	return "", refusal
}

// admit refuses what it can at once, and then waits for the request's turn.
func (v *visit) admit(ctx context.Context, name string, request *backend.Request) (model string, guest backend.Guest, err error) {
	model, err = v.choose(name)
	if err = cmp.Or(err, request.Validate()); err == nil {
		err = v.sit(ctx)
	}
	_, options := v.options.current()
	return model, v.backend.Guest(model, options), err
}

func (v *visit) Reply(ctx context.Context, name string, request backend.Request, observer backend.Observer) (*backend.Result, error) {
	model, guest, err := v.admit(ctx, name, &request)
	if err != nil {
		return nil, err
	}
	observer.Progress = func(read backend.Progress) { v.metrics.progress.Set(float64(read.Done) / float64(max(read.Total, 1))) }
	defer v.metrics.progress.Set(0)
	before := v.backend.Status().Loaded
	result, err := guest.Generate(ctx, request, observer)
	if loaded := v.backend.Status().Loaded; loaded != nil && (before == nil || before.Name != loaded.Name) {
		v.log(strings.Join(append([]string{"Loaded " + loaded.Name + "."}, loaded.Notes...), " "))
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	v.metrics.countReply(model, result)
	v.summary = fmt.Sprintf("%s: %d tokens in (%d cached), %d out", model, result.PromptTokens, result.ReusedPrefixTokens, len(result.TokenIDs))
	return result, nil
}

func (v *visit) Count(ctx context.Context, name string, request backend.Request) (int, error) {
	_, guest, err := v.admit(ctx, name, &request)
	if err != nil {
		return 0, err
	}
	tokens, err := guest.CountTokens(ctx, request)
	return tokens, cmp.Or(context.Cause(ctx), err)
}
