package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sluice/app/internal/clitest"
)

func TestFirstRunImportsEachSourceOnce(t *testing.T) {
	u, root := user{t, t.TempDir()}, t.TempDir()
	script, err := os.ReadFile("../../build/first-run")
	u.check(err)
	u.check(os.WriteFile(filepath.Join(root, "first-run"), script, 0o600))
	u.check(os.Symlink(filepath.Dir(executable), filepath.Join(root, "bin")))
	for folder, architecture := range map[string]string{"a/model": "granitemoe", "b/model": "llama", "OLMoE (1)": "olmoe", "mine": "qwen3"} {
		u.check(os.CopyFS(filepath.Join(root, folder), os.DirFS(clitest.Tiny(architecture))))
	}
	u.succeeds("", "import", filepath.Join(root, "mine"), "--name", "renamed")

	for _, c := range [][2]string{
		{"a/model/config.json", "model"}, {"b/model", "model-2"}, {"./a/model/", "model"}, {filepath.Join(root, "b/model"), "model-2"},
		{"OLMoE (1)", "olmoe-1"}, {"mine", "renamed"},
	} {
		command := exec.Command("bash", "./first-run", "terminal", c[0])
		command.Dir, command.Env = root, u.command().Env
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", c[0], err, output)
		}
		u.prints("as "+c[1]+" (", "import", "--reuse", filepath.Join(root, strings.TrimPrefix(c[0], root)))
	}
	if list := u.succeeds("", "list"); strings.Count(list, "\n") != 5 {
		t.Errorf("the library is\n%s", list)
	}
	u.prints("llama", "info", "model-2")
}
