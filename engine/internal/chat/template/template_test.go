package template

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ardanlabs/jinja"

	"sluice/engine/generate"
)

var (
	noon   = time.Date(2025, time.March, 4, 12, 5, 6, 0, time.UTC)
	tokens = map[string]string{"bos_token": "<s>", "eos_token": "</s>"}
)

func conversation(exchanges int) []generate.Message {
	messages := []generate.Message{{Role: "system", Content: "Be brief."}}
	for i := range exchanges {
		messages = append(messages,
			generate.Message{Role: "user", Content: fmt.Sprintf(" Question %d: 100%% of {0}? ", i)},
			generate.Message{Role: "assistant", Content: "<think>\nhm\n</think>\n\n" + strings.Repeat("An answer. ", 40)})
	}
	return append(messages, generate.Message{Role: "user", Content: "日本語"})
}

func render(source string, messages []generate.Message) (string, error) {
	template, err := Compile(source)
	if err != nil {
		return "", err
	}
	return template.Render(Conversation{Messages: messages, Tokens: tokens, Now: noon})
}

// checkUnchanged asserts that source renders, and as it does without the guard.
func checkUnchanged(t *testing.T, source string, messages []generate.Message) {
	t.Helper()
	plain, err := jinja.Compile(normalizeLines(source))
	if err != nil {
		t.Fatal(err)
	}
	want, err := plain.RenderValues(Conversation{Messages: messages, Tokens: tokens, Now: noon}.variables())
	if err != nil {
		t.Fatal(err)
	}
	if got, err := render(source, messages); err != nil || got != want {
		t.Errorf("%.200s\n got %.300q, %v\nwant %.300q", source, got, err, want)
	}
}

func TestGuardLeavesPublishedTemplatesUnchanged(t *testing.T) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/ardanlabs/jinja").Output()
	if err != nil {
		t.Fatal(err)
	}
	paths, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "testdata/templates/*.jinja"))
	if len(paths) == 0 {
		t.Fatal("the Jinja module has no templates")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			source, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			checkUnchanged(t, string(source), conversation(0))
			checkUnchanged(t, string(source), conversation(150))
			checkUnchanged(t, string(source), []generate.Message{{Role: "user", Content: strings.Repeat("A long text.\n", 100_000)}})
		})
	}
}

var syntaxSamples = []string{
	"{{ 2 + 3 * 4 % 5 - -2 * -3 // 2 * 2 ** 2 / 4 * 3 }} {{ 7 - 2 * 3 ~ 'a' * 2 }} {{ not 2 * 0 }} {{ -messages|length * 2 }}",
	"{{ [1 * 2, (3 + 1) * (2 % 3), {'a': 2 * 2}] * 2 }} {{ 'abcdef'[1 * 1:2 * 2] }} {{ 2 * 2 if 4 % 2 == 0 else 3 * 3 }}",
	"{{ '%s is %3d%%' % ('a', 2) }} {{ 'a' 'b' }} {{ 1.5e1 }} {{ [[1, 2]].0.1 }} {{ '}}' }} {{ {'a': {'b': 1}} }}",
	"{{ 6 is divisibleby 3 }} {{ 2 * 3 is not odd }} {{ x is not defined and 1 is eq(1) }} {{ 1 not in [2] }}",
	"{% set l = [1] %}{{ 1 is in l }} {{ none is none }} {{ true is sameas true }} {{ x is defined | string }}",
	"{% set d = {'format': 'date', 'if': 1, 'is': 2} %}{{ d.format }} {{ d.replace }} {{ d.if * d.is }} {{ d.is and 1 }}",
	"{{ 'a-b'.replace('-', '+').upper() }} {{ '{} {1}'.format('a', 2) }} {{ 'aa' | replace('a', 'b', count=1) }}",
	"{{ messages | map(attribute='role') | join(', ') }} {{ [[1], [2]] | map('tojson') | list }} {{ 'a\nb' | indent(2) }}",
	"{{ messages[0] | tojson(indent=2) }} {{ range(5, 0, -2) | batch(2, 0) | list }} {{ dict(b=1, a=2, **{'c': 3}) }}",
	"{% macro f(n, s='x' * 2) %}{{ s }}{{ f(n - 1, s=s) if n }}{% endmacro %}{{ f(100) }}",
	"{% macro f(a) %}[{{ caller(a, 2) }}]{% endmacro %}{% call(x, y) f(1) %}{{ x * y }}{% endcall %}",
	"{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}",
	"{% for k, v in {'a': 1, 'b': 2}.items() if v % 2 %}{{ k }}{% else %}none{% endfor %}",
	"{% set ns = namespace(n=0) %}{% for i in range(9) %}{% set ns.n = ns.n + i %}{% if i > 3 %}{% break %}{% endif %}" +
		"{% endfor %}{% set a, b = ns.n, 2 %}{% set c %}{{ a }}{% endset %}{{ c * b }}",
	"a\n  {% for i in [1, 2] %}\n  b\n  {%+ endfor -%}\n c {%- for i in [1] -%} d {% endfor +%}\n{# {{ ' #}\ne",
	"{% filter indent(2) | upper %}a\nb{% endfilter %}{% raw %} {{ a * }} {% if %}{% endraw %}{% generation %}g{% endgeneration %}",
}

