package report

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// An export is written and synced in a hidden folder beside its place, and then renamed in. Nothing of the user's is
// ever replaced or removed. SHA256SUMS comes in last, so a folder that has it has a whole report.

const sumsName = "SHA256SUMS"

type format struct {
	name  string
	write func(*Report, io.Writer) error
}

var formats = []format{
	{"report.html", (*Report).writeHTML},
	{"report.md", func(r *Report, w io.Writer) error { _, err := io.WriteString(w, r.Markdown()); return err }},
	{"report.json", (*Report).writeJSON},
	{"samples.jsonl", (*Report).writeSamples},
	{"summary.csv", (*Report).writeCSV},
}

// Tests make these fail.
var writeFile, rename = writeSynced, os.Rename

type file struct {
	name string
	data []byte
}

func (r *Report) writeJSON(w io.Writer) error {
	if r.Format != Format {
		return errors.New("the report is not finished")
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(r)
}

func (r *Report) writeSamples(w io.Writer) error {
	encoder := json.NewEncoder(w)
	for _, s := range r.Samples {
		if err := encoder.Encode(s); err != nil {
			return err
		}
	}
	return nil
}

func (r *Report) files() (files []file, err error) {
	var sums []byte
	for _, f := range formats {
		var data bytes.Buffer
		if err := f.write(r, &data); err != nil {
			return nil, err
		}
		files = append(files, file{f.name, data.Bytes()})
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data.Bytes()), f.name)
	}
	return append(files, file{sumsName, sums}), nil
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9]+`)

// Name suggests a name for the report's folder or, with ".zip", its archive.
func (r *Report) Name() string {
	return "sluice-" + unsafeInName.ReplaceAllString(r.Suite, "-") + r.Started.UTC().Format("-20060102-150405")
}

// CheckFolder makes dir if need be, and says before a long run whether WriteFolder would refuse it.
func CheckFolder(dir string) error {
	if _, err := reportIn(dir); err != nil {
		return err
	}
	stage, err := staged(dir)
	if err != nil {
		return unwritten(dir, err)
	}
	return os.Remove(stage)
}

// reportIn makes dir if need be, and names the files of the report that it holds. Others of those names are an error.
func reportIn(dir string) (names []string, err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, unwritten(dir, err)
	}
	ours := mapped(formats, func(f format) string { return f.name })
	names = filtered(append([]string{sumsName}, ours...), func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	})
	sums, _ := readSmall(filepath.Join(dir, sumsName), 4096) // without it, they are not a report
	var listed []string
	for line := range strings.Lines(string(sums)) {
		_, name, _ := strings.Cut(strings.TrimSpace(line), "  ")
		listed = append(listed, name)
	}
	if len(names) > 0 && !slices.Equal(listed, ours) {
		return nil, fmt.Errorf("%s has a %s that is not part of a Sluice report: choose another folder, or move that file", dir, names[0])
	}
	return names, nil
}

// WriteFolder puts the six files in dir, all or none. Another run's report that is there moves to a new subfolder, earlier.
// One of the same run is replaced file by file, so that a kill leaves each file whole and in place.
func (r *Report) WriteFolder(dir string) (earlier string, err error) {
	old, err := reportIn(dir)
	if err != nil {
		return "", err
	}
	files, err := r.files()
	if err != nil {
		return "", err
	}
	stage, err := staged(dir, files...)
	if err != nil {
		return "", unwritten(dir, err)
	}
	defer os.RemoveAll(stage)

	if r.isIn(dir) {
		for _, f := range files {
			if err := rename(filepath.Join(stage, f.name), filepath.Join(dir, f.name)); err != nil {
				return "", unwritten(dir, err)
			}
		}
		return "", nil
	}
	if len(old) > 0 {
		earlier, err = claim(filepath.Join(dir, "earlier-report"), "", func(path string) error { return os.Mkdir(path, 0o777) })
		if err != nil {
			return "", unwritten(dir, err)
		}
	}
	moves := append(
		mapped(old, func(name string) move { return move{filepath.Join(dir, name), filepath.Join(earlier, name)} }),
		mapped(files, func(f file) move { return move{filepath.Join(stage, f.name), filepath.Join(dir, f.name)} })...)
	if err := moveAll(moves); err != nil {
		_ = os.Remove(earlier) // stays, with the earlier files, if they could not be moved back
		return "", unwritten(dir, err)
	}
	return earlier, nil
}

// isIn says whether dir holds a report of this same run.
func (r *Report) isIn(dir string) bool {
	there, err := Shelf{dir}.Open("report")
	return err == nil && there.Started.Equal(r.Started) && there.Suite == r.Suite
}

// WriteZip writes the six files, in one folder, as an archive. If path is taken it adds a number, and returns the result.
func (r *Report) WriteZip(path string) (written string, err error) {
	archive, err := r.zipped()
	if err != nil {
		return "", err
	}
	dir, extension := filepath.Dir(path), filepath.Ext(path)
	stage, err := staged(dir, file{"archive", archive})
	if err != nil {
		return "", unwritten(dir, err)
	}
	defer os.RemoveAll(stage)
	written, err = claim(strings.TrimSuffix(path, extension), extension, func(path string) error { return writeFile(path, nil) })
	if err != nil {
		return "", unwritten(dir, err)
	}
	if err := rename(filepath.Join(stage, "archive"), written); err != nil {
		return "", unwritten(dir, errors.Join(err, os.Remove(written)))
	}
	return written, nil
}

func (r *Report) zipped() ([]byte, error) {
	files, err := r.files()
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, f := range files {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: r.Name() + "/" + f.name, Method: zip.Deflate, Modified: r.Started})
		if err == nil {
			_, err = w.Write(f.data)
		}
		if err != nil {
			return nil, err
		}
	}
	err = archive.Close()
	return data.Bytes(), err
}

// unwritten gives the system's reason without the name of a hidden file.
func unwritten(dir string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("cannot write the report in %s: %w; choose another folder, or free some space", dir, err)
}

// staged writes files to a new hidden folder in dir, or leaves nothing.
func staged(dir string, files ...file) (string, error) {
	stage, err := os.MkdirTemp(dir, ".sluice-report-")
	if err != nil {
		return "", err
	}
	for _, f := range files {
		if err := writeFile(filepath.Join(stage, f.name), f.data); err != nil {
			return "", errors.Join(err, os.RemoveAll(stage))
		}
	}
	return stage, nil
}

// writeSynced makes a new file, or leaves none.
func writeSynced(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// claim creates the first free name of stem, stem-2, stem-3 and so on.
func claim(stem, extension string, create func(path string) error) (string, error) {
	path := stem + extension
	for n := 2; ; n++ {
		if err := create(path); !errors.Is(err, fs.ErrExist) {
			return path, err
		}
		path = fmt.Sprintf("%s-%d%s", stem, n, extension)
	}
}

type move struct{ from, to string }

// moveAll undoes its moves if one fails.
func moveAll(moves []move) error {
	for i, m := range moves {
		if err := rename(m.from, m.to); err != nil {
			for _, done := range slices.Backward(moves[:i]) {
				err = errors.Join(err, rename(done.to, done.from))
			}
			return err
		}
	}
	return nil
}
