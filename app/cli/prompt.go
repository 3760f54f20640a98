package main

import (
	"fmt"
	"os"

	"sluice/app/backend"
	"sluice/engine/generate"
)

// readPromptFile reads the file that a flag names, or standard input for "-".
func readPromptFile(name string) (string, error) {
	file := os.Stdin
	if name != "-" {
		var err error
		if file, err = os.Open(name); err != nil {
			return "", fmt.Errorf("%w: name a text file", err)
		}
		defer file.Close()
	}
	return backend.ReadText(file, name, generate.MaxTextBytes)
}
