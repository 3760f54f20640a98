package login

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const awkward = "My \"Apps\" & <it's> 100%f $HOME `id` \\n\n\t日本"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func useNewHome(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", "")
	return home
}

func TestEnableAndDisable(t *testing.T) {
	useNewHome(t)
	item, moved := Item{Command: []string{"/a/sluice-app"}}, Item{Command: []string{"/b/sluice-app"}}
	must(t, item.Disable())
	must(t, item.Enable())
	if !item.Enabled() || moved.Enabled() {
		t.Errorf("enabled: %t, and after a move: %t", item.Enabled(), moved.Enabled())
	}
	must(t, moved.Disable())
	if item.Enabled() {
		t.Error("it is still enabled")
	}
}

func TestFailuresSayWhatToDo(t *testing.T) {
	home := useNewHome(t)
	err := Item{Command: []string{"/private/var/T/AppTranslocation/1/d/Sluice.app/sluice-app"}}.Enable()
	if err == nil || !strings.Contains(err.Error(), "move it to Applications") {
		t.Errorf("a translocated app gave %v", err)
	}
	for _, name := range []string{".config", "Library"} {
		must(t, os.WriteFile(filepath.Join(home, name), nil, 0o600))
	}
	if err := (Item{Command: []string{"/a/sluice-app"}}).Enable(); err == nil || !strings.Contains(err.Error(), home) {
		t.Errorf("a file in the folder's place gave %v", err)
	}
}

func TestPythonReadsTheLaunchAgent(t *testing.T) {
	item := Item{Command: []string{"/" + awkward + "/sluice-app", "--hidden"}, Home: "/" + awkward}
	python := exec.Command("python3", "-c", "import json, plistlib, sys; print(json.dumps(plistlib.loads(sys.stdin.buffer.read())))")
	python.Stdin = strings.NewReader(item.launchAgent())
	output, err := python.Output()
	must(t, err)
	var agent struct {
		Label                string
		ProgramArguments     []string
		EnvironmentVariables map[string]string
		RunAtLoad            bool
	}
	must(t, json.Unmarshal(output, &agent))
	if !slices.Equal(agent.ProgramArguments, item.Command) || agent.EnvironmentVariables["SLUICE_HOME"] != item.Home ||
		!agent.RunAtLoad || agent.Label == "" {
		t.Errorf("got %+v", agent)
	}
}
