package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sluice/engine/generate"
	"sluice/engine/guard"
)

// typist is a user at a chat in a pseudo-terminal.
type typist struct {
	user
	chat     *exec.Cmd
	terminal *os.File
	screen   *bufio.Reader
}

func (u user) sitDown(args ...string) typist {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	u.check(err)
	u.Cleanup(func() { terminal.Close() })
	u.check(unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPTN)
	u.check(err)
	other, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	u.check(err)
	defer other.Close()

	chat := u.command(append([]string{"run", "tiny", "--ignore-eos"}, args...)...)
	chat.Stdin, chat.Stdout, chat.Stderr, chat.SysProcAttr = other, other, other, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	u.check(chat.Start())
	stuck := time.AfterFunc(2*time.Minute, func() { _ = chat.Process.Kill() })
	u.Cleanup(func() { stuck.Reset(0) })
	t := typist{u, chat, terminal, bufio.NewReader(terminal)}
	t.await(prompt)
	return t
}

// prompt is drawn once the terminal is ready for keys.
const prompt = "\x1b[?2004h> "

func (t typist) await(text string) {
	t.Helper()
	for shown := []byte{}; !strings.HasSuffix(string(shown[max(len(shown)-len(text), 0):]), text); {
		next, err := t.screen.ReadByte()
		if shown = append(shown, next); err != nil {
			t.Fatalf("the chat ended before %q, with %q", text, shown[max(len(shown)-500, 0):])
		}
	}
}

// press waits until the screen shows a text.
func (t typist) press(keys, until string) {
	t.Helper()
	go func() { _, _ = t.terminal.WriteString(keys) }() // which waits for the echo to be read
	t.await(until)
}

func (t typist) leave(keys string) {
	t.Helper()
	t.press(keys, "\x1b[?2004l")
	t.check(t.chat.Wait())
	if modes, err := unix.IoctlGetTermios(int(t.terminal.Fd()), getTermios); err != nil || modes.Lflag&unix.ECHO == 0 {
		t.Errorf("the terminal is left as %+v: %v", modes, err)
	}
}

func pasted(text string) string { return pasteStart + text + pasteEnd }

func TestWhatIsTypedAndPastedArrivesWhole(t *testing.T) {
	const left, up, backspace = "\x1b[D", "\x1b[A", "\x7f"
	long, odd := strings.Repeat("né ", 3000)+"end", "a\tb \ufffd \x1b[31m ↵ 東京"
	u, want := newUser(t), []string{}
	typing := u.sitDown("--max-tokens", "2")
	for _, c := range []struct{ keys, message string }{
		{"Fix this: " + pasted("one\rtwo\r\n\nthree\r") + "please\r", "Fix this: one\ntwo\n\nthree\nplease"},
		{up + "!\r", "Fix this: one\ntwo\n\nthree\nplease!"},
		{"[]" + left + pasted("1\n2") + "3" + backspace + "\r", "[1\n2]"},
		{pasted(odd) + "\r", odd},
		{"never mind" + pasted("a\rb") + "\x03", ""},
		{long + "\r", long},
	} {
		if typing.press(c.keys, prompt); c.message != "" {
			want = append(want, c.message)
		}
	}
	typing.leave("\x03")
	if got := u.asked(); !slices.Equal(got, want) {
		t.Errorf("the messages are %.80q, want %.80q", got, want)
	}
}

func TestAPasteDuringAReplyWaitsForThePrompt(t *testing.T) {
	u, message := newUser(t), "one\n"+strings.Repeat("two ", 2000)+"three"
	typing := u.sitDown("--max-tokens", "400", "--json")
	typing.press("Hello\r", "Hello\r\n")
	typing.press(pasted(message)+"\r", prompt)
	typing.await(prompt)
	typing.leave("\x04")
	if got := u.asked(); !slices.Equal(got, []string{"Hello", message}) {
		t.Errorf("the messages are %.80q", got)
	}
}

// treeBytes is what a process and its children hold now.
func treeBytes(pid int) int64 {
	own, _ := guard.ReadFootprint(pid) // one that has ended holds nothing
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			id, _ := strconv.Atoi(child)
			if line, _ := os.ReadFile("/proc/" + child + "/cmdline"); strings.HasSuffix(string(line), "worker\x00") { // else it shares ours
				own.Now += treeBytes(id)
			}
		}
	}
	return own.Now
}

// watchMemory returns a function that gives the most that a running command has been seen to hold.
func watchMemory(command *exec.Cmd) func() int64 {
	peak := make(chan int64)
	go func() {
		for most := int64(0); ; most = max(most, treeBytes(command.Process.Pid)) {
			select {
			case peak <- most:
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	return func() int64 { return <-peak }
}

func TestAVastMessageIsRefusedWithinTheBudget(t *testing.T) {
	const budget = 130 << 20
	var words strings.Builder // all different, which is the worst for the history's index
	for n := 0; words.Len() < generate.MaxTextBytes-100; n++ {
		fmt.Fprintf(&words, "%x ", n)
	}
	u, flags := newUser(t), []string{"--budget", "130MiB", "--max-tokens", "2", "--backend", "cpu"}
	for _, message := range []string{words.String(), words.String()[:250<<10], strings.Repeat("\x01 ", 2_000_000)} {
		var problems strings.Builder
		command := u.command(append([]string{"run", "tiny"}, flags...)...)
		command.Stdin, command.Stdout, command.Stderr = strings.NewReader("Hello\n"+message), io.Discard, &problems
		u.check(command.Start())
		peak, err := watchMemory(command), command.Wait()
		if most := peak(); most > budget || most == 0 || err == nil || !strings.Contains(problems.String(), "reads at most 4096") {
			t.Errorf("%d bytes took %s, and ended with %v: %s", len(message), size(most), err, &problems)
		}
	}

	typing := u.sitDown(flags...)
	peak := watchMemory(typing.chat)
	typing.press(pasted(words.String()+words.String()[:1000])+"\r", "larger than the limit")
	typing.await(prompt)
	typing.press(pasted(words.String())+"\r", "reads at most 4096")
	typing.await(prompt)
	typing.press("Hello\r", "[2 tokens")
	typing.await(prompt)
	if typing.leave("/quit\r"); peak() > budget {
		t.Error("a paste broke the budget")
	}
}

func TestAReplyThatCannotBeWrittenIsAFailure(t *testing.T) {
	u := newUser(t)
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	u.check(err)
	defer full.Close()
	for _, args := range [][]string{{"Hello"}, {"Hello", "--json"}, {}} {
		var problems strings.Builder
		command := u.command(append([]string{"run", "tiny", "--max-tokens", "20", "--ignore-eos"}, args...)...)
		command.Stdin, command.Stdout, command.Stderr = strings.NewReader("Hello\n"), full, &problems
		if exit, ok := errors.AsType[*exec.ExitError](command.Run()); !ok || exit.ExitCode() != 1 || !strings.Contains(problems.String(), "no space") {
			t.Errorf("%q ended with %v: %s", args, exit, &problems)
		}
	}
}
