package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"sluice/app/backend"
)

func importCommand() *cobra.Command {
	request := backend.ImportRequest{KeepNothing: true}
	var reusing, asJSON bool
	var keep string
	command := &cobra.Command{
		Use:   "import SOURCE",
		Short: "Repack a model into the library",
		Long: "Repack a model into the library. SOURCE is a safetensors folder, a file in it, owner/repo or its URL.\n" +
			"It may also be the http, https or s3 URL of a pack's folder, whose experts then stay there.\nA download that is interrupted resumes when the command is repeated.",
		Example: "  sluice import ibm-granite/granite-3.1-1b-a400m-instruct",
		Args:    arguments(1, 1),
		RunE: withBackend(func(ctx context.Context, b *backend.Backend, args []string) (err error) {
			request.Source = args[0]
			if request.Keep, err = backend.ParsePercent(keep); err != nil {
				return fmt.Errorf("--keep: %w", err)
			}
			show := func(format string, model *backend.Imported) error {
				if printNotes(model.Notes...); asJSON {
					return printJSON(os.Stdout, model)
				}
				_, err := fmt.Printf(format+" (%s). Chat with it: sluice run %[1]s\n", model.Name, size(model.Bytes))
				return err
			}
			if reusing {
				switch model, err := reuse(ctx, b, &request); {
				case err != nil:
					return err
				case model != nil:
					return show("It is in the library as %s", &backend.Imported{Name: model.Name, Bytes: model.Bytes, Notes: []string{}})
				}
			}
			var progress meter
			imported, err := b.Import(ctx, request, progress.show)
			progress.clear()
			if err != nil {
				return err
			}
			return show("Imported %s", imported)
		}),
	}
	command.Flags().StringVar(&request.Name, "name", "", "the model's name in the library (default: the source's)")
	command.Flags().StringVar(&request.Quantize, "quantize", "", "4, 8 or none (default: 4-bit experts, the rest 8-bit)")
	command.Flags().StringVar(&keep, "keep", "0%", "of a pack at a URL, also fetch this `PERCENT` of the experts")
	command.Flags().StringVar(&request.Folder, "into", "", "put it in this `FOLDER`, on any disk, which joins the library")
	command.Flags().BoolVar(&reusing, "reuse", false, "take the model that was imported from SOURCE, or else import it under a name that is free")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.MarkFlagsMutuallyExclusive("reuse", "name")
	command.MarkFlagsMutuallyExclusive("reuse", "quantize")
	command.MarkFlagsMutuallyExclusive("reuse", "keep")
	return command
}

func table() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

func listCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "list",
		Short: "List the models in the library",
		Args:  arguments(0, 0),
		RunE: withBackend(func(_ context.Context, b *backend.Backend, _ []string) error {
			models, err := b.Models()
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(os.Stdout, models)
			case len(models) == 0:
				printNotes("The library is empty. Add a model: sluice import ibm-granite/granite-3.1-1b-a400m-instruct")
				return nil
			}
			rows := table()
			fmt.Fprintln(rows, "NAME\tTYPE\tSIZE")
			for _, model := range models {
				if model.Problem != "" {
					defer printNotes(model.Problem)
					if model.ModelType = "unusable"; model.Unavailable {
						model.ModelType = "unavailable"
					}
				}
				fmt.Fprintf(rows, "%s\t%s\t%s", model.Name, printable(model.ModelType), size(model.Bytes))
				if model.RemoteBytes > 0 {
					fmt.Fprintf(rows, ", and %s remote", size(model.RemoteBytes))
				}
				fmt.Fprintln(rows)
			}
			return rows.Flush()
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func infoCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "info NAME",
		Short: "Describe a model",
		Args:  arguments(1, 1),
		RunE: withBackend(func(_ context.Context, b *backend.Backend, args []string) error {
			info, err := b.Info(args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(os.Stdout, info)
			}
			rows := table()
			fmt.Fprintf(rows, "name\t%s\ntype\t%s\n", info.Name, printable(info.ModelType))
			fmt.Fprintf(rows, "source\t%s, imported %s\n", printable(info.Source), info.Imported.Local().Format(time.DateOnly))
			fmt.Fprintf(rows, "pack\t%s in %s\n", size(info.Bytes), info.Folder)
			fmt.Fprintf(rows, "dense weights\t%s, always in memory (%s)\n", size(info.DenseBytes), strings.Join(info.DenseFormats, "; "))
			if info.ExpertLayers > 0 {
				fmt.Fprintf(rows, "experts\t%s, read as needed (%s)\n", size(info.ExpertBytes), strings.Join(info.ExpertFormats, "; "))
				fmt.Fprintf(rows, "\t%d in each of %d layers\n", info.ExpertsPerLayer, info.ExpertLayers)
			}
			if info.Remote != nil {
				printRemoteRows(rows, info.Remote)
			}
			if info.Split != nil {
				fmt.Fprintf(rows, "split over\t%s\n", strings.Join(info.Split.Addresses, ", "))
			}
			if info.TableBytes > 0 {
				fmt.Fprintf(rows, "n-gram table\t%s, read by rows (%s)\n", size(info.TableBytes), strings.Join(info.TableFormats, "; "))
			}
			return rows.Flush()
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check NAME",
		Short: "Read a whole model against its checksums",
		Args:  arguments(1, 1),
		RunE: withBackend(func(ctx context.Context, b *backend.Backend, args []string) error {
			var progress meter
			err := b.Check(ctx, args[0], progress.show)
			progress.clear()
			if err != nil {
				return err
			}
			if info, err := b.Remote(args[0]); err == nil && info.RemoteBytes > 0 {
				fmt.Printf("What this disk has of %s is whole, and each source has its pack. Remote experts are checked as they are read.\n", args[0])
			} else {
				fmt.Printf("%s is whole: every checksum matches.\n", args[0])
			}
			return nil
		}),
	}
}

func removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Delete a model, or an unfinished import, from the library",
		Args:  arguments(1, 1),
		RunE: withBackend(func(_ context.Context, b *backend.Backend, args []string) error {
			err := b.Remove(args[0])
			if err == nil {
				fmt.Printf("Removed %s.\n", args[0])
			}
			return err
		}),
	}
}
