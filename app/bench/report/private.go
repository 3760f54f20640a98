package report

import (
	"os"
	"os/user"
	"regexp"
	"strings"
	"unicode"
)

// A path may hold spaces, so it is taken to run to a quote or to the ": " of a Go error: too much is the safe side.
var (
	pathPattern  = regexp.MustCompile(`(^|[\s"'(\[=,;:])(?:file://|~|\.\.?)?/+[^\s/](?:[^:"\n]|:[^\s"])*`)
	quotePattern = regexp.MustCompile(`"[^"\s][^"\n]*/[^"\n]*"`) // a relative path, by %q
	errorPattern = regexp.MustCompile(`[^\s:"]+/[^\s:"]+: `)     // a relative path, by fs.PathError

	nestedPattern = regexp.MustCompile(`\[+(\[(?:user|host)\])\]+`) // what a user called "user" makes of the stand-in
)

// identity holds the names to hide, each before any that it contains.
type identity []struct{ name, standIn string }

// thisMachine leaves out a name that cannot be read, which no error text can then hold either.
func thisMachine() identity {
	host, _ := os.Hostname()
	short, _, _ := strings.Cut(host, ".")
	names := identity{{host, "[host]"}, {short, "[host]"}}
	if u, err := user.Current(); err == nil {
		names = append(names, identity{{u.Name, "[user]"}, {u.Username, "[user]"}}...)
	}
	return names
}

// hide replaces whole words only, so that a user called "al" does not spoil "total".
func (names identity) hide(text string) string {
	for _, n := range names {
		if n.name == "" || !strings.Contains(strings.ToLower(text), strings.ToLower(n.name)) {
			continue
		}
		word := regexp.MustCompile(`(?i)(^|[^\pL\pN])` + regexp.QuoteMeta(n.name) + `($|[^\pL\pN])`)
		for range 2 { // neighbours share the character between them
			text = word.ReplaceAllString(text, "${1}"+n.standIn+"${2}")
		}
	}
	return nestedPattern.ReplaceAllString(text, "$1")
}

func withoutPaths(text string) string {
	return oneLine(pathPattern.ReplaceAllString(text, "${1}[path]"))
}

// oneLine also drops the characters that move a terminal's cursor or reverse the text around them.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "\ufffd"), func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
	}), " ")
}

// scrub removes paths from all free text. Names are hidden only where the user or an error supplies the words:
// elsewhere, a host called "ubuntu" would take the system's name with it.
func (r *Report) scrub(names identity) {
	reason := func(text string) string {
		text = errorPattern.ReplaceAllString(withoutPaths(text), "[path]: ")
		return names.hide(quotePattern.ReplaceAllString(text, `"[path]"`))
	}
	facts := func(list []Fact, clean func(string) string) []Fact {
		return mapped(list, func(f Fact) Fact {
			f.Text, f.Value = clean(f.Text), finite(f.Value)
			return f
		})
	}
	r.Model, r.Partial = names.hide(withoutPaths(r.Model)), reason(r.Partial)
	r.Machine, r.Settings, r.Conditions = facts(r.Machine, withoutPaths), facts(r.Settings, reason), facts(r.Conditions, reason)
	r.Method = mapped(r.Method, withoutPaths)
	r.Cases = mapped(r.Cases, func(c Case) Case {
		c.Skipped, c.Parameters = reason(c.Skipped), facts(c.Parameters, reason)
		return c
	})
}
