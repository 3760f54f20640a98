package instance

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func claim(t *testing.T, home string) *First {
	t.Helper()
	first, err := Claim(home, Request{})
	if first == nil {
		t.Fatalf("it is not the first launch: %v", err)
	}
	return first
}

func TestLaterLaunchesReachTheFirstOfTheirFolder(t *testing.T) {
	home := filepath.Join(t.TempDir(), strings.Repeat("long ", 40))
	if err := os.Mkdir(home, 0o700); err != nil {
		t.Fatal(err)
	}
	// A killed launch leaves its pipe.
	if err := syscall.Mkfifo(filepath.Join(home, "window.pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	first := claim(t, home)
	defer first.Release()
	defer claim(t, t.TempDir()).Release()

	requests := []Request{{Model: "a\n\"b\" 日本"}, {Hidden: true}, {}}
	for _, request := range requests {
		if second, err := Claim(home, request); second != nil || err != nil {
			t.Fatalf("a later launch got %v, %v", second, err)
		}
	}
	received := make(chan Request)
	go first.Serve(func(request Request) { received <- request })
	for _, want := range requests {
		if got := <-received; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestALaunchDuringAQuitWaitsToBeTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home := t.TempDir()
		quitting := claim(t, home)
		quitting.Leave()
		if _, err := Claim(home, Request{}); err == nil || !strings.Contains(err.Error(), "does not answer") {
			t.Errorf("a quit that never ends gave %v", err)
		}
		time.AfterFunc(time.Second, quitting.Release)
		claim(t, home).Release()
	})
}
