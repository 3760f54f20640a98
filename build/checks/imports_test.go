// Package checks holds rules about the whole source tree.
package checks

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// mayImport lists, for each part, the other parts that it may import. A package belongs to the longest that prefixes it.
var mayImport = map[string][]string{
	"app/bench":                      {"app/backend", "engine/generate", "engine/guard", "experts", "storage"},
	"app/api":                        {"app/api/internal/anthropic", "app/api/internal/exchange", "app/api/internal/openai", "app/backend"},
	"app/api/internal/anthropic":     {"app/api/internal/exchange", "engine/generate"}, // it only translates
	"app/api/internal/apitest":       {"app/api/internal/exchange", "app/backend", "engine/generate"},
	"app/api/internal/exchange":      {"app/backend", "engine/generate"},
	"app/api/internal/openai":        {"app/api/internal/exchange", "engine/generate"}, // likewise
	"app":                            {"app/api", "app/backend", "app/bench", "app/tray/menu", "frontend", "engine/generate"},
	"app/cli":                        {"app/api", "app/backend", "app/bench", "app/backend/worker", "engine/generate"},
	"app/tray":                       {"app/tray/menu"},
	"app/tray/menu":                  {},
	"app/backend":                    {"engine/generate", "engine/guard", "experts", "history", "history/prefixes", "storage"}, // no model code
	"app/backend/worker":             {"app/backend", "app/backend/internal/selfcheck", "engine", "engine/generate", "engine/guard", "engine/tensor", "experts", "history/prefixes", "metal", "storage"},
	"app/backend/internal/selfcheck": {"engine", "engine/generate", "engine/tensor", "experts", "storage"},
	"build":                          {"app/backend", "engine", "engine/generate", "storage"},
	"engine":                         {"engine/generate", "engine/internal/chat", "engine/tensor", "experts", "storage"},
	"engine/generate":                {"storage"},
	"engine/guard":                   {},
	"engine/internal/chat":           {"engine/generate", "engine/internal/chat/format", "engine/internal/chat/guide", "engine/internal/chat/schema"},
	"engine/internal/chat/format":    {"engine/generate", "engine/internal/chat/schema"},
	"engine/internal/chat/guide":     {},
	"engine/internal/chat/schema":    {"engine/generate"},
	"engine/tensor":                  {"storage"},
	"experts":                        {"storage"},
	"frontend":                       {},
	"history":                        {},
	"history/prefixes":               {},
	"metal":                          {"engine/tensor"},
	"storage":                        {},
}

func partOf(folder string) string {
	for folder != "." && mayImport[folder] == nil {
		folder = path.Dir(folder)
	}
	return folder
}

func TestImportsRunOneWay(t *testing.T) {
	root, files := os.DirFS("../.."), 0
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{".git", "build/native", "build/tools", "build/work", "frontend/node_modules"}, name) {
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		part := partOf(path.Dir(name))
		if strings.Contains(string(source), "mlx/c/") && part != "metal" {
			t.Errorf("%s calls mlx-c, which only metal may", name)
		}
		if strings.Contains(string(source), "llguidance.h") && part != "engine/internal/chat/guide" {
			t.Errorf("%s calls llguidance, which only guide may", name)
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if strings.HasPrefix(imported, "github.com/wailsapp/") && part != "app" {
				t.Errorf("%s imports Wails, which only the window may", name)
			}
			if strings.HasPrefix(imported, "github.com/getlantern/systray") && part != "app/tray" {
				t.Errorf("%s imports systray, which cannot link beside Wails on macOS", name)
			}
			if ours, ok := strings.CutPrefix(imported, "sluice/"); ok && partOf(ours) != part && !slices.Contains(mayImport[part], partOf(ours)) {
				t.Errorf("%s, of %s, imports %s", name, part, imported)
			}
		}
		return nil
	})
	if err != nil || files < 50 {
		t.Fatalf("read %d files: %v", files, err)
	}
}
