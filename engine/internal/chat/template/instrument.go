package template

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// What the rewriting inserts:
//
//	a.b[c]          a.b[c|WEIGH]|WEIGH
//	f(a)            f(**STEP(), a|WEIGH)|WEIGH      STEP returns no arguments, and runs before f does
//	a * b           TIMES(a|WEIGH, b|WEIGH)         and likewise %
//	a|join(b)       a|WEIGH|FILTERjoin(...)         for the filters in filterGrowth
//	a.replace       a|METHODreplace()               for the methods in methodGrowth
//	{% for ... %}   {% for ... %}{% if STEP() %}{% endif %}
const (
	guardPrefix  = "__guard_"
	weighName    = guardPrefix + "weigh"
	stepName     = guardPrefix + "step"
	filterPrefix = guardPrefix + "filter_"
	methodPrefix = guardPrefix + "method_"
)

var (
	operatorNames = map[string]string{"*": guardPrefix + "times", "%": guardPrefix + "percent"}
	keywords      = []string{"and", "or", "not", "in", "is", "if", "else"}
	blocks        = []string{"if", "for", "set", "macro", "call", "filter", "generation", "block"}
)

func nestingChange(statement []string) int {
	switch keyword := statement[0]; {
	case strings.HasPrefix(keyword, "end"):
		return -1
	case keyword == "set" && slices.Contains(statement, "="), !slices.Contains(blocks, keyword):
		return 0
	}
	return 1
}

// instrumentStatement rewrites the inside of a {% %} tag.
func instrumentStatement(tokens []string) (string, error) {
	if len(tokens) == 0 {
		return "", errors.New("a statement is empty")
	}
	keyword, rest := tokens[0], tokens[1:]
	switch keyword {
	case "if", "elif":
		return keyword + " " + instrumentExpression(rest), nil
	case "set":
		targets, value, assigns := cut(rest, "=")
		names, err := bindings(targets)
		if assigns {
			names += " = " + instrumentExpression(value)
		}
		return "set " + names, err
	case "for":
		targets, source, _ := cut(rest, "in")
		recursive := ""
		if last := len(source) - 1; last > 0 && source[last] == "recursive" {
			source, recursive = source[:last], " recursive"
		}
		names, err := bindings(targets)
		return "for " + names + " in " + instrumentExpression(source) + recursive +
			" %}{% if " + stepName + "() %}{% endif", err
	case "macro":
		return instrumentMacro(rest)
	case "call":
		var parameters []string
		if len(rest) > 0 && rest[0] == "(" {
			end := slices.Index(rest, ")") + 1
			parameters, rest = rest[:end], rest[end:]
		}
		names, err := bindings(parameters)
		// The library passes the block to the macro only if the call is the outermost operation.
		return "call " + names + " " + strings.TrimSuffix(instrumentExpression(rest), "|"+weighName), err
	case "filter":
		return "filter " + strings.TrimPrefix(instrumentExpression(append([]string{"|"}, rest...)), "|"), nil
	case "else", "break", "continue", "generation", "block":
		return keyword, nil
	}
	if block, ends := strings.CutPrefix(keyword, "end"); ends && slices.Contains(blocks, block) {
		return keyword, nil
	}
	return "", fmt.Errorf("the statement %.40q is not supported", keyword)
}

// instrumentMacro rewrites name(a, b=default), whose defaults are expressions.
func instrumentMacro(tokens []string) (string, error) {
	name, list, _ := cut(tokens, "(")
	if len(name) != 1 || len(list) == 0 || list[len(list)-1] != ")" {
		return "", errors.New("a macro needs a name and a list of parameters")
	}
	var parameters []string
	for list = list[:len(list)-1]; len(list) > 0; {
		var parameter []string
		parameter, list, _ = cut(list, ",")
		target, value, hasDefault := cut(parameter, "=")
		text, err := bindings(target)
		if err != nil {
			return "", err
		}
		if hasDefault {
			text += "=" + instrumentExpression(value)
		}
		parameters = append(parameters, text)
	}
	text, err := bindings(name)
	return "macro " + text + "(" + strings.Join(parameters, ", ") + ")", err
}

// cut divides tokens at the first separator outside brackets.
func cut(tokens []string, separator string) (before, after []string, found bool) {
	depth := 0
	for i, token := range tokens {
		if depth == 0 && token == separator {
			return tokens[:i], tokens[i+1:], true
		}
		depth += bracketChange(token)
	}
	return tokens, nil, false
}

