package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"sluice/engine/generate"
)

func decodeText(bytes io.Reader) io.Reader {
	return transform.NewReader(bytes, unicode.BOMOverride(encoding.UTF8Validator))
}

// readPromptFile returns the same text for a file however an editor saved it: with a byte-order mark, as UTF-16, or
// with Windows line ends.
func readPromptFile(name string) (string, error) {
	file := os.Stdin
	if name != "-" {
		var err error
		if file, err = os.Open(name); err != nil {
			return "", fmt.Errorf("--prompt-file: %w: name a text file", err)
		}
		defer file.Close()
	}
	text, err := io.ReadAll(io.LimitReader(decodeText(file), generate.MaxTextBytes+1))
	if err != nil {
		return "", fmt.Errorf("%s cannot be read as text (%w): give a text file saved as UTF-8", name, err)
	}
	if len(text) > generate.MaxTextBytes {
		return "", fmt.Errorf("%s is larger than the limit of %s: send a part of it", name, size(generate.MaxTextBytes))
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n"), nil
}
