package template

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// The library's parser and evaluator recurse on nested blocks and brackets, and on chains of operators.
const (
	maxNesting      = 64
	maxTokensPerTag = 2048
	maxTagsInRaw    = 1024 // it searches the rest of the source from each one
)

var (
	tagOpener = regexp.MustCompile(`\{[{%#][-+]?`)
	rawCloser = regexp.MustCompile(`\{%[^\w%]*endraw[^\w%]*%\}`)
	// A string, a name, a number or an operator.
	tokenPattern = regexp.MustCompile(`^(?s:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[A-Za-z_]\w*|` +
		`\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|\*\*|//|[=!<>]=|[-+*/%<>=~|.,:()\[\]{}])`)
)

// tag is one {{ }} or {% %}. The opener and closer include their white space controls.
type tag struct {
	opener, closer string
	tokens         []string
}

// instrument returns source with calls to the guard written into its tags. Text and line numbers stay as they were.
func instrument(source string) (string, error) {
	var out strings.Builder
	depth := 0
	for rest := source; ; {
		found := tagOpener.FindStringIndex(rest)
		if found == nil {
			return out.String() + rest, nil
		}
		out.WriteString(rest[:found[0]])
		rest = rest[found[0]:]
		rewritten, length, err := instrumentTag(rest, found[1]-found[0], &depth)
		if err != nil {
			return "", fmt.Errorf("line %d: %w", 1+strings.Count(source[:len(source)-len(rest)], "\n"), err)
		}
		out.WriteString(rewritten)
		rest = rest[length:]
	}
}

// instrumentTag rewrites the tag, comment or raw block that source starts with, and returns how long it was.
func instrumentTag(source string, openerLength int, depth *int) (rewritten string, length int, err error) {
	if source[1] == '#' {
		end := strings.Index(source[openerLength:], "#}")
		if end < 0 {
			return "", 0, errors.New("a comment is never closed")
		}
		length = openerLength + end + len("#}")
		return source[:length], length, nil
	}

	t, length, err := scanTag(source, openerLength)
	if err != nil {
		return "", 0, err
	}
	var body string
	switch {
	case source[1] == '{':
		body = instrumentExpression(t.tokens)
	case len(t.tokens) == 1 && t.tokens[0] == "raw":
		end := rawCloser.FindStringIndex(source)
		if end == nil || strings.Count(source[:end[0]], "{%") > maxTagsInRaw {
			return "", 0, fmt.Errorf("a raw block is never closed, or holds more than %d tags", maxTagsInRaw)
		}
		return source[:end[1]], end[1], nil
	default:
		if body, err = instrumentStatement(t.tokens); err != nil {
			return "", 0, err
		}
		if *depth += nestingChange(t.tokens); *depth > maxNesting {
			return "", 0, fmt.Errorf("blocks are nested more than %d deep", maxNesting)
		}
	}
	lostLines := max(strings.Count(source[:length], "\n")-strings.Count(body, "\n"), 0)
	return t.opener + " " + body + " " + strings.Repeat("\n", lostLines) + t.closer, length, nil
}

// scanTag reads the tag that source starts with, and returns its length.
func scanTag(source string, openerLength int) (tag, int, error) {
	t := tag{opener: source[:openerLength]}
	closer := "%}"
	if source[1] == '{' {
		closer = "}}"
	}
	depth := 0
	for rest := source[openerLength:]; ; {
		rest = strings.TrimLeft(rest, " \t\n\v\f\u00a0")
		for _, control := range []string{"", "-", "+"} {
			if depth == 0 && strings.HasPrefix(rest, control+closer) {
				t.closer = control + closer
				return t, len(source) - len(rest) + len(t.closer), nil
			}
		}
		token := tokenPattern.FindString(rest)
		switch token {
		case "(", "[", "{":
			depth++
		case ")", "]", "}":
			depth--
		}
		switch {
		case token == "" || depth < 0:
			return t, 0, fmt.Errorf("expected %s, found %.20q", closer, rest)
		case depth > maxNesting:
			return t, 0, fmt.Errorf("brackets are nested more than %d deep", maxNesting)
		case len(t.tokens) == maxTokensPerTag:
			return t, 0, fmt.Errorf("a tag has more than %d parts", maxTokensPerTag)
		case strings.HasPrefix(token, guardPrefix), strings.HasPrefix(token, builtinFilterPrefix):
			return t, 0, fmt.Errorf("the name %.40s is reserved", token)
		}
		t.tokens = append(t.tokens, token)
		rest = rest[len(token):]
	}
}
