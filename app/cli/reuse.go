package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"sluice/app/backend"
)

// originOf is the same for every way to write a source: a folder's real path, or a repository and any revision.
func originOf(source string) string {
	if info, err := os.Stat(source); err == nil {
		if !info.IsDir() {
			source = filepath.Dir(source)
		}
		absolute, _ := filepath.Abs(source) // both work for a folder that exists
		folder, _ := filepath.EvalSymlinks(absolute)
		return folder
	}
	if address, err := url.Parse(source); err == nil {
		source = address.Path
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(source, "/"), "/tree/main"))
}

// originRecord returns a file and the text that it has if a model came from a source. A pack itself names only the last
// element of a folder. The time tells a model from an earlier one of its name.
func originRecord(b *backend.Backend, model *backend.ModelInfo, source string) (file, text string) {
	return filepath.Join(b.Home(), "origins", model.Name), fmt.Sprintln(model.Imported.Unix(), originOf(source))
}

func recordOrigin(b *backend.Backend, name, source string) error {
	model, err := b.Info(name)
	if err != nil {
		return err
	}
	file, text := originRecord(b, model, source)
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return os.WriteFile(file, []byte(text), 0o600)
}

// reuse returns the model that was imported from a request's source, or else gives the request a name that is free.
func reuse(ctx context.Context, b *backend.Backend, request *backend.ImportRequest) (*backend.ModelInfo, error) {
	models, err := b.Models()
	if err != nil || len(models) == 0 {
		return nil, err
	}
	taken := map[string]bool{}
	for _, listed := range models {
		taken[listed.Name] = true
		model, err := b.Info(listed.Name)
		if err != nil {
			continue // it is of no use now
		}
		file, text := originRecord(b, model, request.Source)
		if recorded, _ := os.ReadFile(file); string(recorded) == text || strings.ToLower(model.Source) == originOf(request.Source) {
			return model, nil
		}
	}
	preview, err := b.Preview(ctx, *request)
	if err != nil {
		return nil, err
	}
	request.Name = preview.Name
	for n := 2; taken[request.Name]; n++ {
		request.Name = fmt.Sprintf("%s-%d", preview.Name, n)
	}
	return nil, nil
}
