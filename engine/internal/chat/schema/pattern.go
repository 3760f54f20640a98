package schema

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
)

var escapes = regexp.MustCompile(`\\u[0-9a-fA-F]{4}|\\.`)

// WholeMatch turns a schema's pattern, which may match any part of a string, into one for all of it, with no anchor
// at either end.
func WholeMatch(pattern string) (string, error) {
	parsed, err := syntax.Parse(escapes.ReplaceAllStringFunc(pattern, func(escape string) string {
		if len(escape) == len(`\u0000`) {
			return `\x{` + escape[2:] + `}`
		}
		return escape
	}), syntax.Perl)
	if err != nil {
		return "", fmt.Errorf("the pattern %.80q", pattern)
	}
	return "(?:" + unanchor(unanchor(parsed, syntax.OpBeginText), syntax.OpEndText).String() + ")", nil
}

// unanchor takes the anchor off one end of each alternative, or adds any text where there is none.
func unanchor(re *syntax.Regexp, anchor syntax.Op) *syntax.Regexp {
	switch re.Op {
	case anchor:
		return &syntax.Regexp{Op: syntax.OpEmptyMatch}
	case syntax.OpAlternate, syntax.OpCapture:
		for i, option := range re.Sub {
			re.Sub[i] = unanchor(option, anchor)
		}
		return re
	case syntax.OpConcat:
		edge := 0
		if anchor == syntax.OpEndText {
			edge = len(re.Sub) - 1
		}
		re.Sub[edge] = unanchor(re.Sub[edge], anchor)
		return re
	default:
		parts := []*syntax.Regexp{{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}, re}
		if anchor == syntax.OpEndText {
			slices.Reverse(parts)
		}
		return &syntax.Regexp{Op: syntax.OpConcat, Sub: parts}
	}
}
