package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"sluice/app/backend"
	"sluice/app/internal/clitest"
)

func userWith(t *testing.T, architecture string) user {
	u := user{t, t.TempDir()}
	u.succeeds("", "import", clitest.Tiny(architecture), "--name", "tiny")
	return u
}

func loopbackHosts(t *testing.T, count int) string {
	var hosts []string
	for range count {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		hosts = append(hosts, listener.Addr().String())
	}
	return strings.Join(hosts, ",")
}

// otherMachine is a `sluice split` that runs until the test ends.
type otherMachine struct {
	user
	process *exec.Cmd
	notes   *bufio.Scanner
}

func (u user) follows(hosts string, rank int, flags ...string) *otherMachine {
	return u.start(u.command(append([]string{"split", "tiny", "--hosts", hosts, "--rank", strconv.Itoa(rank)}, flags...)...))
}

func (u user) start(command *exec.Cmd) *otherMachine {
	notes, err := command.StderrPipe()
	u.check(err)
	u.check(command.Start())
	m := &otherMachine{u, command, bufio.NewScanner(notes)}
	u.Cleanup(func() {
		_ = command.Process.Signal(os.Interrupt) // a test may have ended it
		_ = command.Wait()
	})
	m.says("Waiting for")
	return m
}

func (m *otherMachine) says(words string) {
	m.Helper()
	for m.notes.Scan() {
		if m.Log(m.notes.Text()); strings.Contains(m.notes.Text(), words) {
			return
		}
	}
	m.Fatalf("the machine never said %q", words)
}

// worker returns the id of the process that runs the machine's layers.
func (m *otherMachine) worker() int {
	output, err := exec.Command("pgrep", "-P", strconv.Itoa(m.process.Process.Pid)).Output()
	m.check(err)
	id, err := strconv.Atoi(strings.TrimSpace(string(output)))
	m.check(err)
	return id
}

func TestTwoAndThreeProcessesGiveOneProcesssTokens(t *testing.T) {
	document := strings.Repeat("0918273645", 30)
	for _, architecture := range []string{"granitemoe", "qwen3_5_moe"} {
		ask := func(u user, question string, flags ...string) backend.Result {
			flags = append(flags, document+question, "--backend", "mlx", "--temperature", "0", "--top-logprobs", "3")
			return u.results("", flags...)[0]
		}
		alone := userWith(t, architecture)
		want := []backend.Result{ask(alone, "11", "--prefix-cache", "off"), ask(alone, "22", "--prefix-cache", "off")}
		for count := 2; count <= 3; count++ {
			t.Run(fmt.Sprint(architecture, " on ", count), func(t *testing.T) {
				another := func() user { // with the verdict of MLX's self-check, which is slow
					u := userWith(t, architecture)
					u.check(os.Link(filepath.Join(alone.home, "self-check.json"), filepath.Join(u.home, "self-check.json")))
					return u
				}
				first, hosts := another(), loopbackHosts(t, count)
				first.prints("is split over", "split", "tiny", "--hosts", hosts, "--rank", "0")
				var last *otherMachine
				for rank := 1; rank < count; rank++ {
					last = another().follows(hosts, rank, "--backend", "mlx", "--slots", "2")
				}
				for i, question := range []string{"11", "22"} {
					got := ask(first, question)
					if !reflect.DeepEqual(got.TokenIDs, want[i].TokenIDs) || !reflect.DeepEqual(got.TopLogprobs, want[i].TopLogprobs) {
						t.Errorf("reply %d is %v, want %v with the same log-probabilities", i, got.TokenIDs, want[i].TokenIDs)
					}
					if got.ReusedPrefixTokens != 256*i {
						t.Errorf("reply %d reused %d tokens", i, got.ReusedPrefixTokens)
					}
					last.says("tiny is split, with layer")
				}
			})
		}
	}
}

func TestMachinesWithDifferentPacksOrBuildsRefuseToStart(t *testing.T) {
	first := newUser(t)
	refuses := func(mention string, start func(hosts string) *otherMachine) {
		hosts := loopbackHosts(t, 2)
		first.succeeds("", "split", "tiny", "--hosts", hosts, "--rank", "0")
		other := start(hosts)
		first.fails(mention, "run", "tiny", "Hello")
		other.says(mention)
	}
	refuses("different packs", func(hosts string) *otherMachine { return userWith(t, "gpt_oss").follows(hosts, 1) })
	refuses("different builds", func(hosts string) *otherMachine {
		u := newUser(t)
		command := u.command("split", "tiny", "--hosts", hosts, "--rank", "1")
		command.Path = filepath.Join(t.TempDir(), "sluice")
		first.check(exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", command.Path, ".").Run())
		return u.start(command)
	})
	first.prints("alone", "split", "tiny", "--off")
	first.results("", "Hello")
}

func TestAMachineThatDiesEndsTheReplyAndLosesNoConversation(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			first, hosts := newUser(t), loopbackHosts(t, 2)
			first.succeeds("", "split", "tiny", "--hosts", hosts, "--rank", "0")
			other := newUser(t).follows(hosts, 1)

			var problems strings.Builder
			chat := first.command("run", "tiny", "--window", "64", "--max-tokens", "1000000", "--ignore-eos", "--temperature", "1", "--seed", "1")
			chat.Stdin, chat.Stderr = strings.NewReader("Keep this question\n"), &problems
			reply, err := chat.StdoutPipe()
			first.check(err)
			first.check(chat.Start())
			_, err = io.ReadFull(reply, make([]byte, 20))
			first.check(err)
			worker := other.worker()
			first.check(syscall.Kill(worker, signal))
			_, _ = io.Copy(io.Discard, reply) // Wait tells
			if err := chat.Wait(); err == nil || !strings.Contains(problems.String(), "the split has lost "+strings.Split(hosts, ",")[1]) {
				t.Errorf("the chat ended with %v and %s", err, &problems)
			}
			first.prints("Keep this question", "history", "list")

			if signal == syscall.SIGSTOP {
				first.check(syscall.Kill(worker, syscall.SIGCONT))
			}
			other.says("Waiting for")
			first.results("", "Hello")
		})
	}
}

