package menubar

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/app/tray/menu"
)

func TestPath(t *testing.T) {
	for app, want := range map[string]string{
		"/opt/sluice/sluice-app":                  "/opt/sluice/sluice-tray",
		"/a/Sluice.app/Contents/MacOS/sluice-app": "/a/Sluice.app/Contents/Helpers/Sluice Tray.app/Contents/MacOS/sluice-tray",
	} {
		if got := Path(app); got != want {
			t.Errorf("%s: got %s", app, got)
		}
	}
}

// echo is a tray that answers a state with a click that names the loaded model.
const echo = `echo "$line" | sed 's/"loaded":/"model":/'`

func fakeTray(t *testing.T, script string) string {
	path := filepath.Join(t.TempDir(), "a tray")
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTheTrayFollowsTheStateAndQuitsWhenItsInputEnds(t *testing.T) {
	path := fakeTray(t, "while read -r line; do "+echo+`; done; touch "$0.quit"`)
	ctx, cancel := context.WithCancel(t.Context())
	item := New()
	item.Show(menu.State{Loaded: "first"})
	err := item.Run(ctx, path, func(click menu.Click) {
		if click.Model == "first" {
			item.Show(menu.State{Loaded: "second"})
		} else {
			cancel()
		}
	})
	if _, missing := os.Stat(path + ".quit"); err != nil || missing != nil {
		t.Error(err, missing)
	}
}

func TestACrashingTrayIsRestartedWithTheStateAndThenGivenUp(t *testing.T) {
	item, starts := New(), 0
	item.Show(menu.State{Loaded: "olmoe"})
	err := item.Run(t.Context(), fakeTray(t, "read -r line; "+echo+"; exit 3"), func(click menu.Click) {
		if click.Model == "olmoe" {
			starts++
		}
	})
	if starts != maxFailures || err == nil || !strings.Contains(err.Error(), "exit status 3") {
		t.Errorf("%d starts, then %v", starts, err)
	}
}

func TestAMissingTrayIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sluice-tray")
	if err := New().Run(t.Context(), path, nil); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

func TestAStuckTrayHoldsUpNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	item := New()
	err := item.Run(ctx, fakeTray(t, "echo {}; exec sleep 600"), func(menu.Click) {
		for range 100 {
			item.Show(menu.State{Loaded: strings.Repeat("x", 1<<20)})
		}
		cancel()
	})
	if err != nil {
		t.Error(err)
	}
}
