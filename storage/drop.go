package storage

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sluice/storage/internal/checkpoint"
)

// notAModel refuses a source that is no checkpoint at all. It is a whole sentence about the thing that was given.
type notAModel string

func (e notAModel) Error() string { return string(e) }

func notAModelf(format string, args ...any) error { return notAModel(fmt.Sprintf(format, args...)) }

const chooseAModel = "choose the folder that holds a model's config.json and .safetensors files, or give a Hugging Face name"

// contents is a first look at a folder.
type contents struct {
	visible         []string
	config, weights bool
}

func lookInto(dir string) (c contents, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); !strings.HasPrefix(name, ".") {
			c.visible = append(c.visible, name)
			c.config = c.config || name == checkpoint.Config.Name
			c.weights = c.weights || strings.Contains(name, ".safetensors") // an index or an unfinished download too
		}
	}
	return c, err
}

// refuseFile lets a file stand for its folder only if that is a model's, so that a refusal is never about its neighbours.
func refuseFile(dir string, file fs.FileInfo) error {
	name, extension := file.Name(), strings.ToLower(filepath.Ext(file.Name()))
	beside, err := lookInto(dir)
	isDocument := slices.ContainsFunc(checkpoint.Documents, func(d checkpoint.Document) bool { return d.Name == name })
	switch {
	case err != nil:
		return err
	case extension != ".gguf" && beside.config && (beside.weights || isDocument), isPack(dir):
		return nil
	case extension == ".safetensors":
		return notAModelf("the file %s has no config.json beside it: download the model's whole folder, or give its Hugging Face name", name)
	}
	if err := checkpoint.RefuseFormat(name); err != nil {
		return notAModel(err.Error())
	}
	return notAModelf("the file %s is not a model: %s", name, chooseAModel)
}

// refuseFolder refuses a folder that has no sign of safetensors weights.
func refuseFolder(dir string) error {
	name := filepath.Base(dir)
	inside, err := lookInto(dir)
	switch {
	case err != nil || inside.weights:
		return err
	case len(inside.visible) == 0:
		return notAModelf("the folder %s is empty: %s", name, chooseAModel)
	case isPack(dir):
		return notAModelf("the folder %s is a model that Sluice has imported already: "+
			"add the folder that holds it to the library (`sluice folders add`)", name)
	}
	for _, entry := range inside.visible {
		if err := checkpoint.RefuseFormat(entry); err != nil && (inside.config || filepath.Ext(entry) != ".bin") {
			return notAModelf("in the folder %s, %v", name, err)
		}
	}
	const mostLookedInto = 100
	for _, entry := range inside.visible[:min(len(inside.visible), mostLookedInto)] {
		if below, _ := lookInto(filepath.Join(dir, entry)); below.config && below.weights {
			return notAModelf("the folder %s is not a model itself: choose one inside it, such as %s", name, entry)
		}
	}
	if inside.config {
		return notAModelf("the folder %s has no .safetensors file: let its download finish, or give the model's Hugging Face name", name)
	}
	return notAModelf("the folder %s has no .safetensors file, so it is not a model: %s", name, chooseAModel)
}
