package backend

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"sluice/engine/guard"
	"sluice/storage"
)

const (
	// settingsVersion is the version of settings.json that this build writes.
	settingsVersion = 1

	// customGuard stands in place of a preset, for the user's own figures.
	customGuard    = "custom"
	maxIdleMinutes = 7 * 24 * 60
	maxSize        = 1 << 50 // keeps the guard's sums from overflowing
)

// Settings are the user's choices. Every Sluice process of a data folder shares them.
type Settings struct {
	Model        string   `json:"model"`         // the last one chosen
	Budget       int64    `json:"budget"`        // the window's, in bytes; 0 for automatic
	Folders      []string `json:"folders"`       // of the library, beyond the default; see [Backend.AddFolder]
	ImportFolder string   `json:"import_folder"` // the one of them that imports go to; "" for the default
	Hotkey       string   `json:"hotkey"`        // "" for none
	Appearance   string   `json:"appearance"`    // "system", "light" or "dark"
	Expanded     bool     `json:"expanded"`      // a full window rather than a panel

	Guard          string `json:"guard"`            // a preset, or "custom"
	LeaveFree      int64  `json:"leave_free"`       // bytes, for a custom guard
	SwapAllowed    int64  `json:"swap_allowed"`     // likewise
	IdleMinutes    int    `json:"idle_minutes"`     // after which a model is unloaded; 0 for never
	PrefixCache    int64  `json:"prefix_cache"`     // the most that cached prefixes take on disk, in bytes
	PrefixCacheOff bool   `json:"prefix_cache_off"` // they are neither read from the disk nor written to it
	Sink           int    `json:"sink"`             // tokens; only with a window
	Window         int    `json:"window"`           // tokens of bounded KV, which is lossy; 0 for none

	RemoteCache    int64 `json:"remote_cache"`     // the most that the experts of remote models take on disk, in bytes
	RemoteCacheOff bool  `json:"remote_cache_off"` // they are neither read from the disk nor written to it

	API    APISettings `json:"api"`
	APIKey Secret      `json:"-"` // so that only settings.json holds it; "" for none
}

// APISettings say how the window serves the local API. The server judges them, so a bad one costs no other setting.
type APISettings struct {
	On       bool     `json:"on"`
	Listen   string   `json:"listen"` // HOST:PORT; "" for the default
	Origins  []string `json:"origins"`
	Hosts    []string `json:"hosts"`
	Fallback bool     `json:"fallback"` // a request for an unknown model gets the chosen one
}

// Secret is a text that does not show when it is printed.
type Secret string

// Format prints the same for every secret and verb.
func (Secret) Format(out fmt.State, _ rune) { fmt.Fprint(out, "(hidden)") }

// PrefixCap returns the most that cached prefixes take on disk, or 0 if they are not kept there.
func (s Settings) PrefixCap() int64 {
	if s.PrefixCacheOff {
		return 0
	}
	return s.PrefixCache
}

// RemoteCap returns the most that cached remote experts take on disk, or 0 if they are not kept there.
func (s Settings) RemoteCap() int64 {
	if s.RemoteCacheOff {
		return 0
	}
	return s.RemoteCache
}

type storedSettings struct {
	Version int `json:"version"`
	Settings
	StoredKey Secret `json:"api_key,omitempty"`
}

func defaultSettings() Settings {
	return Settings{
		Folders: []string{}, Hotkey: "alt+space", Appearance: "system",
		Guard: guard.Balanced, IdleMinutes: 30, PrefixCache: DefaultPrefixCache, Sink: DefaultSink, RemoteCache: DefaultRemoteCache,
		API: APISettings{Origins: []string{}, Hosts: []string{}},
	}
}

// fillLists leaves no list nil, which the page would get as null.
func (s *Settings) fillLists() {
	for _, list := range []*[]string{&s.Folders, &s.API.Origins, &s.API.Hosts} {
		if *list == nil {
			*list = []string{}
		}
	}
}

func (s *Settings) validate() error {
	for _, folder := range s.Folders {
		if !filepath.IsAbs(folder) {
			return fmt.Errorf("the library folder %q is not a full path: give one that starts with /", folder)
		}
	}
	switch {
	case s.Budget < 0:
		return fmt.Errorf("the budget is %d bytes: give a size, or 0 for automatic", s.Budget)
	case !slices.Contains([]string{"system", "light", "dark"}, s.Appearance):
		return fmt.Errorf("there is no appearance %q: choose system, light or dark", s.Appearance)
	case s.Guard != customGuard && !slices.Contains(guard.Presets(), s.Guard):
		return fmt.Errorf("there is no guard %q: choose shared, balanced, dedicated or custom", s.Guard)
	case min(s.LeaveFree, s.SwapAllowed) < 0 || max(s.LeaveFree, s.SwapAllowed) > maxSize:
		return fmt.Errorf("%d bytes are to be left free, and %d of swap allowed: give sizes from 0 to %s", s.LeaveFree, s.SwapAllowed, size(maxSize))
	case s.IdleMinutes < 0 || s.IdleMinutes > maxIdleMinutes:
		return fmt.Errorf("the idle time is %d minutes: give up to %d, or 0 for never", s.IdleMinutes, maxIdleMinutes)
	}
	return cmp.Or(checkPrefixCache(s.PrefixCache), checkRemoteCache(s.RemoteCache), checkBound(s.Sink, s.Window))
}

