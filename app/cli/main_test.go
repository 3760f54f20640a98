package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"sluice/app/backend"
	"sluice/app/internal/clitest"
)

var executable string

func TestMain(m *testing.M) { clitest.Main(m, &executable) }

// user runs the command with a data folder of their own, which has one model, "tiny".
type user struct {
	*testing.T
	home string
}

func newUser(t *testing.T) user {
	u := user{t, t.TempDir()}
	u.succeeds("", "import", clitest.Tiny("granitemoe"), "--name", "tiny")
	return u
}

func (u user) command(args ...string) *exec.Cmd {
	command := exec.Command(executable, args...)
	command.Env = append(os.Environ(), "SLUICE_HOME="+u.home)
	return command
}

func (u user) succeeds(input string, args ...string) string {
	u.Helper()
	var problems strings.Builder
	command := u.command(args...)
	command.Stdin, command.Stderr = strings.NewReader(input), &problems
	output, err := command.Output()
	if err != nil {
		u.Fatalf("%q: %v\n%s", args, err, &problems)
	}
	return string(output)
}

func (u user) check(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u user) prints(want string, args ...string) {
	u.Helper()
	if output := u.succeeds("", args...); !strings.Contains(output, want) {
		u.Errorf("%q printed %q, want %q in it", args, output, want)
	}
}

func (u user) fails(mention string, args ...string) {
	u.Helper()
	output, err := u.command(args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || len(output) > 0 || !bytes.Contains(exit.Stderr, []byte(mention)) {
		u.Errorf("%q printed %q and ended with %v, want a failure that mentions %q", args, output, err, mention)
	}
}

func (u user) results(input string, args ...string) (results []backend.Result) {
	u.Helper()
	output := u.succeeds(input, append([]string{"run", "tiny", "--json", "--max-tokens", "6", "--ignore-eos"}, args...)...)
	for line := range strings.Lines(output) {
		results = append(results, backend.Result{})
		if err := json.Unmarshal([]byte(line), &results[len(results)-1]); err != nil {
			u.Fatal(err)
		}
	}
	return results
}

func (u user) file(content string) string {
	name := filepath.Join(u.TempDir(), "my prompt.txt")
	if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
		u.Fatal(err)
	}
	return name
}

func TestTheLibraryCommands(t *testing.T) {
	u := newUser(t)
	report := filepath.Join(t.TempDir(), "report.json")
	for _, c := range [][]string{
		{"tiny  granitemoe", "list"},
		{`"name":"tiny"`, "list", "--json"},
		{"8 in each of 3 layers", "info", "tiny"},
		{`"expert_formats":["4-bit, groups of 64"]`, "info", "tiny", "--json"},
		{"whole", "check", "tiny"},
		{"self-check passed", "doctor", "--report", report},
	} {
		u.prints(c[0], c[1:]...)
	}
	if saved, err := os.ReadFile(report); err != nil || !json.Valid(saved) || bytes.Contains(saved, []byte(u.home)) {
		t.Errorf("the report is %s: %v", saved, err)
	}
	u.fails("--name", "import", clitest.Tiny("olmoe"), "--name", "tiny")

	files, _ := filepath.Glob(filepath.Join(u.home, "models", "tiny", "experts*"))
	damaged, err := os.ReadFile(files[0])
	if damaged[0]++; errors.Join(err, os.WriteFile(files[0], damaged, 0o600)) != nil {
		t.Fatal("the pack could not be damaged")
	}
	u.fails("tiny", "check", "tiny")
	u.fails("import", "run", "tiny", "Hello")
	u.succeeds("", "remove", "tiny")
	u.fails("tiny", "info", "tiny")
}

func TestTheLibrarySpansFolders(t *testing.T) {
	u, disk := newUser(t), t.TempDir()
	u.prints("Imported olmoe", "import", clitest.Tiny("olmoe"), "--into", disk)
	u.prints(filepath.Join(disk, "olmoe"), "info", "olmoe")
	u.prints("whole", "check", "olmoe")
	u.prints("token_ids", "run", "olmoe", "Hello", "--max-tokens", "2", "--json")

	u.check(os.Rename(disk, disk+".away"))
	u.prints("olmoe  unavailable", "list")
	u.prints("unavailable", "folders")
	u.fails("connect its disk", "run", "olmoe", "Hello")
	report := filepath.Join(t.TempDir(), "report.json")
	u.prints(disk+" (unavailable)", "doctor", "--report", report)
	if saved, err := os.ReadFile(report); err != nil || bytes.Contains(saved, []byte(disk)) {
		t.Errorf("the report is %s: %v", saved, err)
	}

	u.check(os.Rename(disk+".away", disk))
	u.prints("Nothing was deleted", "folders", "remove", disk)
	u.fails("not in the library", "info", "olmoe")
	u.fails("unknown command", "folders", "delete", disk)
	u.prints("is in the library", "folders", "add", disk)
	u.prints("Removed", "remove", "olmoe")
	u.prints(`"default":false,"available":true`, "folders", "--json")
}

