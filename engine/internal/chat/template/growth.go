package template

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// builtinFilterPrefix starts the names under which the library keeps its filters.
const builtinFilterPrefix = "__filter_"

// call holds a function's arguments. The subject of a filter or method is the first.
type call struct {
	args     []jinja.Value
	keywords map[string]jinja.Value
}

func (c call) argument(index int, keyword string) jinja.Value {
	if value, ok := c.keywords[keyword]; ok {
		return value
	}
	if index < len(c.args) {
		return c.args[index]
	}
	return jinja.Undefined()
}

func function(body func(call) (jinja.Value, error)) jinja.Value {
	return jinja.NewCallable("guard", func(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
		return body(call{args, keywords})
	})
}

// growth bounds the bytes that an operation adds to its arguments. It is a float so that products cannot overflow.
type growth func(call) float64

// The operations whose result can be far larger than their arguments together.
var (
	operatorGrowth = map[string]growth{"*": repeatGrowth, "%": percentGrowth}
	methodGrowth   = map[string]growth{"replace": replaceGrowth, "format": formatGrowth}
	filterGrowth   = map[string]growth{
		"replace": replaceGrowth,
		"join":    func(c call) float64 { return count(c.args[0]) * textSize(c.argument(1, "d")) },
		"batch":   func(c call) float64 { return magnitude(c.argument(1, "linecount")) * itemBytes },
		"indent":  indentGrowth,
		"tojson":  jsonGrowth,
	}
)

func init() { filterGrowth["map"] = mapGrowth } // it refers to the table

// The library's own operators and methods, as functions of a and b.
var (
	operatorOriginals = originals(operatorGrowth, "a ", " b")
	methodOriginals   = originals(methodGrowth, "a.", "")
)

type original func(a, b jinja.Value) (jinja.Value, error)

func originals(table map[string]growth, before, after string) map[string]original {
	compiled := map[string]original{}
	for name := range table {
		compiled[name] = expression(before + name + after)
	}
	return compiled
}

// expression compiles a Jinja expression of a and b. The library hands out values only as arguments of a call.
func expression(source string) original {
	compiled, err := jinja.Compile("{{ take(" + source + ") }}")
	if err != nil {
		panic(err)
	}
	return func(a, b jinja.Value) (result jinja.Value, err error) {
		take := function(func(c call) (jinja.Value, error) {
			result = c.args[0]
			return jinja.Undefined(), nil
		})
		_, err = compiled.RenderValues(map[string]jinja.Value{"a": a, "b": b, "take": take})
		return result, err
	}
}

func (g *guard) installGrowthChecks(values map[string]jinja.Value) {
	for symbol, growth := range operatorGrowth {
		values[operatorNames[symbol]] = function(func(c call) (jinja.Value, error) {
			if len(c.args) != 2 {
				return jinja.Undefined(), errors.New(symbol + " needs two operands")
			}
			if err := g.checkGrowth(growth(c)); err != nil {
				return jinja.Undefined(), err
			}
			return operatorOriginals[symbol](c.args[0], c.args[1])
		})
	}
	for name, growth := range methodGrowth {
		values[methodPrefix+name] = function(func(c call) (jinja.Value, error) {
			subject := c.args[0]
			method, err := methodOriginals[name](subject, jinja.Undefined())
			if err != nil || !subject.IsString() {
				return method, err // a dictionary's entry of that name, such as a schema's format
			}
			return g.checked(method, func(c call) float64 {
				return growth(call{append([]jinja.Value{subject}, c.args...), c.keywords})
			}), nil
		})
	}
	for name, growth := range filterGrowth {
		values[filterPrefix+name] = g.checked(builtin(builtinFilterPrefix+name), growth)
	}
	values["range"] = g.checked(builtin("range"), rangeGrowth)
}

// builtin returns one of the library's global functions.
func builtin(name string) jinja.Value {
	value, _ := expression(name)(jinja.Undefined(), jinja.Undefined()) // reading a name cannot fail
	return value
}

// checked returns callable, refusing the calls that would grow too much.
func (g *guard) checked(callable jinja.Value, growth growth) jinja.Value {
	return function(func(c call) (jinja.Value, error) {
		if err := g.checkGrowth(growth(c)); err != nil {
			return jinja.Undefined(), err
		}
		return callable.AsCallable().Fn(c.args, c.keywords)
	})
}

func (g *guard) checkGrowth(bytes float64) error {
	if math.IsNaN(bytes) || bytes > float64(g.maxValueBytes) {
		return g.checkSize(math.MaxInt)
	}
	return g.step(int(max(bytes, 0)))
}

func repeatGrowth(c call) float64 {
	for i, repeated := range c.args {
		if times := c.args[1-i]; times.IsInt() && repeated.IsString() {
			return float64(times.AsInt()) * textSize(repeated)
		} else if times.IsInt() && repeated.IsList() {
			return float64(times.AsInt()) * count(repeated) * itemBytes
		}
	}
	return 0
}

