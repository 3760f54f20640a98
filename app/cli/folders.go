package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"sluice/app/backend"
)

func foldersCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "folders",
		Short: "List, add or remove the folders that the library spans",
		Args:  cobra.NoArgs,
		RunE: withBackend(func(_ context.Context, b *backend.Backend, _ []string) error {
			if asJSON {
				return printJSON(os.Stdout, b.Folders())
			}
			rows := table()
			for _, folder := range b.Folders() {
				fmt.Fprintf(rows, "%s\t%s\n", printable(folder.Path), describeFolder(folder))
			}
			return rows.Flush()
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.AddCommand(
		folderChange("add", "Add a folder to the library, with any models in it", "%s is in the library.\n", (*backend.Backend).AddFolder),
		folderChange("remove", "Take a folder out of the library, and delete nothing",
			"%s is no longer in the library. Nothing was deleted.\n", (*backend.Backend).RemoveFolder),
	)
	return command
}

func folderChange(verb, summary, done string, change func(*backend.Backend, string) error) *cobra.Command {
	return &cobra.Command{
		Use:   verb + " FOLDER",
		Short: summary,
		Args:  arguments(1, 1),
		RunE: withBackend(func(_ context.Context, b *backend.Backend, args []string) error {
			err := change(b, args[0])
			if err == nil {
				fmt.Printf(done, printable(args[0]))
			}
			return err
		}),
	}
}

func describeFolder(folder backend.Folder) string {
	switch {
	case !folder.Available:
		return "unavailable"
	case folder.FreeBytes == nil:
		return "available"
	}
	return size(*folder.FreeBytes) + " free"
}