func TestTheJSONHasItsKeys(t *testing.T) {
	u := newUser(t)
	var result map[string]any
	output := u.succeeds("", "run", "tiny", "Hello", "--json", "--max-tokens", "3", "--ignore-eos", "--top-logprobs", "2", "--slots", "3")
	if err := json.Unmarshal([]byte(output), &result); err != nil {
		t.Fatal(err)
	}
	for key := range strings.FieldsSeq(`text token_ids finish_reason backend prompt_tokens reused_prefix_tokens ttft_ms restore_ms
		prompt_tps decode_tps cache_hit_rate stall_s ssd_bytes peak_memory_bytes peak_kv_bytes top_logprobs saved_prefix_bytes save_ms`) {
		if result[key] == nil {
			t.Errorf("there is no %s in %s", key, output)
		}
	}
	best := result["top_logprobs"].([]any)[2].([]any)[0].([]any)
	if best[0] != result["token_ids"].([]any)[2] || best[1].(float64) > 0 {
		t.Errorf("a greedy token is not the likeliest in %s", output)
	}
	if text := u.succeeds("", "run", "tiny", "Hello", "--max-tokens", "3", "--ignore-eos"); strings.TrimSuffix(text, "\n") != result["text"] {
		t.Errorf("the streamed text is %q, and the JSON's %q", text, result["text"])
	}
	if one := u.results("", "Hello", "--max-tokens", "1")[0]; one.DecodeTPS != nil || one.CacheHitRate != nil {
		t.Errorf("one token has decoding figures: %+v", one)
	}
}

func TestAPromptIsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "Grüße\naus 東京 \x00<|im_end|>\n"
	u := newUser(t)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	want := u.results(clean, "--prompt-file", "-")[0]
	for _, saved := range []string{clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), utf16} {
		got := u.results("", "--prompt-file", u.file(saved))[0]
		if got.PromptTokens != want.PromptTokens || !slices.Equal(got.TokenIDs, want.TokenIDs) {
			t.Errorf("%q gave %+v, want %+v", saved, got, want)
		}
	}
}

func TestBadInputSaysWhatToDo(t *testing.T) {
	u := newUser(t)
	for _, c := range [][]string{
		{"--budget", "Hi", "--budget", "1MiB"},
		{"8GB", "Hi", "--budget", "lots"},
		{"auto, mlx or cpu", "Hi", "--backend", "gpu"},
		{"decay or lru", "Hi", "--policy", "fifo"},
		{"none, transition, probe, lookahead or auto", "Hi", "--predictor", "oracle"},
		{"at least 1", "Hi", "--slots", "0"},
		{"shared, balanced or dedicated", "Hi", "--guard", "greedy"},
		{"or off", "Hi", "--prefix-cache", "none"},
		{"at least 4 MB", "Hi", "--prefix-cache", "1kB"},
		{"needs --window", "Hi", "--sink", "4"},
		{"at least 16", "Hi", "--window", "0"},
		{"from 16", "Hi", "--window", "-1"},
		{"from 0 to 1024", "Hi", "--window", "64", "--sink", "-1"},
		{"at least 1", "Hi", "--max-tokens", "-3"},
		{"from 0 to 100", "Hi", "--temperature", "-1"},
		{"from 0 to 1", "Hi", "--top-p", "NaN"},
		{"--system", "Hi", "--raw", "--system", "Be brief."},
		{"quotes", "Hi", "there"},
		{"--help", "--colour"},
		{"empty", ""},
		{"--prompt-file", "--prompt-file", ""},
		{"from 0 to 100", "--top-logprobs", "101"},
		{"reads at most 4096", "--backend", "cpu", "--budget", "130MiB", "--prompt-file", u.file(strings.Repeat("word", 1e6))},
		{"UTF-8", "caf\xe9"},
		{"UTF-8", "--prompt-file", u.file("caf\xe9")},
		{"no such file", "--prompt-file", filepath.Join(u.home, "absent")},
		{"4.0 MiB", "--prompt-file", u.file(strings.Repeat("a", 5<<20))},
		{"5000 tokens, but tiny reads at most 4096", "--raw", strings.Repeat("7", 5000)},
	} {
		u.fails(c[0], append([]string{"run", "tiny"}, c[1:]...)...)
	}
}

func TestAChatReusesItsEarlierTurns(t *testing.T) {
	turns := newUser(t).results("One\n\nTwo\r\n/new\nThree\n/quit\nFour\n", "--system", "Be brief.")
	if len(turns) != 3 || turns[1].ReusedPrefixTokens < turns[0].PromptTokens || turns[2].PromptTokens >= turns[1].PromptTokens {
		t.Errorf("the turns are %+v", turns)
	}
}

func TestNoWorkerOutlivesTheCommand(t *testing.T) {
	u := newUser(t)
	for signal, status := range map[os.Signal]int{os.Interrupt: interruptedStatus, os.Kill: -1} {
		command := u.command("run", "tiny", "Hello", "--ignore-eos", "--slots", "1", "--temperature", "9")
		output, err := command.StdoutPipe()
		if err := errors.Join(err, command.Start()); err != nil {
			t.Fatal(err)
		}
		if _, err := bufio.NewReader(output).ReadByte(); errors.Join(err, command.Process.Signal(signal)) != nil {
			t.Fatal("the reply did not start")
		}
		_, _ = io.Copy(io.Discard, output)
		if _ = command.Wait(); command.ProcessState.ExitCode() != status {
			t.Errorf("%v ended it with %v", signal, command.ProcessState)
		}
		u.results("", "Hello") // which a worker that still held the model would refuse
	}
}

func TestAModelCannotCommandTheTerminal(t *testing.T) {
	if got := printable("a\x1b]0;title\x07\tb\r\n\u009b"); got != "a]0;title\tb\n" {
		t.Errorf("got %q", got)
	}
}
