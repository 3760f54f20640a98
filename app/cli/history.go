package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sluice/app/backend"
)

func historyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "history",
		Short: "List, search, export, import and delete conversations",
		Args:  arguments(0, 0),
	}
	list := historyListCommand()
	command.RunE = list.RunE
	command.Flags().AddFlagSet(list.Flags())
	command.AddCommand(list, historyExportCommand(), historyImportCommand(), historyDeleteCommand(), historyRestoreCommand())
	return command
}

func historyListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list [WORDS]...",
		Aliases: []string{"search"},
		Short:   "List conversations, or those that have all the words",
	}
	limit := command.Flags().Int("limit", 50, "list at most this many; 0 for all")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = withBackend(func(ctx context.Context, b *backend.Backend, words []string) error {
		if *limit < 0 {
			return fmt.Errorf("--limit is %d: give at least 1, or 0 for all", *limit)
		}
		listed, err := b.Conversations(ctx, strings.Join(words, " "), 0, *limit)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(os.Stdout, listed)
		case len(listed) == 0:
			printNotes("No conversation was found.")
			return nil
		}
		rows := table()
		fmt.Fprintln(rows, "ID\tUPDATED\tTITLE")
		for _, l := range listed {
			if l.Pinned {
				l.Title += " (pinned)"
			}
			fmt.Fprintf(rows, "%s\t%s\t%s\n", printable(l.ID), time.UnixMilli(l.Updated).Format("2006-01-02 15:04"), l.Title)
			if l.Snippet != "" {
				fmt.Fprintf(rows, "\t\t  %s\n", l.Snippet)
			}
		}
		return rows.Flush()
	})
	return command
}

func historyExportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "export [ID]...",
		Short:   "Print conversations, or all of them, as Markdown or JSON",
		Example: "  sluice history export --format json > conversations.json",
	}
	format := command.Flags().String("format", "markdown", "markdown, for the chosen branches, or json, for everything")
	command.RunE = withBackend(func(ctx context.Context, b *backend.Backend, ids []string) error {
		if !isTerminal(os.Stdout) {
			return b.ExportConversations(ctx, ids, *format, os.Stdout)
		}
		var text strings.Builder
		err := b.ExportConversations(ctx, ids, *format, &text)
		fmt.Print(printable(text.String()))
		return err
	})
	return command
}

func historyImportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE",
		Short: "Add the conversations of a JSON export, or of standard input for -",
		Args:  arguments(1, 1),
		RunE: withBackend(func(ctx context.Context, b *backend.Backend, args []string) (err error) {
			file := os.Stdin
			if args[0] != "-" {
				if file, err = os.Open(args[0]); err != nil {
					return fmt.Errorf("%w: name a file that Sluice exported as JSON", err)
				}
				defer file.Close()
			}
			added, skipped, err := b.ImportConversations(ctx, file)
			if err == nil {
				fmt.Printf("Conversations imported: %d. Already in the history: %d.\n", added, skipped)
			}
			return err
		}),
	}
}

func historyDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "delete ID",
		Short: "Delete a conversation",
		Args:  arguments(1, 1),
		RunE: withBackend(func(ctx context.Context, b *backend.Backend, args []string) error {
			err := b.DeleteConversation(ctx, args[0])
			if err == nil {
				printNotes("Deleted. For a minute this undoes it: sluice history restore " + args[0])
			}
			return err
		}),
	}
}

func historyRestoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore ID",
		Short: "Undo a delete, within a minute of it",
		Args:  arguments(1, 1),
		RunE: withBackend(func(ctx context.Context, b *backend.Backend, args []string) error {
			return b.RestoreConversation(ctx, args[0])
		}),
	}
}