func bracketChange(token string) int {
	switch token {
	case "(", "[", "{":
		return 1
	case ")", "]", "}":
		return -1
	}
	return 0
}

// bindings joins the names that a statement assigns to. A variable named like a keyword would escape weighing.
func bindings(tokens []string) (string, error) {
	for i, token := range tokens {
		isAttribute := i > 0 && tokens[i-1] == "."
		if isString(token) || token == "=" || slices.Contains(keywords, token) && !isAttribute {
			return "", fmt.Errorf("cannot assign to %.40s", token)
		}
	}
	return strings.Join(tokens, ""), nil
}

func isString(token string) bool {
	return strings.HasPrefix(token, `"`) || strings.HasPrefix(token, "'")
}

// isAtom reports whether token is a string, a name or a number.
func isAtom(token string) bool { return !strings.ContainsAny(token[:1], "+-*/%<>=!~|.,:()[]{}") }

// term is a run of operands joined by * / // and %, at one depth of brackets.
type term struct {
	start int  // its first index in the output
	open  bool // a call that stands for * or % awaits its closing bracket
}

// rewriter instruments one expression. It needs no tree: all it must know is where operands and terms end.
type rewriter struct {
	out          []string
	terms        []term // one for each open bracket, and one outside
	afterOperand bool
}

// instrumentExpression rewrites tokens, whose brackets are balanced.
func instrumentExpression(tokens []string) string {
	r := rewriter{terms: []term{{}}}
	at := func(i int) string {
		if i < 0 || i >= len(tokens) {
			return ""
		}
		return tokens[i]
	}
	for i, token := range tokens {
		previous, next := at(i-1), at(i+1)
		inTest := previous == "is" && at(i-2) != "." || previous == "not" && at(i-2) == "is"
		switch {
		case bracketChange(token) > 0:
			r.openBracket(token)
			continue
		case bracketChange(token) < 0:
			r.closeBracket(token)
		case inTest && isAtom(token), token == "is" && previous != ".":
			// A test binds as tightly as a filter, and its name is not a value.
			r.emit(token, token != "is" && token != "not")
			continue
		case previous == "|" && filterGrowth[token] != nil:
			r.emit(filterPrefix+token, true)
		case previous == "." && methodGrowth[token] != nil:
			r.out[len(r.out)-1] = "|"
			r.emit(methodPrefix+token+"()", true)
		case isAtom(token) && (previous == "." || previous == "|" || !slices.Contains(keywords, token)):
			r.emit(token, true)
		default:
			r.operator(token)
			continue
		}
		goesOn := next == "." || next == "(" || next == "[" || next == "=" || isString(token) && isString(next)
		// Templates ask for the length of the conversation in inner loops, where weighing it would be slow.
		if !goesOn && (next != "|" || at(i+2) != "length") {
			r.emit("|"+weighName, true)
		}
	}
	r.closeTerm()
	return strings.Join(r.out, " ")
}

func (r *rewriter) emit(text string, endsOperand bool) {
	r.out, r.afterOperand = append(r.out, text), endsOperand
}

func (r *rewriter) openBracket(bracket string) {
	if bracket == "(" && r.afterOperand {
		bracket += "**" + stepName + "(),"
	}
	r.emit(bracket, false)
	r.terms = append(r.terms, term{start: len(r.out)})
}

func (r *rewriter) closeBracket(bracket string) {
	r.closeTerm()
	r.terms = r.terms[:max(len(r.terms)-1, 1)]
	r.emit(bracket, true)
}

func (r *rewriter) operator(token string) {
	current := &r.terms[len(r.terms)-1]
	isSign := (token == "+" || token == "-") && !r.afterOperand
	switch {
	case token == "." || token == "|" || token == "**" && r.afterOperand || isSign:
		r.emit(token, false)
	case operatorNames[token] != "" && r.afterOperand && current.start < len(r.out):
		r.closeTerm()
		r.out[current.start] = operatorNames[token] + "(" + r.out[current.start]
		current.open = true
		r.emit(",", false)
	case token == "/" || token == "//":
		r.closeTerm()
		r.emit(token, false)
	default:
		r.closeTerm()
		r.emit(token, false)
		current.start = len(r.out)
	}
}

func (r *rewriter) closeTerm() {
	if current := &r.terms[len(r.terms)-1]; current.open {
		r.emit(")|"+weighName, true)
		current.open = false
	}
}
