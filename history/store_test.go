package history

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Fatalf("got the error %v, want one with %q", err, words)
	}
}

// tested is a store, as one process has it.
type tested struct {
	*Store
	t       testing.TB
	folder  string
	notices []string
}

func openIn(t testing.TB, folder string) *tested {
	s := &tested{t: t, folder: folder}
	s.Store = New(folder, func(sentence string) { s.notices = append(s.notices, sentence) })
	t.Cleanup(s.Close)
	return s
}

func fresh(t testing.TB) *tested {
	folder := filepath.Join(t.TempDir(), "my data?#%41") // which a URI must escape
	check(os.Mkdir(folder, 0o700))
	return openIn(t, folder)
}

func last(thread *Thread) Turn { return thread.Turns[len(thread.Turns)-1] }

// answer asks a question, and finishes its reply with a text.
func (s *tested) answer(q Question, text string) *Thread {
	thread := must(s.Ask(s.t.Context(), q))
	check(s.Finish(s.t.Context(), Turn{ID: last(thread).ID, Content: text, Status: Finished}))
	return must(s.Thread(s.t.Context(), thread.Conversation.ID))
}

func (s *tested) start(question, reply string) *Thread {
	return s.answer(Question{Text: question}, reply)
}

func (s *tested) titles(query string) (titles []string) {
	for _, l := range must(s.List(s.t.Context(), query, 0, 0)) {
		titles = append(titles, l.Title)
	}
	return titles
}

// execute changes the database as another program would.
func (s *tested) execute(statement string) {
	check(s.use(s.t.Context(), func(db *sql.DB) error { _, err := db.Exec(statement); return err }))
}

func (s *tested) exported(format string, ids ...string) string {
	var text strings.Builder
	check(s.Export(s.t.Context(), ids, format, &text))
	return text.String()
}

func (s *tested) imports(text string) (added, skipped int, err error) {
	return s.Import(s.t.Context(), []byte(text), func(Conversation) error { return nil })
}

func (s *tested) keptAside() []string {
	var files []string
	for _, entry := range must(os.ReadDir(s.folder)) {
		if strings.HasPrefix(entry.Name(), "history.damaged-") {
			files = append(files, filepath.Join(s.folder, entry.Name(), "history.db"))
		}
	}
	return files
}

func TestTheFileIsMadeWhenNeededAndIsPrivate(t *testing.T) {
	s := fresh(t)
	if entries := must(os.ReadDir(s.folder)); len(entries) != 0 {
		t.Errorf("an unused history made %v", entries)
	}
	s.start("Hello", "Hi")
	for _, suffix := range []string{"", "-wal"} {
		if mode := must(os.Stat(s.path + suffix)).Mode(); mode != 0o600 {
			t.Errorf("history.db%s has the mode %v", suffix, mode)
		}
	}
	s.Close()
	_, err := s.List(t.Context(), "", 0, 0)
	wantError(t, err, "closed")
}

// testdata/version1.db was made by importing version1.json into the first release's schema. Neither may change.
func TestVersionOneStillOpens(t *testing.T) {
	stored, imported := fresh(t), fresh(t)
	check(os.WriteFile(stored.path, must(os.ReadFile("testdata/version1.db")), 0o600))
	if added, _, err := imported.imports(string(must(os.ReadFile("testdata/version1.json")))); added != 2 || err != nil {
		t.Fatalf("%d were added: %v", added, err)
	}
	if got, want := stored.exported("json"), imported.exported("json"); got != want || len(stored.notices) > 0 {
		t.Errorf("got %s with %q, want %s", got, stored.notices, want)
	}
	for _, query := range []string{"cafe", "夜明", "timetable"} {
		if got := stored.titles(query); !slices.Equal(got, []string{"Gates & <weirs>"}) {
			t.Errorf("%q found %q", query, got)
		}
	}
	stored.answer(Question{Conversation: Conversation{ID: "gates"}, Text: "More"}, "Yes")
}