var (
	verbPattern  = regexp.MustCompile(`%[^a-zA-Z%]*`)
	widthPattern = regexp.MustCompile(`\d+|\*|\[`)
)

// percentGrowth bounds printf-style formatting, which the library hands to Go's fmt.
func percentGrowth(c call) float64 {
	if !c.args[0].IsString() {
		return 0
	}
	total := 0.0
	items, _ := shape(c.args[1], 1)
	for _, verb := range verbPattern.FindAllString(c.args[0].AsString(), -1) {
		for _, part := range widthPattern.FindAllString(verb, -1) {
			width, err := strconv.ParseFloat(part, 64)
			if err != nil {
				return math.Inf(1) // a width from the arguments, or one argument used again
			}
			total += width * items // fmt pads each item of a list
		}
	}
	return total
}

func replaceGrowth(c call) float64 {
	found := strings.Count(asText(c.args[0]), asText(c.argument(1, "")))
	return float64(found) * textSize(c.argument(2, ""))
}

// formatGrowth bounds str.format. The library fills in one argument at a time, so one may bring fields for the next.
func formatGrowth(c call) float64 {
	fields, total := float64(strings.Count(c.args[0].AsString(), "{")), 0.0
	for _, argument := range c.args[1:] {
		text := asText(argument)
		total += fields * float64(len(text))
		if strings.Contains(text, "{") {
			fields *= float64(1 + len(numberedField.FindAllStringIndex(text, -1)))
		}
	}
	return total
}

var numberedField = regexp.MustCompile(`\{\d*\}`)

func indentGrowth(c call) float64 {
	lines := 1.0
	for _, char := range asText(c.args[0]) {
		if char < ' ' || char == '\u0085' || char == '\u2028' || char == '\u2029' {
			lines++
		}
	}
	return lines * padding(c.argument(1, "width"))
}

func jsonGrowth(c call) float64 {
	items, levels := shape(c.args[0], 1)
	return 2*levels*padding(c.argument(2, "indent")) + items*textSize(c.argument(3, "separators"))
}

// shape returns the number of values in value, and the sum of their depths.
func shape(value jinja.Value, depth float64) (items, levels float64) {
	items, levels = 1, depth
	add := func(child jinja.Value) {
		childItems, childLevels := shape(child, depth+1)
		items, levels = items+childItems, levels+childLevels
	}
	switch {
	case depth > maxValueDepth+1:
		return math.Inf(1), math.Inf(1)
	case value.IsList():
		for _, child := range value.AsList().Items {
			add(child)
		}
	case value.IsDict():
		for _, child := range value.AsDict().Data {
			add(child)
		}
	}
	return items, levels
}

// mapGrowth bounds items|map('filter', arguments...), which reaches the library's filters directly.
func mapGrowth(c call) float64 {
	growth := filterGrowth[asText(c.argument(1, ""))]
	if growth == nil {
		return 0
	}
	if !c.args[0].IsList() {
		return math.Inf(1)
	}
	total := 0.0
	for _, item := range c.args[0].AsList().Items {
		total += growth(call{append([]jinja.Value{item}, c.args[2:]...), c.keywords})
	}
	return total
}

func rangeGrowth(c call) float64 {
	bounds := []float64{0, 0, 1} // start, stop and step
	for i, argument := range c.args[:min(len(c.args), len(bounds))] {
		if !argument.IsInt() && !argument.IsBool() {
			return math.Inf(1)
		}
		if argument.IsInt() {
			bounds[i] = float64(argument.AsInt())
		}
	}
	if len(c.args) == 1 {
		bounds[0], bounds[1] = 0, bounds[0]
	}
	if bounds[2] == 0 {
		return 0 // the library reports it
	}
	return (bounds[1] - bounds[0]) / bounds[2] * itemBytes
}

// asText returns value as a template prints it.
func asText(value jinja.Value) string {
	switch {
	case value.IsString():
		return value.AsString()
	case value.IsUndefined(), value.IsCallable():
		return ""
	}
	return value.String()
}

func textSize(value jinja.Value) float64 { return float64(len(asText(value))) }

// count bounds the items that iterating over value gives.
func count(value jinja.Value) float64 {
	switch {
	case value.IsList():
		return float64(value.AsList().Len())
	case value.IsDict():
		return float64(value.AsDict().Len())
	case value.IsString():
		return textSize(value)
	}
	return 0
}

// magnitude bounds the number that the library reads value as.
func magnitude(value jinja.Value) float64 {
	switch {
	case value.IsInt():
		return float64(value.AsInt())
	case value.IsFloat(), value.IsString():
		return math.Inf(1)
	}
	return 1
}

// padding bounds an indentation, which is given as its text or as its width.
func padding(value jinja.Value) float64 {
	switch {
	case value.IsString():
		return textSize(value)
	case value.IsUndefined(), value.IsNone():
		return 0
	}
	return max(magnitude(value), 0)
}
