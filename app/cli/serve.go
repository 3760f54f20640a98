package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"sluice/app/api"
	"sluice/app/backend"
)

func serveCommand() *cobra.Command {
	var options api.Options
	var loading loadFlags
	var keyFile string
	command := &cobra.Command{
		Use:   "serve",
		Short: "Answer OpenAI's and Anthropic's APIs, for editors, agents and scripts",
		Long: "Answers OpenAI's and Anthropic's APIs, and loads the library's models as requests name them.\n" +
			"It prints its address, and runs until Ctrl-C. SLUICE_API_KEY, if it is set, is the key that clients must send.",
		Example: `  sluice serve --budget 8GB
  sluice serve --model granite-3.1-1b-a400m-instruct
  sluice serve --listen 0.0.0.0:7584 --api-key-file key.txt
  sluice serve --listen 0.0.0.0:7584 --api-key-file key.txt --share granite-3.1-1b-a400m-instruct`,
		Args: arguments(0, 0),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.Listen, "listen", api.DefaultListen, "the address, as `HOST:PORT`; any but loopback needs a key, and port 0 takes a free one")
	flags.StringVar(&options.Model, "model", "", "answer with the model of this `NAME` when a request names none of the library's")
	flags.StringArrayVar(&options.Share, "share", nil, "let other machines read the pack of the model of this `NAME`; may be repeated")
	flags.StringVar(&keyFile, "api-key-file", "", "read the key from this `FILE`, or - for standard input, in place of SLUICE_API_KEY")
	flags.StringArrayVar(&options.Origins, "allow-origin", nil, "let pages of this `ORIGIN`, such as http://localhost:3000, make requests; may be repeated")
	flags.StringArrayVar(&options.Hosts, "allow-host", nil, "answer clients that know this machine by this `NAME`; may be repeated")
	loading.define(flags)

	command.RunE = withSpare(api.SpareBytes, func(ctx context.Context, b *backend.Backend, _ []string) (err error) {
		if err := cmp.Or(loading.read(), checkPositive(flags, "slots", "threads")); err != nil {
			return err
		}
		if options.Key = strings.TrimSpace(os.Getenv("SLUICE_API_KEY")); flags.Changed("api-key-file") {
			if options.Key, err = readKey(keyFile); err != nil {
				return fmt.Errorf("--api-key-file: %w", err)
			}
		}
		options.Load, options.Logged = loading.load, func(line string) { printNotes(line) }
		return serve(ctx, b, options)
	})
	return command
}

func readKey(file string) (string, error) {
	text, err := readPromptFile(file)
	if text = strings.TrimSpace(text); err == nil && text == "" {
		err = fmt.Errorf("%s is empty: put the key in it", file)
	}
	return text, err
}

func serve(ctx context.Context, b *backend.Backend, options api.Options) error {
	if options.Model != "" {
		if _, err := b.Info(options.Model); err != nil {
			return fmt.Errorf("--model: %w", err)
		}
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	server, err := api.Start(b, options)
	if err != nil {
		return err
	}
	defer server.Close()
	fmt.Println(server.URL())
	printNotes(fmt.Sprintf("The base URL is %s/v1 for OpenAI's clients, and %[1]s for Anthropic's. Ctrl-C stops the server.", server.URL()))
	describeShares(server, options)
	if models, err := b.Models(); err == nil && len(models) == 0 {
		printNotes("The library is empty: add a model with `sluice import`.")
	}
	<-ctx.Done()
	return nil
}

func describeShares(server *api.Server, options api.Options) {
	for _, name := range options.Share {
		for _, url := range server.PackURLs(name) {
			printNotes(fmt.Sprintf("Sharing %s: sluice import %s", name, url))
		}
	}
	switch {
	case len(options.Share) == 0:
	case options.Key == "":
		printNotes("Only this machine can reach that. For others, add --listen 0.0.0.0:7584 and a key.")
	default:
		printNotes("Whoever imports or runs a shared model sets SLUICE_REMOTE_KEY to this server's key.")
	}
}
