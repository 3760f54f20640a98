package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sluice/app/backend"
)

const unauthenticated = "MLX's transport has no authentication or encryption: split a model only over a network that you trust."

func splitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "split NAME",
		Short: "Run a model on several machines, each with some of its layers",
		Long: "Give the same hosts on every machine. On the first, the model then loads as a split in the window, `sluice run` and\n" +
			"`sluice serve`. On each of the others the command stays, and runs that machine's layers until Ctrl-C.\n" +
			"With no flags it shows the model's split.\n" + unauthenticated,
		Example: `  sluice split qwen --hosts 10.0.0.1,10.0.0.2                  # on 10.0.0.1
  sluice split qwen --hosts 10.0.0.1,10.0.0.2 --budget 48GB    # on 10.0.0.2
  sluice split qwen --off`,
		Args: arguments(1, 1),
	}
	var loading loadFlags
	flags := command.Flags()
	flags.SortFlags = false
	flags.String("hosts", "", "every machine's IPv4 address, in order, as a `LIST` with commas; each may have a :PORT (default port 7585)")
	flags.String("hostfile", "", "read the hosts from one of MLX's host files, a `FILE` that may also choose JACCL")
	flags.Int("rank", 0, "which of the hosts this machine is, from 0 (default: the one with its address)")
	off := flags.Bool("off", false, "load the model whole again")
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	loading.define(own)
	own.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "sink" && flag.Name != "window" { // which the first machine decides
			flags.AddFlag(flag)
		}
	})

	command.RunE = withBackend(func(ctx context.Context, b *backend.Backend, args []string) error {
		name := args[0]
		switch {
		case *off && flags.NFlag() > 1:
			return errors.New("--off takes no other flag: give it alone")
		case *off:
			if err := b.SetSplit(name, nil); err != nil {
				return err
			}
			fallthrough
		case flags.NFlag() == 0:
			return showSplit(b, name)
		}
		hosts, rank, err := readPlace(flags)
		if err = cmp.Or(err, loading.read(), checkPositive(flags, "slots", "threads")); err != nil {
			return err
		}
		if rank > 0 {
			return followSplit(ctx, b, name, hosts, rank, loading.load)
		}
		own.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed {
				err = fmt.Errorf("this is the first machine, which takes --%s when it runs or serves the model: leave it out here", flag.Name)
			}
		})
		if err == nil {
			err = b.SetSplit(name, &hosts)
		}
		if err != nil {
			return err
		}
		printNotes(unauthenticated)
		return showSplit(b, name)
	})
	return command
}

// readPlace returns the hosts, and this machine's rank among them.
func readPlace(flags *pflag.FlagSet) (hosts backend.Hosts, rank int, err error) {
	list, _ := flags.GetString("hosts")
	file, _ := flags.GetString("hostfile")
	switch {
	case flags.Changed("hosts") == flags.Changed("hostfile"):
		return hosts, 0, errors.New("name the machines with either --hosts or --hostfile")
	case flags.Changed("hosts"):
		if hosts, err = backend.ParseHosts(list); err != nil {
			return hosts, 0, fmt.Errorf("--hosts: %w", err)
		}
	default:
		text, err := readPromptFile(file)
		if err == nil {
			hosts, err = backend.ParseHostFile(text)
		}
		if err != nil {
			return hosts, 0, fmt.Errorf("--hostfile: %w", err)
		}
	}
	if rank, _ = flags.GetInt("rank"); !flags.Changed("rank") {
		rank, err = hosts.OwnRank()
	} else if rank < 0 || rank >= len(hosts.Addresses) {
		err = fmt.Errorf("--rank is %d: give this machine's place in the list, from 0 to %d", rank, len(hosts.Addresses)-1)
	}
	return hosts, rank, err
}

func showSplit(b *backend.Backend, name string) error {
	hosts, err := b.Split(name)
	switch {
	case err != nil:
	case hosts == nil:
		_, err = fmt.Printf("%s runs on this machine alone.\n", printable(name))
	default:
		_, err = fmt.Printf("%s is split over %s, by MLX's %s backend. Each other machine must be running `sluice split` when it loads.\n",
			printable(name), strings.Join(hosts.Addresses, ", "), hosts.Backend)
	}
	return err
}

func followSplit(ctx context.Context, b *backend.Backend, name string, hosts backend.Hosts, rank int, options backend.LoadOptions) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	var progress meter
	defer progress.clear()
	printNotes(unauthenticated)
	return b.FollowSplit(ctx, name, hosts, rank, options, backend.FollowObserver{Progress: progress.show, Told: func(sentence string) {
		progress.clear()
		printNotes(sentence)
	}})
}
