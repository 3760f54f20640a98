package sensors

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// platformSensors prefers Apple's documented tool, where it may run.
func platformSensors() (openers []func() (sensor, error)) {
	if os.Geteuid() == 0 {
		openers = append(openers, func() (sensor, error) { return startPowermetrics(powermetricsCommand) })
	}
	return append(openers, openIOReport, openSMC)
}

// powermetricsCommand prints a sample ten times a second, unbuffered.
var powermetricsCommand = []string{
	"/usr/bin/powermetrics", "--samplers", "cpu_power,gpu_power", "--sample-rate", "100", "--format", "plist", "--buffer-size", "0",
}

func platformMachine() (m Machine) {
	m.Chip, _ = unix.Sysctl("machdep.cpu.brand_string")
	if version, err := unix.Sysctl("kern.osproductversion"); err == nil {
		m.OS = "macOS " + version
		if build, err := unix.Sysctl("kern.osversion"); err == nil {
			m.OS += " (" + build + ")"
		}
	}
	if levels, err := unix.SysctlUint32("hw.nperflevels"); err == nil && levels > 1 {
		m.PerformanceCores, m.EfficiencyCores = coresAt(0), coresAt(levels-1)
	}
	return m
}

func coresAt(level uint32) *int {
	cores, err := unix.SysctlUint32(fmt.Sprintf("hw.perflevel%d.physicalcpu", level))
	if err != nil {
		return nil
	}
	return new(int(cores))
}
