package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/google/renameio/v2"
)

// mostReportBytes is several times what every suite gives at a hundred repeats.
const mostReportBytes = 128 << 20

// Shelf keeps past reports in Dir, each as its report.json under the name ID.json. It is safe for concurrent use.
type Shelf struct{ Dir string }

// Entry describes a past report. One with a Problem can only be deleted, and Started is then its file's time.
type Entry struct {
	ID      string    `json:"id"`
	Suite   string    `json:"suite"`
	Model   string    `json:"model"`
	Started time.Time `json:"started"`
	Partial string    `json:"partial"`
	Problem string    `json:"problem"`
}

// Save stores a finished report. The ID comes from its start, so a run's later report replaces its earlier one, at once.
func (s Shelf) Save(r *Report) (id string, err error) {
	var data bytes.Buffer
	if err := r.writeJSON(&data); err != nil {
		return "", err
	}
	id = r.Started.UTC().Format("20060102-150405.000000")
	if err = os.MkdirAll(s.Dir, 0o700); err == nil {
		err = renameio.WriteFile(filepath.Join(s.Dir, id+".json"), data.Bytes(), 0o600, renameio.WithTempDir(s.Dir))
	}
	if err != nil {
		return "", fmt.Errorf("cannot keep the report among the past ones: %w", err)
	}
	return id, nil
}

// List gives the newest first.
func (s Shelf) List() ([]Entry, error) {
	files, err := os.ReadDir(s.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot list the past reports: %w", err)
	}
	entries := []Entry{}
	for _, f := range files {
		id, isJSON := strings.CutSuffix(f.Name(), ".json")
		info, err := f.Info()
		if !isJSON || !validID(id) || err != nil || info.IsDir() {
			continue
		}
		if r, err := s.Open(id); err != nil {
			entries = append(entries, Entry{ID: id, Started: info.ModTime().UTC(), Problem: err.Error()})
		} else {
			entries = append(entries, Entry{ID: id, Suite: r.Suite, Model: r.Model, Started: r.Started, Partial: r.Partial})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(b.ID, a.ID)) })
	return entries, nil
}

// Open reads a report, with the summary that it was saved with.
func (s Shelf) Open(id string) (*Report, error) {
	if !validID(id) {
		return nil, noSuchReport(id)
	}
	data, err := readSmall(filepath.Join(s.Dir, id+".json"), mostReportBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, noSuchReport(id)
	} else if err != nil {
		return nil, fmt.Errorf("this report cannot be read: %w", err)
	}
	return parse(data)
}

// Delete succeeds if the report is already gone.
func (s Shelf) Delete(id string) error {
	if !validID(id) {
		return noSuchReport(id)
	}
	if err := os.Remove(filepath.Join(s.Dir, id+".json")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot delete the report: %w", err)
	}
	return nil
}

func validID(id string) bool { return id == filepath.Base(id) && filepath.IsLocal(id) && id[0] != '.' }

func noSuchReport(id string) error { return fmt.Errorf("there is no past report %q", id) }

func readSmall(path string, most int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > most {
		return nil, fmt.Errorf("it is not a file of at most %s", humanize.IBytes(uint64(most)))
	}
	return os.ReadFile(path)
}

// parse reads the format by itself first, because a newer one may have any shape.
func parse(data []byte) (*Report, error) {
	var version struct {
		Format int `json:"format"`
	}
	var r Report
	err := json.Unmarshal(data, &version)
	switch {
	case err != nil:
	case version.Format > Format:
		return nil, fmt.Errorf("this report has format %d, from a newer Sluice: update Sluice to open it", version.Format)
	case version.Format < 1:
		err = errors.New("it names no format")
	default:
		if err = json.Unmarshal(data, &r); err == nil {
			err = r.validate()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("this report is damaged (%w): delete it, and run the suite again", err)
	}
	return &r, nil
}
