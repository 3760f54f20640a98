package backend

import (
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
)

// settingsVersion is the version of settings.json that this build writes.
const settingsVersion = 1

// Settings are the user's choices. Every Sluice process of a data folder shares them.
type Settings struct {
	Model        string   `json:"model"`         // the last one chosen
	Budget       int64    `json:"budget"`        // the window's, in bytes; 0 for automatic
	Folders      []string `json:"folders"`       // of the library, beyond the default; see [Backend.AddFolder]
	ImportFolder string   `json:"import_folder"` // the one of them that imports go to; "" for the default
	Hotkey       string   `json:"hotkey"`        // "" for none
	Appearance   string   `json:"appearance"`    // "system", "light" or "dark"
	Expanded     bool     `json:"expanded"`      // a full window rather than a panel
}

type storedSettings struct {
	Version int `json:"version"`
	Settings
}

func defaultSettings() Settings {
	return Settings{Folders: []string{}, Hotkey: "alt+space", Appearance: "system"}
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
	}
	return nil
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
// The change runs under a lock, and must not call the backend.
func (b *Backend) ChangeSettings(change func(*Settings)) (Settings, error) {
	var settings Settings
	err := b.withDataLock(func() (err error) {
		if settings, err = b.rescueSettings(); err != nil {
			return err
		}
		if change(&settings); settings.Folders == nil {
			settings.Folders = []string{}
		}
		if err := settings.validate(); err != nil {
			return err
		}
		return saveJSON(b.settingsFile(), storedSettings{settingsVersion, settings})
	})
	if err != nil {
		return b.Settings(), fmt.Errorf("the settings were not saved: %w", err)
	}
	return settings, nil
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
	if stored.Folders == nil {
		stored.Folders = []string{}
	}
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
