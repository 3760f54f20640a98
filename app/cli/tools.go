package main

import (
	"encoding/json"
	"fmt"
	"os"

	"sluice/app/backend"
	"sluice/engine/generate"
)

// readTools reads a list of tools as OpenAI's chat completions take it.
func readTools(name string) ([]generate.Tool, error) {
	const form = `give a JSON list such as [{"type": "function", "function": {"name": "…", "description": "…", "parameters": {…}}}]`
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("--tools: %w: name a JSON file", err)
	}
	defer file.Close()
	text, err := backend.ReadText(file, name, generate.MaxTextBytes)
	if err != nil {
		return nil, err
	}
	var listed []struct {
		Type     string
		Function *generate.Tool
	}
	if err := json.Unmarshal([]byte(text), &listed); err != nil {
		return nil, fmt.Errorf("%s cannot be read as tools (%w): %s", name, err, form)
	}
	tools := make([]generate.Tool, len(listed))
	for i, entry := range listed {
		if entry.Type != "function" || entry.Function == nil {
			return nil, fmt.Errorf("tool %d of %s is not a function: %s", i+1, name, form)
		}
		tools[i] = *entry.Function
	}
	return tools, nil
}
