package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"sluice/app/backend"
)

func doctorCommand() *cobra.Command {
	var report string
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Examine this machine and the library",
		Args:  arguments(0, 0),
		RunE: withBackend(func(ctx context.Context, b *backend.Backend, _ []string) error {
			var progress meter
			diagnosis, err := b.Diagnose(ctx, progress.show)
			progress.clear()
			if err != nil {
				return err
			}
			if err := printDiagnosis(diagnosis); err != nil {
				return err
			}
			if report != "" {
				if err := writeReport(report, diagnosis); err != nil {
					return fmt.Errorf("the report was not saved (%w): name a file in a folder that you can write to", err)
				}
			}
			if len(diagnosis.Problems) > 0 {
				return errors.New(strings.Join(diagnosis.Problems, "\nsluice: "))
			}
			return nil
		}),
	}
	command.Flags().StringVar(&report, "report", "", "also write the findings to this `FILE`, as JSON")
	return command
}

func writeReport(file string, diagnosis *backend.Diagnosis) error {
	encoded, err := json.MarshalIndent(diagnosis, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(encoded, '\n'), 0o644)
}

func printDiagnosis(d *backend.Diagnosis) error {
	mlx := "unavailable"
	if d.MLXProblem == "" {
		mlx = fmt.Sprintf("%s on %s, through the %s mlx-c; self-check %s", d.MLXVersion, d.MLXDevice, d.MLXBinding, d.SelfCheck)
	}
	rows := table()
	fmt.Fprintf(rows, "system\t%s\n", d.System)
	fmt.Fprintf(rows, "CPU backend\t%s kernels, %d threads\n", cmp.Or(d.Kernels, "unavailable"), d.Threads)
	fmt.Fprintf(rows, "MLX\t%s\n", mlx)
	fmt.Fprintf(rows, "default backend\t%s\n", d.Backend)
	fmt.Fprintf(rows, "model types\t%s\n", cmp.Or(strings.Join(d.Architectures, ", "), "unavailable"))
	for _, line := range d.Arithmetic {
		fmt.Fprintf(rows, "%s\t%s\n", line.Name, line.Text)
	}
	fmt.Fprintf(rows, "cached prefixes\t%s\n", describeCache(d.PrefixBytes, d.PrefixCap))
	fmt.Fprintf(rows, "cached remote experts\t%s\n", describeCache(&d.RemoteBytes, d.RemoteCap))
	fmt.Fprintf(rows, "data folder\t%s\n", d.Home)
	fmt.Fprintf(rows, "free disk\t%s\n", measured(d.DiskFreeBytes))
	for _, folder := range d.Folders[1:] {
		fmt.Fprintf(rows, "library folder\t%s (%s)\n", printable(folder.Path), describeFolder(folder))
	}
	fmt.Fprintf(rows, "models\t%d\n", len(d.Models))
	for _, model := range d.Models {
		if model.RemoteBytes > 0 {
			fmt.Fprintf(rows, "remote\t%s (%s on servers): `sluice check %[1]s` asks them\n", model.Name, size(model.RemoteBytes))
		}
	}
	for _, model := range d.Unfinished {
		fmt.Fprintf(rows, "unfinished\t%s (%s): repeat its import, or `sluice remove %[1]s`\n", model.Name, size(model.Bytes))
	}
	if d.Holder != "" {
		fmt.Fprintf(rows, "in use\t%s\n", printable(d.Holder))
	}
	return rows.Flush()
}

func measured(bytes *int64) string {
	if bytes == nil {
		return "unavailable"
	}
	return size(*bytes)
}
