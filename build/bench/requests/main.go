// Command requests puts several requests to one loaded model, which `sluice run` cannot do outside a chat.
//
//	requests SLUICE MODEL STEPS   prints a list of results, for a JSON file that lists {"options": ..., "request": ...}
//	requests SLUICE MODEL -       takes such steps from its input, and prints each result on a line as soon as it has it
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	"sluice/app/backend"
)

type step struct {
	Options backend.LoadOptions `json:"options"`
	Request backend.Request     `json:"request"`
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("the usage is at the top of build/bench/requests/main.go")
	}
	if err := serve(context.Background(), os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, worker, model, file string) error {
	b, err := backend.Open(backend.Config{Worker: worker, InBudget: true, FlagsOnly: true})
	if err != nil {
		return err
	}
	defer b.Close()
	answer := func(s step) (*backend.Result, error) {
		if _, err := b.Load(ctx, model, s.Options, nil); err != nil {
			return nil, err
		}
		return b.Generate(ctx, s.Request, backend.Observer{})
	}
	if file == "-" {
		return converse(answer)
	}

	var steps []step
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &steps)
	}
	if err != nil {
		return err
	}
	results := make([]*backend.Result, len(steps))
	for i, s := range steps {
		if results[i], err = answer(s); err != nil {
			return err
		}
	}
	return json.NewEncoder(os.Stdout).Encode(results)
}

func converse(answer func(step) (*backend.Result, error)) error {
	for input := json.NewDecoder(os.Stdin); ; {
		var s step
		if err := input.Decode(&s); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		result, err := answer(s)
		if err == nil {
			err = json.NewEncoder(os.Stdout).Encode(result)
		}
		if err != nil {
			return err
		}
	}
}
