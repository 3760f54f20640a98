package window

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Dropped is a file or folder that was dropped on the window.
type Dropped struct {
	Path  string `json:"path"`
	Model bool   `json:"model"` // it is meant for import, and is no attachment
}

// weightExtensions includes formats that import refuses, since it is import that knows the remedy.
var weightExtensions = []string{".safetensors", ".gguf", ".pt", ".pth", ".ckpt", ".onnx", ".npz"}

// Dropped tells the page of a drop. Dragged text or links name no file, and make an empty list.
func (a *App) Dropped(paths []string) {
	dropped := []Dropped{}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			dropped = append(dropped, Dropped{Path: path, Model: info.IsDir() || hasWeights(path) || inCheckpoint(path)})
		}
	}
	a.emit("drop", dropped)
}

func hasWeights(name string) bool {
	name = strings.ToLower(filepath.Base(name))
	return slices.Contains(weightExtensions, filepath.Ext(name)) || strings.HasPrefix(name, "pytorch_model")
}

// inCheckpoint asks for safetensors beside the config, because many a source tree has a config.json and some arrays.
func inCheckpoint(path string) bool {
	entries, _ := os.ReadDir(filepath.Dir(path))
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "config.json" }) &&
		slices.ContainsFunc(entries, func(e os.DirEntry) bool { return filepath.Ext(e.Name()) == ".safetensors" })
}
