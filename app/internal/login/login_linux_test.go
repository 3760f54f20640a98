package login

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// gio comes with GLib's development files, which the window needs.
func TestGLibStartsTheDesktopEntry(t *testing.T) {
	home := useNewHome(t)
	program := filepath.Join(home, awkward)
	must(t, os.WriteFile(program, []byte("#!/bin/sh\nprintf '%s|' \"$SLUICE_HOME\" \"$@\"\n"), 0o700))
	must(t, Item{Command: []string{program, "--hidden"}, Home: "/" + awkward}.Enable())

	gio := exec.Command("gio", "launch", filepath.Join(home, ".config", "autostart", "sluice.desktop"))
	gio.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "LANG=C.UTF-8", "DBUS_SESSION_BUS_ADDRESS=disabled:"}
	output, err := gio.Output()
	must(t, err)
	if want := "/" + awkward + "|--hidden|"; string(output) != want {
		t.Errorf("got %q, want %q", output, want)
	}
}