// completions serves the API until the test ends, and returns a function that gives the body of its answer to a prompt.
func (u user) completions() func(prompt string) map[string]any {
	server := u.command("serve", "--listen", "127.0.0.1:0")
	output, err := server.StdoutPipe()
	u.check(err)
	u.check(server.Start())
	u.Cleanup(func() {
		_ = server.Process.Signal(os.Interrupt) // the test's end may have ended it
		_ = server.Wait()
	})
	address, err := bufio.NewReader(output).ReadString('\n')
	u.check(err)
	return func(prompt string) (body map[string]any) {
		response, err := http.Post(strings.TrimSpace(address)+"/v1/completions", "application/json",
			strings.NewReader(fmt.Sprintf(`{"model": "tiny", "prompt": %q, "max_tokens": 8, "temperature": 0, "logprobs": 2}`, prompt)))
		u.check(err)
		defer response.Body.Close()
		u.check(json.NewDecoder(response.Body).Decode(&body))
		return body
	}
}

func TestTheAPIServesASplitAndOutlivesItsMachines(t *testing.T) {
	first, second, hosts := newUser(t), newUser(t), loopbackHosts(t, 2)
	complete := first.completions()
	ask := func() (choices any) {
		body := complete("Hello")
		if body["choices"] == nil {
			t.Fatal(body)
		}
		return body["choices"]
	}
	want := ask()
	first.succeeds("", "split", "tiny", "--hosts", hosts, "--rank", "0")
	for range 2 {
		other := second.follows(hosts, 1)
		if got := ask(); !reflect.DeepEqual(got, want) {
			t.Errorf("the split gives %v, want %v", got, want)
		}
		other.says("tiny is split")
		first.check(other.process.Process.Signal(syscall.SIGTERM))
		first.check(other.process.Wait())
	}
}

func TestAPackThatIsImportedAgainOnAnotherMachineMendsTheSplit(t *testing.T) {
	first, second, hosts := userWith(t, "granitemoe"), userWith(t, "granitemoe"), loopbackHosts(t, 2)
	first.succeeds("", "split", "tiny", "--hosts", hosts, "--rank", "0")
	second.follows(hosts, 1, "--slots", "2")
	complete := first.completions()
	files, err := filepath.Glob(filepath.Join(second.home, "models", "tiny", "experts-*"))
	first.check(err)
	complete("Hello")
	for _, file := range files {
		first.check(os.Truncate(file, 1))
	}
	if body := complete("Goodbye"); !strings.Contains(fmt.Sprint(body["error"]), "is damaged") {
		t.Fatal(body)
	}
	second.succeeds("", "remove", "tiny")
	second.succeeds("", "import", clitest.Tiny("granitemoe"), "--name", "tiny")
	if body := complete("Goodbye"); body["choices"] == nil {
		t.Error(body)
	}
}

func TestAMachineDoesNotWaitForAFirstThatHasGivenUp(t *testing.T) {
	first, hosts := newUser(t), loopbackHosts(t, 2)
	first.succeeds("", "split", "tiny", "--hosts", hosts, "--rank", "0")
	other := newUser(t).follows(hosts, 1)
	taken, err := net.Listen("tcp4", strings.Split(hosts, ",")[0])
	first.check(err)
	first.fails("did not connect", "run", "tiny", "Hello")
	first.check(taken.Close())
	other.says("gave up")
	other.says("Waiting for")
	first.results("", "Hello")
}

func TestSplitRefusesBadFlags(t *testing.T) {
	u, hosts := newUser(t), "127.0.0.1:1,127.0.0.1:2"
	for mention, args := range map[string][]string{
		"either --hosts or --hostfile": {"--rank", "1"},
		"IPv4":                         {"--hosts", "127.0.0.1,studio"},
		"(--rank, from 0)":             {"--hosts", hosts},
		"from 0 to 1":                  {"--hosts", hosts, "--rank", "2"},
		"takes --budget when it runs":  {"--hosts", hosts, "--rank", "0", "--budget", "1GB"},
		"--hostfile: open":             {"--hostfile", "missing.json"},
		"give it alone":                {"--off", "--rank", "0"},
	} {
		u.fails(mention, append([]string{"split", "tiny"}, args...)...)
	}
	u.fails("not in the library", "split", "other", "--hosts", hosts, "--rank", "1")
	u.prints("alone", "split", "tiny")

	file := u.file("\ufeff{\"hosts\": [\r\n{\"ssh\": \"a\", \"ips\": [\"127.0.0.1\"]}, {\"ssh\": \"b\", \"ips\": [\"203.0.113.2\"]}]}")
	u.prints("127.0.0.1:7585, 203.0.113.2:7585", "split", "tiny", "--hostfile", file)
	u.succeeds("", "remove", "tiny")
	u.succeeds("", "import", clitest.Tiny("olmoe"), "--name", "tiny")
	u.prints("alone", "split", "tiny")
}
