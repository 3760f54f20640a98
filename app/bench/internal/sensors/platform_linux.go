package sensors

import "os"

func platformSensors() []func() (sensor, error) {
	return []func() (sensor, error){func() (sensor, error) { return raplSensor(os.DirFS("/sys/class/powercap")) }}
}

func thermalLevel() int { return hottestZone(os.DirFS("/sys/class/thermal")) }

func platformMachine() Machine { return linuxMachine(os.DirFS("/")) }
