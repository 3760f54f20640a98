package window

import (
	"errors"
	"fmt"
	"slices"

	"sluice/app/backend"
)

// Import is one that is running, has ended since the window opened, or can be resumed.
type Import struct {
	Request  backend.ImportRequest `json:"request"`
	Status   string                `json:"status"` // "running", "paused", "failed" or "done"
	Progress *backend.Progress     `json:"progress"`
	OnDisk   bool                  `json:"on_disk"` // part of it is kept, to resume from
	Error    string                `json:"error"`
	Notes    []string              `json:"notes"`
}

func (i Import) running() bool { return i.Status == "running" }

func named(name string) func(Import) bool {
	return func(i Import) bool { return i.Request.Name == name }
}

// withUnfinished brings the list into line with what is on disk.
func withUnfinished(imports []Import, unfinished []backend.Unfinished) []Import {
	for i := range imports {
		kept := slices.ContainsFunc(unfinished, func(u backend.Unfinished) bool { return u.Request.Name == imports[i].Request.Name })
		if imports[i].OnDisk && !kept && imports[i].Status == "paused" { // finished or removed by the command
			imports[i].Status = ""
		}
		imports[i].OnDisk = kept
	}
	imports = slices.DeleteFunc(imports, func(i Import) bool { return i.Status == "" })
	for _, u := range unfinished {
		if !slices.ContainsFunc(imports, named(u.Request.Name)) {
			imports = append(imports, Import{Request: u.Request, Status: "paused", OnDisk: true})
		}
	}
	return imports
}

// Offers are models that the user could import.
type Offers struct {
	Suggested []backend.Candidate `json:"suggested"`
	Found     []backend.Candidate `json:"found"`
}

// Offers lists the suggested models, and those that other programs have downloaded.
func (m *Models) Offers() (Offers, error) {
	found, err := m.app.backend().Discover(m.app.ctx)
	return Offers{Suggested: m.app.backend().Suggestions(), Found: found}, err
}

// PickSource asks for a model's folder.
func (m *Models) PickSource() (string, error) {
	return m.app.desktop.PickFolder("Choose a model's folder")
}

// Preview says what an import would make.
func (m *Models) Preview(request backend.ImportRequest) (*backend.Preview, error) {
	return m.app.backend().Preview(m.app.ctx, request)
}

// Import starts or resumes an import, which the state then follows under the request's name.
func (m *Models) Import(request backend.ImportRequest) (err error) {
	a, name := m.app, request.Name
	if name == "" {
		return errors.New("the model has no name: give it one")
	}
	a.change(func(s *State) {
		if at := slices.IndexFunc(s.Imports, named(name)); at >= 0 && s.Imports[at].running() {
			err = fmt.Errorf("%s is being imported already: wait for it, or choose another name", name)
		} else {
			s.Imports = append(slices.DeleteFunc(s.Imports, named(name)), Import{Request: request, Status: "running"})
		}
	})
	if err != nil {
		return err
	}
	update := func(edit func(*Import)) {
		a.change(func(s *State) { edit(&s.Imports[slices.IndexFunc(s.Imports, named(name))]) })
	}
	ctx, forget := a.cancellable("import " + name)
	a.spawn(func() {
		imported, err := a.backend().Import(ctx, request, paced(func(p backend.Progress) {
			update(func(i *Import) { i.Progress = &p })
		}))
		paused := ctx.Err() != nil
		forget()
		a.refresh() // so that the model is listed by the time that its import reads done
		update(func(i *Import) {
			switch {
			case err == nil:
				i.Status, i.Notes = "done", imported.Notes
			case paused:
				i.Status = "paused"
			default:
				i.Status, i.Error = "failed", err.Error()
			}
		})
	})
	return nil
}

// PauseImport stops an import, and keeps what it has downloaded.
func (m *Models) PauseImport(name string) { m.app.cancel("import " + name) }

// DismissImport takes an import that is not running off the list, and deletes its unfinished files.
func (m *Models) DismissImport(name string) error {
	a := m.app
	a.change(func(s *State) {
		s.Imports = slices.DeleteFunc(s.Imports, func(i Import) bool { return named(name)(i) && !i.running() })
	})
	defer a.refresh()
	return a.backend().DiscardUnfinished(name)
}
