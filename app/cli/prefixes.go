package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"sluice/app/backend"
)

func prefixesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "prefixes",
		Short: "Show the size of the cached prefixes, clear them, or set their cap",
		Args:  arguments(0, 0),
	}
	flags := command.Flags()
	clears := flags.Bool("clear", false, "delete them all; no conversation is touched")
	limit := flags.String("cap", "", "store the most that they take on disk, as a `SIZE`, or off to keep none there")
	asJSON := flags.Bool("json", false, "print JSON")
	command.RunE = withBackend(func(_ context.Context, b *backend.Backend, _ []string) error {
		if flags.Changed("cap") {
			if err := storeCap(b, *limit); err != nil {
				return fmt.Errorf("--cap: %w", err)
			}
		}
		if *clears {
			if err := b.ClearPrefixes(); err != nil {
				return err
			}
		}
		bytes, err := b.PrefixBytes()
		if err != nil {
			return err
		}
		return showCache(bytes, b.Settings().PrefixCap(), *asJSON)
	})
	return command
}

func parseCap(text string) (int64, error) {
	if text == "off" {
		return backend.PrefixCacheOff, nil
	}
	bytes, err := backend.ParseSize(text)
	if err != nil {
		return 0, fmt.Errorf("%w, or off", err)
	}
	return bytes, nil
}

func storeCap(b *backend.Backend, text string) error {
	bytes, err := parseCap(text)
	if err == nil {
		_, err = b.ChangeSettings(func(s *backend.Settings) {
			if s.PrefixCacheOff = bytes == backend.PrefixCacheOff; !s.PrefixCacheOff {
				s.PrefixCache = bytes
			}
		})
	}
	return err
}

func showCache(bytes, most int64, asJSON bool) error {
	if asJSON {
		return printJSON(os.Stdout, map[string]int64{"bytes": bytes, "cap_bytes": most})
	}
	_, err := fmt.Println(describeCache(&bytes, most))
	return err
}

func describeCache(bytes *int64, most int64) string {
	if most == 0 {
		return measured(bytes) + " on disk; the cache is off"
	}
	return fmt.Sprintf("%s on disk, of at most %s", measured(bytes), size(most))
}
