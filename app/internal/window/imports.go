package window

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"sluice/app/backend"
)

// Import is one that is running, has ended since the window opened, or can be resumed.
type Import struct {
	Request  backend.ImportRequest `json:"request"` // without credentials
	Status   string                `json:"status"`  // "running", "paused", "failed" or "done"
	Progress *backend.Progress     `json:"progress"`
	OnDisk   bool                  `json:"on_disk"` // part of it is kept, to resume from
	Error    string                `json:"error"`
	Notes    []string              `json:"notes"`

	asked backend.ImportRequest // with them, until it is done: the backend remembers only those that have worked
}

// shown returns a source without the user, password and query that a URL may hold.
func shown(source string) string {
	if !strings.Contains(source, "://") {
		return backend.ShownSource(source)
	}
	parsed, err := url.Parse(strings.TrimSpace(source))
	if err != nil {
		return "that URL"
	}
	return (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path, RawPath: parsed.RawPath}).String()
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
			imports = append(imports, Import{Request: u.Request, Status: "paused", OnDisk: true, asked: u.Request})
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
	preview, err := m.app.backend().Preview(m.app.ctx, request)
	if err == nil {
		preview.Source = shown(preview.Source)
	}
	return preview, err
}

// Import starts or resumes an import, which the state then follows under the request's name.
func (m *Models) Import(request backend.ImportRequest) (err error) {
	a, name := m.app, request.Name
	if name == "" {
		return errors.New("the model has no name: give it one")
	}
	public := request
	public.Source, public.Key = shown(request.Source), ""
	a.change(func(s *State) {
		if at := slices.IndexFunc(s.Imports, named(name)); at >= 0 && s.Imports[at].running() {
			err = fmt.Errorf("%s is being imported already: wait for it, or choose another name", name)
		} else {
			s.Imports = append(slices.DeleteFunc(s.Imports, named(name)), Import{Request: public, Status: "running", asked: request})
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
				i.Status, i.Notes, i.asked = "done", imported.Notes, i.Request
			case paused:
				i.Status = "paused"
			default:
				i.Status, i.Error = "failed", err.Error()
			}
		})
	})
	return nil
}

// ResumeImport repeats an import of the list, as it was asked for.
func (m *Models) ResumeImport(name string) error {
	m.app.mu.Lock()
	imports := slices.Clone(m.app.state.Imports)
	m.app.mu.Unlock()
	at := slices.IndexFunc(imports, named(name))
	if at < 0 {
		return fmt.Errorf("there is no import of %s to resume: import it again", name)
	}
	return m.Import(imports[at].asked)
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
