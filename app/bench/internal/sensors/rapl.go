package sensors

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"
)

// raplPoll is far within a wrap: the shortest counters hold 65 kJ, which is over a minute at a kilowatt.
const raplPoll = time.Second

// raplZone is a counter of microjoules that returns to 0 after its range.
type raplZone struct {
	folder           string
	part             int
	span, last, used int64
}

// OpenRAPL starts a meter on a folder like /sys/class/powercap.
func OpenRAPL(powercap string) (*Meter, error) {
	s, err := raplSensor(os.DirFS(powercap))
	if err != nil {
		return nil, err
	}
	return newMeter(s), nil
}

func raplSensor(powercap fs.FS) (sensor, error) {
	zones, err := findZones(powercap)
	if err != nil {
		return sensor{}, err
	}
	parts := []string{"packages", "DRAM"}
	return sensor{name: "RAPL", parts: parts, poll: raplPoll, read: func(now time.Time) (totals, error) {
		joules := make([]float64, len(parts))
		for _, zone := range zones {
			if err := zone.advance(powercap); err != nil {
				return totals{}, err
			}
			joules[zone.part] += float64(zone.used) / 1e6
		}
		return totals{joules, now}, nil
	}}, nil
}

// findZones returns every package, and the DRAM beside them if all of it can be read. The rest would count twice: "core"
// and "uncore" are within a package, "psys" is around them all, and intel-rapl-mmio repeats one. AMD uses the same names.
func findZones(powercap fs.FS) ([]*raplZone, error) {
	var packages, memory []*raplZone
	var packageErr, memoryErr error
	folders, _ := fs.Glob(powercap, "intel-rapl:*") // which fails only for a bad pattern
	for _, folder := range folders {
		switch name, err := readText(powercap, path.Join(folder, "name")); {
		case err != nil:
			packageErr = cmp.Or(packageErr, err)
		case strings.HasPrefix(name, "package-"):
			zone, err := openZone(powercap, folder, 0)
			packages, packageErr = append(packages, zone), cmp.Or(packageErr, err)
		case name == "dram":
			zone, err := openZone(powercap, folder, 1)
			memory, memoryErr = append(memory, zone), cmp.Or(memoryErr, err)
		}
	}
	switch {
	case errors.Is(packageErr, fs.ErrPermission):
		return nil, errors.New("only root may read RAPL's counters: run as root, or make each zone's energy_uj readable")
	case packageErr != nil:
		return nil, fmt.Errorf("RAPL could not be read: %w", packageErr)
	case len(packages) == 0:
		return nil, errors.New("this machine has no RAPL counters")
	case memoryErr != nil:
		return packages, nil
	}
	return append(packages, memory...), nil
}

func openZone(powercap fs.FS, folder string, part int) (*raplZone, error) {
	span, spanErr := readNumber(powercap, path.Join(folder, "max_energy_range_uj"))
	last, err := readNumber(powercap, path.Join(folder, "energy_uj"))
	return &raplZone{folder: folder, part: part, span: span, last: last}, cmp.Or(err, spanErr)
}

func (z *raplZone) advance(powercap fs.FS) error {
	count, err := readNumber(powercap, path.Join(z.folder, "energy_uj"))
	if err != nil {
		return err
	}
	if count < 0 || count > z.span {
		return errors.New("energy_uj is outside its range")
	}
	if z.used += count - z.last; count < z.last {
		z.used += z.span
	}
	z.last = count
	return nil
}

// readText reads a file of one value. An error names the file, but not its folder.
func readText(root fs.FS, name string) (string, error) {
	text, err := fs.ReadFile(root, name)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("%s: %w", path.Base(name), failure.Err)
	}
	return strings.TrimSpace(string(text)), err
}

func readNumber(root fs.FS, name string) (int64, error) {
	text, err := readText(root, name)
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s holds no number", path.Base(name))
	}
	return number, nil
}
