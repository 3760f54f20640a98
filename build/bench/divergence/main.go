// Command divergence does the parts of `make bench` that need the engine's tokens and logits.
//
//	divergence compare LIBRARY REFERENCE OTHER TEXT...   prints, for each text, the mean KL(reference || other) as JSON
//	divergence cut LIBRARY MODEL TEXT TOKENS             prints the start of the text that has exactly that many tokens
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"runtime"
	"sort"
	"strconv"
	"strings"

	"sluice/engine"
	"sluice/engine/cpu"
	"sluice/engine/generate"
	"sluice/storage"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) >= 5 && args[0] == "compare":
		reference, other := load(args[1], args[2]), load(args[1], args[3])
		var results []result
		for _, file := range args[4:] {
			results = append(results, compare(reference, other, tokenize(reference, string(must(os.ReadFile(file))))))
		}
		fmt.Printf("%s\n", must(json.Marshal(results)))
	case len(args) == 5 && args[0] == "cut":
		fmt.Print(must(cut(load(args[1], args[2]), string(must(os.ReadFile(args[3]))), must(strconv.Atoi(args[4])))))
	default:
		log.Fatal("the usage is at the top of build/bench/divergence/main.go")
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func load(library, name string) *engine.Model {
	options := engine.Options{Backend: cpu.Opener(runtime.NumCPU()), Budget: math.MaxInt64}
	return must(engine.Load(context.Background(), must(storage.NewLibrary(library).Open(name)), options))
}

func tokenize(model *engine.Model, text string) []int32 {
	return must(model.Tokenize(&generate.Request{Prompt: text}))
}

func cut(model *engine.Model, text string, tokens int) (string, error) {
	// A longer start can have fewer tokens, but only by a word's worth.
	const margin = 64
	near := sort.Search(len(text), func(end int) bool {
		return len(tokenize(model, strings.ToValidUTF8(text[:end+1], ""))) >= tokens-margin
	})
	for end := range text {
		if end >= max(near, tokens) && len(tokenize(model, text[:end])) == tokens {
			return text[:end], nil
		}
	}
	return "", errors.New("no start of the text has that many tokens")
}

type result struct {
	Tokens int     `json:"tokens"`
	MeanKL float64 `json:"mean_kl"`
}

// compare averages, over every position, the divergence in nats between the two distributions of the next token.
func compare(reference, other *engine.Model, tokens []int32) result {
	sessions := []*engine.Session{reference.NewSession(), other.NewSession()}
	var total float64
	for end := 1; end <= len(tokens); end++ {
		p := logSoftmax(must(sessions[0].Logits(context.Background(), tokens[:end])))
		q := logSoftmax(must(sessions[1].Logits(context.Background(), tokens[:end])))
		for i := range p {
			total += math.Exp(p[i]) * (p[i] - q[i])
		}
	}
	return result{Tokens: len(tokens), MeanKL: total / float64(len(tokens))}
}

func logSoftmax(logits []float32) []float64 {
	var total float64
	for _, logit := range logits {
		total += math.Exp(float64(logit)) // float64 holds e^700, far above any logit
	}
	logprobs, logTotal := make([]float64, len(logits)), math.Log(total)
	for i, logit := range logits {
		logprobs[i] = float64(logit) - logTotal
	}
	return logprobs
}
