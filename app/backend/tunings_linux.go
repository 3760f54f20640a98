package backend

import (
	"os"
	"regexp"
	"strings"
)

var processorLines = regexp.MustCompile(`(?m)^(model name|flags|CPU part|Features)\s*:.*$`)

// processorName tells this machine from one that a data folder has moved from. It is "" if it is not known.
func processorName() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	return strings.Join(processorLines.FindAllString(string(info), 2), "\n")
}
