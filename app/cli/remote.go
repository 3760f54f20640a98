package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"sluice/app/backend"
)

func remoteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "remote [NAME]",
		Short: "Show or edit a remote model's sources, fetch its experts, or manage their disk cache",
		Long: "With NAME, shows or edits where a model that was imported from a URL gets its experts.\n" +
			"Without, shows or changes the disk cache that all such models share.",
		Example: `  sluice remote big --add http://studio.local:7584/packs/big
  sluice remote big --keep 100%
  sluice remote --cache 50GB`,
		Args: arguments(0, 1),
	}
	var edit backend.SourceEdit
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&edit.Add, "add", nil, "add the copy of the pack at this `URL` as a source, or renew its credentials; may be repeated")
	flags.StringArrayVar(&edit.Remove, "remove", nil, "stop using the source at this `URL`; may be repeated")
	keep := flags.String("keep", "", "fetch experts until this `PERCENT` of them is on this disk; 100% makes the model local")
	limit := flags.String("cache", "", "without NAME: store the most that the disk cache takes, as a `SIZE`, or off")
	clears := flags.Bool("clear-cache", false, "without NAME: empty the disk cache")
	asJSON := flags.Bool("json", false, "print JSON")

	model := func(ctx context.Context, b *backend.Backend, name string) (err error) {
		var percent float64
		if flags.Changed("keep") {
			if percent, err = backend.ParsePercent(*keep); err != nil {
				return fmt.Errorf("--keep: %w", err)
			}
		}
		if len(edit.Add)+len(edit.Remove) > 0 {
			err = b.EditSources(ctx, name, edit)
		}
		if err == nil && flags.Changed("keep") {
			var progress meter
			err = b.Keep(ctx, name, percent, progress.show)
			progress.clear()
		}
		if err != nil {
			return err
		}
		return showRemote(b, name, *asJSON)
	}
	cache := func(b *backend.Backend) error {
		if flags.Changed("cache") {
			if err := storeRemoteCap(b, *limit); err != nil {
				return fmt.Errorf("--cache: %w", err)
			}
		}
		if *clears {
			if err := b.ClearRemoteCache(); err != nil {
				return err
			}
		}
		return showCache(b.RemoteCacheBytes(), b.Settings().RemoteCap(), *asJSON)
	}
	command.RunE = withBackend(func(ctx context.Context, b *backend.Backend, args []string) error {
		switch {
		case len(args) == 1 && (flags.Changed("cache") || *clears):
			return errors.New("all remote models share the disk cache: leave NAME out")
		case len(args) == 1:
			return model(ctx, b, args[0])
		case flags.Changed("add") || flags.Changed("remove") || flags.Changed("keep"):
			return errors.New("--add, --remove and --keep are for one model: give its NAME")
		}
		return cache(b)
	})
	return command
}

func showRemote(b *backend.Backend, name string, asJSON bool) error {
	info, err := b.Remote(name)
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(os.Stdout, info)
	case len(info.Sources) == 0:
		_, err = fmt.Printf("%s is wholly on this disk.\n", name)
		return err
	}
	rows := table()
	printRemoteRows(rows, info)
	return rows.Flush()
}

func printRemoteRows(rows io.Writer, info *backend.RemoteInfo) {
	fmt.Fprintf(rows, "on this disk\t%.4g%% of the experts, and %s of the others in the disk cache\n", info.KeptPercent, size(info.CachedBytes))
	fmt.Fprintf(rows, "remote\t%s of experts, at\n", size(info.RemoteBytes))
	for _, url := range info.Sources {
		fmt.Fprintf(rows, "\t%s\n", printable(url))
	}
}

func storeRemoteCap(b *backend.Backend, text string) error {
	bytes, err := parseCap(text)
	if err == nil {
		_, err = b.ChangeSettings(func(s *backend.Settings) {
			if s.RemoteCacheOff = bytes == backend.RemoteCacheOff; !s.RemoteCacheOff {
				s.RemoteCache = bytes
			}
		})
	}
	return err
}