func TestAMigrationIsWholeOrNothing(t *testing.T) {
	s := fresh(t)
	s.start("Kept", "Yes")
	s.Close()
	released := migrations
	defer func() { migrations = released }()

	migrations = append(slices.Clip(released), `DELETE FROM conversations; no such statement`)
	_, err := openIn(t, s.folder).List(t.Context(), "", 0, 0)
	wantError(t, err, "syntax")
	migrations[len(released)] = `UPDATE conversations SET title = title || '!'`
	for range 2 {
		if got := openIn(t, s.folder).titles(""); !slices.Equal(got, []string{"Kept!"}) {
			t.Errorf("got %q", got)
		}
	}
}

func TestANewerVersionIsRefusedUntouched(t *testing.T) {
	s := fresh(t)
	s.execute(`PRAGMA user_version = 99`)
	s.Close()
	before := must(os.ReadFile(s.path))
	_, err := openIn(t, s.folder).Ask(t.Context(), Question{Text: "Hello"})
	if wantError(t, err, "version 99", "update Sluice"); !bytes.Equal(must(os.ReadFile(s.path)), before) || s.keptAside() != nil {
		t.Error("the file was changed")
	}
}

func TestADamagedDatabaseIsKeptAsideAsItIs(t *testing.T) {
	const page = 4096
	source := fresh(t)
	source.start("First", "Yes")
	source.execute(`PRAGMA wal_checkpoint(TRUNCATE)`)
	source.execute(`UPDATE messages SET model = 'in the log'`)
	sound, log := must(os.ReadFile(source.path)), must(os.ReadFile(source.path+"-wal"))

	s := fresh(t)
	s.Close()
	for i, damaged := range [][]byte{
		[]byte("this is no database, though it is long enough for a header"),
		{},
		sound[:2*page],
		append(bytes.Repeat([]byte{7}, 100), sound[100:]...),
		append(slices.Clone(sound[:page]), bytes.Repeat([]byte{7}, len(sound)-page)...),
	} {
		check(errors.Join(os.WriteFile(s.path, damaged, 0o600), os.WriteFile(s.path+"-wal", log, 0o600)))
		s := openIn(t, s.folder)
		if s.start("Second", "Yes"); !slices.Equal(s.titles(""), []string{"Second"}) || len(s.notices) != 1 {
			t.Fatalf("case %d: the history has %q, and the notices are %q", i, s.titles(""), s.notices)
		}
		s.Close()
		aside := s.keptAside()
		named := aside[slices.IndexFunc(aside, func(path string) bool { return strings.Contains(s.notices[0], path) })]
		if len(aside) != i+1 || !bytes.Equal(must(os.ReadFile(named)), damaged) || !bytes.Equal(must(os.ReadFile(named+"-wal")), log) {
			t.Errorf("case %d: %s is not what was there", i, named)
		}
	}
}

func TestDamageFoundLaterMovesEveryProcessOn(t *testing.T) {
	s := fresh(t)
	other, id := openIn(t, s.folder), s.start("First", "Yes").Conversation.ID
	other.execute(`UPDATE messages SET parent = key`)
	wantError(t, s.Export(t.Context(), nil, "json", &bytes.Buffer{}), "damaged", "kept aside")
	s.start("Second", "Yes")
	other.start("Third", "Yes")
	other.Close()
	if _, err := s.Thread(t.Context(), id); !errors.Is(err, ErrNotFound) || len(s.notices) != 1 || len(s.keptAside()) != 1 {
		t.Errorf("got %v, with the notices %q", err, s.notices)
	}
	if got := openIn(t, s.folder).titles(""); !slices.Equal(got, []string{"Third", "Second"}) {
		t.Errorf("the new history has %q", got)
	}
	if got := openIn(t, filepath.Dir(s.keptAside()[0])).titles(""); !slices.Equal(got, []string{"First"}) {
		t.Errorf("the old history has %q", got)
	}
}

func TestManyProcessesAtOnce(t *testing.T) {
	const processes, each = 4, 5
	s := fresh(t)
	var all sync.WaitGroup
	for p := range processes {
		all.Go(func() {
			s := openIn(t, s.folder)
			for i := range each {
				if got := last(s.start(fmt.Sprint("Hello ", p, i), "Hi")); got.Status != Finished {
					t.Errorf("got %+v", got)
				}
			}
			s.Close()
		})
	}
	if all.Wait(); len(s.titles("hi")) != processes*each {
		t.Errorf("the history has %q", s.titles(""))
	}
}
