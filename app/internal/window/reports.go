package window

import (
	"path/filepath"
	"slices"

	"sluice/app/bench"
	"sluice/app/bench/report"
)

func (b *Benchmarks) shelf() report.Shelf { return bench.Shelf(b.app.backend()) }

// Reports lists the past reports, newest first, without the one that is still being written.
func (b *Benchmarks) Reports() ([]report.Entry, error) {
	entries, err := b.shelf().List()
	if now := b.app.measuring(); now != nil {
		entries = slices.DeleteFunc(entries, func(e report.Entry) bool { return e.Model == now.Model && !e.Started.Before(now.began) })
	}
	return entries, err
}

// View lays a report out.
func (b *Benchmarks) View(id string) (report.View, error) {
	r, err := b.shelf().Open(id)
	if err != nil {
		return report.View{}, err
	}
	return r.View(), nil
}

// Compare lays two reports side by side, as A and B.
func (b *Benchmarks) Compare(idA, idB string) (report.View, error) {
	first, err := b.shelf().Open(idA)
	if err != nil {
		return report.View{}, err
	}
	second, err := b.shelf().Open(idB)
	if err != nil {
		return report.View{}, err
	}
	return report.Compare(first, second), nil
}

// Delete removes a past report, and none of its exports.
func (b *Benchmarks) Delete(id string) error { return b.shelf().Delete(id) }

// CopyMarkdown puts a report's report.md on the clipboard.
func (b *Benchmarks) CopyMarkdown(id string) error {
	r, err := b.shelf().Open(id)
	if err != nil {
		return err
	}
	return b.app.desktop.Copy(r.Markdown())
}

// SaveFolder asks where to put a folder of a report's files. It returns that folder, or "" after a cancel.
func (b *Benchmarks) SaveFolder(id string) (string, error) {
	r, err := b.shelf().Open(id)
	if err != nil {
		return "", err
	}
	parent, err := b.app.desktop.PickFolder("Choose where to put the report's folder")
	if err != nil || parent == "" {
		return "", err
	}
	folder := filepath.Join(parent, r.Name())
	_, err = r.WriteFolder(folder)
	return folder, err
}

// SaveZip asks where to write an archive of a report's files. It returns the path, or "" after a cancel.
func (b *Benchmarks) SaveZip(id string) (string, error) {
	r, err := b.shelf().Open(id)
	if err != nil {
		return "", err
	}
	path, err := b.app.desktop.PickSavePath("Save the report", r.Name()+".zip")
	if err != nil || path == "" {
		return "", err
	}
	return r.WriteZip(path)
}
