package split

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"io"
	"os"
)

// BuildOf names an executable's build in a way that holds across machines: by its commit if it was built from nothing
// else, since a path in it differs with the checkout, and otherwise by its contents.
func BuildOf(executable string) (string, error) {
	file, err := os.Open(executable)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := buildinfo.Read(file)
	if err != nil {
		return "", err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	if settings["vcs.modified"] == "false" {
		return fmt.Sprintf("commit %.12s", settings["vcs.revision"]), nil
	}
	digest := sha256.New()
	_, err = io.Copy(digest, file)
	return fmt.Sprintf("executable %.6x", digest.Sum(nil)), err
}
