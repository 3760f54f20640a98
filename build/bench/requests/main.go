// Command requests puts several requests to one loaded model, which `sluice run` cannot do outside a chat.
//
//	requests SLUICE MODEL STEPS   prints a list of results, for a JSON file that lists {"options": ..., "request": ...}
package main

import (
	"context"
	"encoding/json"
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
	var steps []step
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &steps)
	}
	if err != nil {
		return err
	}
	b, err := backend.Open(backend.Config{Worker: worker, InBudget: true, FlagsOnly: true})
	if err != nil {
		return err
	}
	defer b.Close()
	results := make([]*backend.Result, len(steps))
	for i, step := range steps {
		if _, err := b.Load(ctx, model, step.Options, nil); err != nil {
			return err
		}
		if results[i], err = b.Generate(ctx, step.Request, backend.Observer{}); err != nil {
			return err
		}
	}
	return json.NewEncoder(os.Stdout).Encode(results)
}
