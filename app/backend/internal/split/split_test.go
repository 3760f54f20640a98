package split

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func mustMention(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got the error %v, want one that mentions %q", err, words)
	}
}

func TestHostsAreReadAsPeopleAndMLXWriteThem(t *testing.T) {
	for got, want := range map[string]string{
		fmt.Sprint(ParseList("10.0.0.1, 10.0.0.2:9000")): "{ring [10.0.0.1:7585 10.0.0.2:9000] []} <nil>",
		fmt.Sprint(ParseFile([]byte(` [{"ssh": "a", "ips": ["10.0.0.1", "10.0.1.1"]}, {"ssh": "b", "ips": ["10.0.0.2"], "rdma": []}]`))): "{ring [10.0.0.1:7585 10.0.0.2:7585] []} <nil>",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	h, err := ParseFile([]byte(`{"backend": "jaccl", "envs": [], "hosts": [
		{"ssh": "a", "ips": ["10.0.0.1"], "rdma": [null, ["rdma_en2"]]}, {"ssh": "b", "ips": ["10.0.0.2"], "rdma": ["rdma_en3", null]}]}`))
	if err != nil || h.Backend != "jaccl" || string(h.Devices[1]) != `["rdma_en3", null]` {
		t.Errorf("got %v and %v", h, err)
	}
}

func TestBadHostsAreRefusedWithARemedy(t *testing.T) {
	for list, want := range map[string]string{
		"10.0.0.1": "from 2 to 16", "10.0.0.1,": "IPv4", "10.0.0.1,studio.local": `"studio.local" is not`, "10.0.0.1,::1": "IPv4",
		"10.0.0.1,0.0.0.0": "IPv4", "10.0.0.1,10.0.0.2:0": "IPv4", "10.0.0.1,10.0.0.1:7585": "twice",
	} {
		_, err := ParseList(list)
		mustMention(t, err, want)
	}
	for text, want := range map[string]string{
		"10.0.0.1": "host files", `{"backend": "mpi"}`: "no transport", `[{"ips": ["10.0.0.1"]}, {"ssh": "b"}]`: "host 1 has no address",
		`{"backend": "jaccl", "hosts": [{"ips": ["10.0.0.1"]}, {"ips": ["10.0.0.2"]}]}`:                                           "rdma",
		`{"backend": "jaccl", "hosts": [{"ips": ["10.0.0.1"], "rdma": [null, null]}, {"ips": ["10.0.0.2"], "rdma": [[], null]}]}`: "host 0 needs",
	} {
		_, err := ParseFile([]byte(text))
		mustMention(t, err, want)
	}
}

func TestAMachineFindsItselfByItsAddress(t *testing.T) {
	rankIn := func(list string) (int, error) {
		h, err := ParseList(list)
		if err != nil {
			t.Fatal(err)
		}
		return h.OwnRank()
	}
	if rank, err := rankIn("203.0.113.1,127.0.0.1,203.0.113.2"); rank != 1 || err != nil {
		t.Errorf("got %d and %v", rank, err)
	}
	_, err := rankIn("203.0.113.1,203.0.113.2")
	mustMention(t, err, "no host")
	_, err = rankIn("127.0.0.1:1,127.0.0.1:2")
	mustMention(t, err, "--rank")
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func TestNoMachineStartsUntilAllAgree(t *testing.T) {
	terms := Terms{Hosts: Hosts{Backend: "ring", Addresses: []string{freeAddress(t), freeAddress(t), freeAddress(t)}}, Pack: "pack", Build: "build"}
	started := make(chan Terms, 2)
	await := func(ctx context.Context, rank int, own Terms) {
		heard, err := Await(ctx, terms.Hosts.Addresses[rank], func() {}, own.Differences)
		if err != nil && !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
		started <- heard.Terms
	}
	go await(t.Context(), 1, terms)
	for want, change := range map[string]func(*Terms){
		"different packs":  func(o *Terms) { o.Pack = "other" },
		"different builds": func(o *Terms) { o.Build = "other" },
		"different lists":  func(o *Terms) { o.Hosts.Addresses = o.Hosts.Addresses[1:] },
	} {
		ctx, stop := context.WithCancel(t.Context())
		other := terms
		change(&other)
		go await(ctx, 2, other)
		mustMention(t, Wake(t.Context(), terms), terms.Hosts.Addresses[2]+" refuses the split: the machines have "+want)
		if stop(); (<-started).Pack != "" {
			t.Fatal("a machine started")
		}
	}

	stranger, err := net.Dial("tcp4", terms.Hosts.Addresses[1])
	if err != nil {
		t.Fatal(err)
	}
	fmt.Fprint(stranger, "GET / HTTP/1.1\r\n\r\n")
	defer stranger.Close()

	go await(t.Context(), 2, terms)
	terms.Window = 64
	if err := Wake(t.Context(), terms); err != nil {
		t.Fatal(err)
	}
	for _, address := range terms.Hosts.Addresses[1:] {
		listener, err := net.Listen("tcp4", address)
		if heard := <-started; err != nil || heard.Window != 64 {
			t.Fatalf("a machine heard %v, and its port gives %v", heard, err)
		}
		listener.Close()
	}
}

// In MLX's ring of Thunderbolt cables, only the machine before it can reach a host's address.
func TestEachMachineWakesTheNext(t *testing.T) {
	terms := Terms{Hosts: Hosts{Backend: "ring", Addresses: []string{freeAddress(t), freeAddress(t), freeAddress(t), freeAddress(t)}}}
	ended := make(chan error, 2)
	for _, address := range terms.Hosts.Addresses[2:] {
		go func() {
			_, err := Await(t.Context(), address, func() {}, terms.Differences)
			ended <- err
		}()
	}
	connection, err := dial(t.Context(), terms.Hosts.Addresses[2])
	if err != nil {
		t.Fatal(err)
	}
	defer connection.Close()
	second := newLine(connection)
	second.say(terms)
	for step := range 3 { // the third's verdict, the fourth's, and that their ports are free
		if step == 2 {
			second.say(true)
		}
		var got verdict
		if err := second.hear(relayPatience, &got); err != nil || got != (verdict{}) {
			t.Fatalf("answer %d is %v, with the error %v", step, got, err)
		}
	}
	if err := errors.Join(<-ended, <-ended); err != nil {
		t.Fatal(err)
	}
}

func TestABuildWithNoCommitIsNamedByItsContents(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	contents, err := os.ReadFile(self)
	if err != nil {
		t.Fatal(err)
	}
	nameOf := func(contents []byte) string {
		file := filepath.Join(t.TempDir(), "sluice")
		if err := os.WriteFile(file, contents, 0o600); err != nil {
			t.Fatal(err)
		}
		name, err := BuildOf(file)
		if err != nil {
			t.Fatal(err)
		}
		return name
	}
	if own, copied, changed := nameOf(contents), nameOf(contents), nameOf(append(contents, 0)); own != copied || own == changed {
		t.Errorf("a build is %s, its copy %s, and another %s", own, copied, changed)
	}
}
