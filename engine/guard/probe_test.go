package guard

import (
	"os"
	"os/exec"
	"runtime"
	"testing"
)

func TestTheProbesSeeThisMachine(t *testing.T) {
	held := make([]byte, 64<<20)
	for i := range held {
		held[i] = byte(i)
	}
	if footprint, err := ReadFootprint(os.Getpid()); err != nil || footprint.Now < 64<<20 || footprint.Peak < 64<<20 {
		t.Errorf("got %+v, %v", footprint, err)
	}
	ended := exec.Command("true")
	if err := ended.Run(); err != nil {
		t.Fatal(err)
	}
	r, err := Read(os.Getpid(), ended.Process.Pid)
	if err != nil || r.Available <= 0 || r.Available > r.Total || r.Held < 64<<20 || r.Held > r.Footprint {
		t.Errorf("got %+v, %v", r, err)
	}
	runtime.KeepAlive(held)
}