func TestGuardLeavesSyntaxUnchanged(t *testing.T) {
	for _, source := range syntaxSamples {
		checkUnchanged(t, source, conversation(1))
	}
}

func TestRunawayTemplatesFail(t *testing.T) {
	const big = "{% set s = 'a' * 100000 %}"
	loop := func(body string) string {
		return "{% set ns = namespace(v='a', l=[1]) %}{% for i in range(9999) %}" + body + "{% endfor %}"
	}
	for want, sources := range map[error][]string{
		errTooDeep: {
			"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
			"{% macro f() %}{{ g() }}{% endmacro %}{% macro g() %}{{ 1 | f }}{% endmacro %}{{ f() }}",
			"{% macro f(a=f()) %}{% endmacro %}{{ f() }}",
			"{% macro f() %}{% call f() %}{% endcall %}{% endmacro %}{{ f() }}",
			"{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
		},
		errTooSlow: {
			loop(loop(loop(""))),
			"{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}",
		},
		errTooLarge: {
			"{{ range(10 ** 12) }}", "{{ range(10 ** 12, 0, -1) }}", "{{ range(1e12) }}",
			"{{ 'a' * 60000000 }}", "{{ 1000000 * [1] }}", "{{ ('%999999d' * 1000) % 1 }}",
			loop("{% set ns.v = ns.v ~ ns.v %}"), loop("{% set ns.l = [ns.l, ns.l] %}"), loop("{% set ns.v = ns.v | tojson %}"),
			loop(loop(strings.Repeat("text ", 1000))), big + loop("{{ s }}"),
			big + "{% macro f(t) %}{{ f(t ~ s[:1]) }}{% endmacro %}{{ f(s * 4) }}",
			big + "{{ s.replace('a', s) }}", big + "{% set r = s.replace %}{{ r('', s) }}", big + "{{ s | replace('a', s) }}",
			big + "{{ s | join(s) }}", big + "{{ [s] | map('replace', 'a', s) }}", big + "{{ ('{0}' * 99999).format(s) }}",
			"{{ 'a\nb' | indent(10 ** 12) }}", "{{ [1] | tojson(indent=10 ** 12) }}", "{{ [1] | batch(10 ** 12, 0) }}",
			"{% set a = [] %}{{ a.append(a) }}{{ a == a[0] }}",
		},
	} {
		for _, source := range sources {
			if _, err := render(source, conversation(0)); !errors.Is(err, want) {
				t.Errorf("%.200s\n got %v\nwant %v", source, err, want)
			}
		}
	}
}

func TestBadSourceIsRefused(t *testing.T) {
	for source, want := range map[string]string{
		strings.Repeat("a", MaxSourceBytes+1):           "the limit is 262144",
		"{{ " + strings.Repeat("(", 100_000):            "brackets are nested",
		strings.Repeat("{% if 1 %}", 20_000):            "blocks are nested",
		"{{ " + strings.Repeat("not ", 50_000) + "1 }}": "more than 2048 parts",
		"\n\n{{ 'open }}":                               "line 3",
		"{{ 1 +\n 2 }}\n{{ 1 + }}":                      "line 3",
		"{% include 'other' %}":                         "not supported",
		"{% set " + stepName + " = dict %}":             "reserved",
		"{% set in = 1 %}":                              "cannot assign",
		"{{ raise_exception('roles must alternate') }}": "roles must alternate",
	} {
		if _, err := render(source, conversation(0)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", source, err, want)
		}
	}
}

func TestStrftimeLeavesOtherTextAlone(t *testing.T) {
	got, err := render("{{ strftime_now('Day 1 of May: %B %d, %Y, %-d %b %y, %A %H:%M:%S, 5%%d') }}", nil)
	if want := "Day 1 of May: March 04, 2025, 4 Mar 25, Tuesday 12:05:06, 5%d"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

// FuzzRender looks for a template that kills or hangs the process, or writes more than it may.
func FuzzRender(f *testing.F) {
	for _, source := range syntaxSamples {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if text, _ := render(source, conversation(0)); len(text) > 4*baseValueBytes {
			t.Errorf("wrote %d bytes", len(text))
		}
	})
}
