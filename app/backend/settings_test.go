package backend

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// putFile writes a file and the folders above it.
func putFile(t *testing.T, path, text string) string {
	t.Helper()
	noError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	noError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestSettingsOutliveTheBackendAndLoseNoChange(t *testing.T) {
	home := t.TempDir()
	if s := openAt(t, home, executable).Settings(); s.Hotkey != "alt+space" || s.Appearance != "system" || s.Folders == nil {
		t.Errorf("the defaults are %+v", s)
	}
	var all sync.WaitGroup
	for range 12 {
		b := openAt(t, home, executable)
		all.Go(func() { must(b.ChangeSettings(func(s *Settings) { s.Budget, s.Hotkey = s.Budget+1, "" })) })
	}
	all.Wait()
	b := openAt(t, home, executable)
	after, err := b.ChangeSettings(func(s *Settings) { s.Budget, s.Appearance = 99, "sepia" })
	if wantError(t, err, "sepia", "light or dark"); after.Budget != 12 || after.Hotkey != "" || !reflect.DeepEqual(after, b.Settings()) {
		t.Errorf("the settings are %+v", after)
	}
}

// testdata/settings-version1.json is as the first release wrote it, and may not change.
func TestVersionOneSettingsStillOpen(t *testing.T) {
	b := openAt(t, t.TempDir(), executable)
	putFile(t, b.settingsFile(), string(must(os.ReadFile("testdata/settings-version1.json"))))
	want := Settings{
		Model: "olmoe", Budget: 8 << 30, Folders: []string{"/Volumes/Grün/Models"}, ImportFolder: "/Volumes/Grün/Models",
		Hotkey: "ctrl+space", Appearance: "dark", Expanded: true,
		Guard: "balanced", IdleMinutes: 30, PrefixCache: DefaultPrefixCache, Sink: DefaultSink, RemoteCache: DefaultRemoteCache,
		API: APISettings{Origins: []string{}, Hosts: []string{}},
	}
	if got := b.Settings(); !reflect.DeepEqual(got, want) || len(b.Notices()) > 0 {
		t.Errorf("got %+v, with the notices %q", got, b.Notices())
	}
}

func TestSettingsAreTheSameHoweverTheyWereSaved(t *testing.T) {
	const clean = "{\"version\": 1,\n\"model\": \"grün\", \"folders\": null}"
	b := openAt(t, t.TempDir(), executable)
	for _, saved := range []string{
		clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
	} {
		putFile(t, b.settingsFile(), saved)
		if s := b.Settings(); s.Model != "grün" || s.Hotkey != "alt+space" || s.Folders == nil || len(b.Notices()) > 0 {
			t.Errorf("%q gave %+v and %q", saved, s, b.Notices())
		}
	}
}

func TestDamagedSettingsAreKeptAside(t *testing.T) {
	for _, damaged := range []string{"", `{"model": "a`, `{"budget": "lots"}`, `{"budget": -1}`} {
		b := openAt(t, t.TempDir(), executable)
		putFile(t, b.settingsFile(), damaged)
		b.Settings()
		must(b.ChangeSettings(func(s *Settings) { s.Expanded = true }))
		aside := must(filepath.Glob(b.settingsFile() + ".damaged-*"))
		if len(aside) != 1 || string(must(os.ReadFile(aside[0]))) != damaged || len(b.Notices()) != 1 ||
			!strings.Contains(b.Notices()[0], aside[0]) || !b.Settings().Expanded {
			t.Errorf("%q left %q, with the notices %q", damaged, aside, b.Notices())
		}
	}
}

func TestNewerSettingsAreNotOverwritten(t *testing.T) {
	const newer = `{"version": 2, "budget": "elastic"}`
	b := openAt(t, t.TempDir(), executable)
	putFile(t, b.settingsFile(), newer)
	_, err := b.ChangeSettings(func(s *Settings) { s.Expanded = true })
	if wantError(t, err, "newer Sluice"); string(must(os.ReadFile(b.settingsFile()))) != newer || len(b.Notices()) != 1 {
		t.Errorf("the file changed, or the notices are %q", b.Notices())
	}
}

func TestBadMemorySettingsAreRefused(t *testing.T) {
	b := openAt(t, t.TempDir(), executable)
	for remedy, change := range map[string]func(*Settings){
		"dedicated or custom": func(s *Settings) { s.Guard = "" },
		"sizes from 0":        func(s *Settings) { s.LeaveFree = -1 },
		"0 for never":         func(s *Settings) { s.IdleMinutes = 1 << 40 },
		"turn it off":         func(s *Settings) { s.PrefixCache = 0 },
		"from 16":             func(s *Settings) { s.Window = 1 },
	} {
		after, err := b.ChangeSettings(change)
		if wantError(t, err, remedy); !reflect.DeepEqual(after, defaultSettings()) {
			t.Errorf("the settings are %+v", after)
		}
	}
}

func TestTheAPIKeyIsKeptInTheSettingsFileAlone(t *testing.T) {
	const key = "31415926535"
	home := t.TempDir()
	b := openAt(t, home, executable)
	if s := b.Settings(); s.API.On || s.APIKey != "" {
		t.Errorf("the defaults are %+v", s)
	}
	must(b.ChangeSettings(func(s *Settings) { s.API, s.APIKey = APISettings{On: true, Hosts: []string{"desk.example"}}, key }))
	must(b.ChangeSettings(func(s *Settings) { s.Expanded = true }))

	s := openAt(t, home, executable).Settings()
	if want := (APISettings{On: true, Origins: []string{}, Hosts: []string{"desk.example"}}); !reflect.DeepEqual(s.API, want) || s.APIKey != key {
		t.Errorf("got %+v, with the key %q", s.API, string(s.APIKey))
	}
	if mode := must(os.Stat(b.settingsFile())).Mode().Perm(); mode != 0o600 {
		t.Errorf("the file's mode is %v", mode)
	}
	for _, damaged := range []string{`{"api_key": ` + key + `}`, `{"api_key": "` + key, `{"api_key": "` + key + `", "budget": -1}`} {
		putFile(t, b.settingsFile(), damaged)
		b.Settings()
	}
	shown := fmt.Sprintf("%v %+[1]v %#[1]v %s %q", s, must(json.Marshal(s)), b.Notices())
	if strings.Contains(shown, key) || len(b.Notices()) != 3 {
		t.Errorf("the key shows, or a notice is missing: %s", shown)
	}
}
