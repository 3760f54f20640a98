package report

import (
	"os"
	"os/user"
	"strings"
	"testing"
)

func TestReasonsLosePathsAndNames(t *testing.T) {
	names := identity{{"box.local", "[host]"}, {"box", "[host]"}, {"al", "[user]"}, {"user", "[user]"}, {"", "[user]"}}
	for text, want := range map[string]string{
		"open /Users/First Last/Application Support/x.bin: no such file": "open [path]: no such file",
		"rename /a/b /c/d: denied":                                       "rename [path]: denied",
		`cannot use "~/My Models/it's here", sorry`:                      `cannot use "[path]", sorry`,
		`cannot use "my work/out"`:                                       `cannot use "[path]"`,
		"mkdir secret/out: denied":                                       "mkdir [path]: denied",
		"read ../secret: is a directory":                                 "read [path]: is a directory",
		"panic: no\n\t/src/secret/model.go:12 +0x1c\nexit":               "panic: no [path] exit",
		"at file:///data/secret":                                         "at [path]",
		"held by Al al@box.local, on BOX":                                "held by [user] [user]@[host], on [host]",
		"the user stopped it":                                            "the [user] stopped it",
		"a total of 3 tokens/s in a sandbox, 1 / 2":                      "a total of 3 tokens/s in a sandbox, 1 / 2",
		"\x1b[2Jred\u202e":                                               "[2Jred",
	} {
		r := Report{Partial: text}
		for range 2 { // Finish may be repeated
			if r.scrub(names); r.Partial != want {
				t.Errorf("%q became %q, not %q", text, r.Partial, want)
			}
		}
	}
}

func TestNoFileNamesThisMachine(t *testing.T) {
	host, name, folder := must(os.Hostname()), must(user.Current()).Username, t.TempDir()
	text := "<" + name + "> at <" + host + ">: " + folder
	r := madeUp(2)
	r.Model, r.Partial, r.Cases[3].Skipped = text, text, text
	r.Settings[0].Text, r.Conditions[0].Text, r.Cases[0].Parameters[0].Text = text, text, text
	r.Machine[0].Text, r.Method[0] = "in "+folder, "in "+folder
	finished(t, r)
	if want := "<[user]> at <[host]>: [path]"; r.Partial != want || r.Model != want {
		t.Errorf("got %q and %q", r.Partial, r.Model)
	}
	for file, text := range exported(r) {
		for _, private := range []string{folder, "<" + name, "<" + host, `\u003c` + name, `\u003c` + host} {
			if strings.Contains(text, private) {
				t.Errorf("%s holds %s", file, private)
			}
		}
	}
}