var errBadSettings = errors.New("damaged")

func (b *Backend) settingsFile() string { return filepath.Join(b.config.Home, "settings.json") }

// Settings returns the saved settings. If they cannot be read it returns the defaults, and a notice says why.
func (b *Backend) Settings() Settings {
	settings, err := b.readSettings()
	if errors.Is(err, errBadSettings) {
		err = b.withDataLock(func() (err error) {
			settings, err = b.rescueSettings()
			return err
		})
	}
	if err != nil {
		b.notify(fmt.Sprintf("The settings were not read: %v.", err))
	}
	return settings
}

// ChangeSettings saves a change to the latest settings, and returns them. After an error they are as they were.
// The change runs under a lock, and must not call the backend. A loaded model follows it at once, but for its KV window
// and its remote cache, which wait for the next [Backend.Load].
func (b *Backend) ChangeSettings(change func(*Settings)) (Settings, error) {
	var before, settings Settings
	err := b.withDataLock(func() (err error) {
		if settings, err = b.rescueSettings(); err != nil {
			return err
		}
		before = settings
		change(&settings)
		settings.fillLists()
		if err := settings.validate(); err != nil {
			return err
		}
		return saveJSON(b.settingsFile(), storedSettings{settingsVersion, settings, settings.APIKey})
	})
	if err != nil {
		return b.Settings(), fmt.Errorf("the settings were not saved: %w", err)
	}
	b.steer(nil)
	if settings.PrefixCache < before.PrefixCache {
		b.capPrefixes(settings.PrefixCache)
	}
	if settings.RemoteCache < before.RemoteCache {
		storage.TrimCache(b.remoteCacheDir(), settings.RemoteCache)
	}
	if settings.RemoteCap() != before.RemoteCap() {
		b.fits.Clear()
	}
	return settings, nil
}

// SetBudget stores a budget, or 0 for the automatic one. It acts at once, in place of any that [LoadOptions] gave.
func (b *Backend) SetBudget(bytes int64) error {
	_, err := b.ChangeSettings(func(s *Settings) { s.Budget = bytes })
	if err == nil {
		b.steer(func(o *LoadOptions) { o.Budget = 0 })
	}
	return err
}

// readSettings returns the defaults with any error.
func (b *Backend) readSettings() (Settings, error) {
	data, err := os.ReadFile(b.settingsFile())
	if errors.Is(err, fs.ErrNotExist) {
		return defaultSettings(), nil
	} else if err != nil {
		return defaultSettings(), fmt.Errorf("%w; check the file's permissions", err)
	}
	stored := storedSettings{Settings: defaultSettings()}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		err = json.Unmarshal(data, &stored) // fills what it can, so a later version is seen whatever else changed
	}
	if stored.Version > settingsVersion {
		return defaultSettings(), errors.New("a newer Sluice wrote settings.json, so update this one")
	}
	if err == nil {
		err = stored.validate()
	}
	if err != nil {
		return defaultSettings(), fmt.Errorf("%w (%w)", errBadSettings, err)
	}
	stored.fillLists()
	stored.APIKey = stored.StoredKey
	return stored.Settings, nil
}

// rescueSettings reads the settings, and keeps a damaged file aside. The caller holds the data lock.
func (b *Backend) rescueSettings() (Settings, error) {
	settings, damage := b.readSettings()
	if !errors.Is(damage, errBadSettings) {
		return settings, damage
	}
	aside := b.settingsFile() + ".damaged-" + time.Now().Format("20060102-150405.000")
	if err := os.Rename(b.settingsFile(), aside); err != nil {
		return settings, fmt.Errorf("settings.json is %w, and could not be moved aside: %w", damage, err)
	}
	b.notify(fmt.Sprintf("The settings file was %v, so Sluice uses its defaults. The file is kept as %s.", damage, aside))
	return settings, nil
}

// withDataLock runs a change to the data folder's small files, which no other goroutine or process then makes.
func (b *Backend) withDataLock(change func() error) error {
	lock := flock.New(filepath.Join(b.config.Home, "settings.lock"))
	defer lock.Close()
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("%w; check the data folder's permissions", err)
	}
	return change()
}

// saveJSON replaces a file at one stroke.
func saveJSON(file string, value any) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		err = renameio.WriteFile(file, append(encoded, '\n'), 0o600, renameio.WithTempDir(filepath.Dir(file)))
	}
	if err != nil {
		return fmt.Errorf("%w; check the disk's free space and the data folder's permissions", err)
	}
	return nil
}
