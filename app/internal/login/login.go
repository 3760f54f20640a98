// Package login starts a program when the user logs in: by a LaunchAgent on macOS, and an XDG autostart entry on Linux.
package login

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/renameio/v2"
)

// bundleID lets System Settings list the agent under the app's name.
const bundleID = "app.sluice.Sluice"

// Item is Sluice's one login item.
type Item struct {
	Command []string // an absolute path, and its arguments
	Home    string   // the value of SLUICE_HOME, if any
}

// Enabled reports whether this very command starts at login. An entry for a copy that has moved does not count.
func (it Item) Enabled() bool {
	path, want, err := it.file()
	if err != nil {
		return false
	}
	got, err := os.ReadFile(path)
	return err == nil && string(got) == want
}

// Enable takes effect at the next login.
func (it Item) Enable() error {
	switch program := it.Command[0]; {
	case strings.Contains(program, "/AppTranslocation/"):
		return errors.New("macOS is running Sluice from a temporary place: move it to Applications, open it there, and try again")
	case runtime.GOOS != "darwin" && strings.Contains(program, "="):
		return fmt.Errorf("a desktop entry cannot start %s, whose path has an equals sign: move Sluice to another folder", program)
	}
	path, text, err := it.file()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err == nil {
		err = renameio.WriteFile(path, []byte(text), 0o644)
	}
	if err != nil {
		return fmt.Errorf("the login item could not be saved (%w): check that you can write to that folder", err)
	}
	return nil
}

// Disable succeeds if there is no item.
func (it Item) Disable() error {
	path, _, err := it.file()
	if err == nil {
		err = os.Remove(path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the login item could not be removed (%w): delete the file yourself", err)
	}
	return nil
}

func (it Item) file() (path, text string, err error) {
	if runtime.GOOS == "darwin" {
		home, err := os.UserHomeDir()
		return filepath.Join(home, "Library", "LaunchAgents", bundleID+".login.plist"), it.launchAgent(), err
	}
	config, err := os.UserConfigDir()
	return filepath.Join(config, "autostart", "sluice.desktop"), it.desktopEntry(), err
}

// launchAgent asks for the Interactive type, since launchd throttles the CPU and disk of other agents.
func (it Item) launchAgent() string {
	element := func(text string) string {
		var escaped strings.Builder
		_ = xml.EscapeText(&escaped, []byte(text)) // a Builder cannot fail
		return "<string>" + escaped.String() + "</string>"
	}
	var arguments, environment string
	for _, argument := range it.Command {
		arguments += element(argument)
	}
	if it.Home != "" {
		environment = "<key>SLUICE_HOME</key>" + element(it.Home)
	}
	return xml.Header + `<plist version="1.0">
<dict>
	<key>Label</key><string>` + bundleID + `.login</string>
	<key>AssociatedBundleIdentifiers</key><array><string>` + bundleID + `</string></array>
	<key>ProgramArguments</key><array>` + arguments + `</array>
	<key>EnvironmentVariables</key><dict>` + environment + `</dict>
	<key>RunAtLoad</key><true/>
	<key>LimitLoadToSessionType</key><string>Aqua</string>
	<key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
`
}

// An Exec argument is escaped twice over: for its quotes, and then as a value in the file.
var execEscapes = strings.NewReplacer(
	`"`, `\\"`, "`", "\\\\`", `$`, `\\$`, `\`, `\\\\`, `%`, `%%`, "\n", `\n`, "\r", `\r`, "\t", `\t`)

// desktopEntry always goes through env, because GLib looks for the program before it has turned %% back into %.
func (it Item) desktopEntry() string {
	arguments := it.Command
	if it.Home != "" {
		arguments = append([]string{"SLUICE_HOME=" + it.Home}, arguments...)
	}
	command := "env"
	for _, argument := range arguments {
		command += ` "` + execEscapes.Replace(argument) + `"`
	}
	return "[Desktop Entry]\nType=Application\nName=Sluice\nExec=" + command + "\n"
}
