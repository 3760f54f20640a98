package format

import (
	"slices"
	"strings"
	"unicode"

	"sluice/engine/generate"
)

// Parser divides one reply into reasoning, text and tool calls.
type Parser struct {
	*Format
	tools  []generate.Tool
	onCall func(generate.ToolCall)

	reasoning, text lane
	called          bool

	section section
	held    string          // what no section has taken yet
	body    strings.Builder // of a gathered section
}

// section is a stretch of a reply, which lasts until the first of some markers.
type section struct {
	ends     []string // as the parser reads them
	lane     *lane    // where its text goes; nil if that is gathered
	optional bool     // it is empty, unless one of its ends comes next after white space
	thenText bool     // if it proves empty, what it has held is text
	// next is given any gathered text and the marker that was found, or "" for none.
	next func(body, found string) section
}

// NewParser starts a reply to a prompt that ends with tail. Calls are looked for only if there are tools. The observer
// needs Text and Reasoning, and with tools ToolCall.
func (f *Format) NewParser(tail string, tools []generate.Tool, observer generate.Observer) *Parser {
	p := &Parser{
		Format: f, tools: tools, onCall: observer.ToolCall,
		reasoning: lane{show: observer.Reasoning, trimStart: true, holdsSpace: true},
		text:      lane{show: observer.Text, holdsSpace: len(tools) > 0},
	}
	p.section = f.start(p, tail)
	return p
}

func (p *Parser) gathered(ends []string, next func(body, found string) section) section {
	s := section{next: next}
	for _, end := range ends {
		s.ends = append(s.ends, p.Token(end))
	}
	return s
}

func (p *Parser) streamed(to *lane, ends []string, next func(body, found string) section) section {
	s := p.gathered(ends, next)
	s.lane = to
	return s
}

func (p *Parser) optional(markers []string, next func(body, found string) section) section {
	s := p.gathered(markers, next)
	s.optional = true
	return s
}

// Push takes whole characters, or a token's spelling.
func (p *Parser) Push(text string) {
	p.held += text
	for p.advance(false) {
	}
}

// InText reports whether what was last pushed belongs to the text, unless it proves to lead up to a marker.
func (p *Parser) InText() bool { return p.section.lane == &p.text || p.section.thenText }

// InReasoning reports whether what was last pushed belongs to the reasoning.
func (p *Parser) InReasoning() bool { return p.section.lane == &p.reasoning }

// Flush ends the reply, and gives out what was held back.
func (p *Parser) Flush() {
	for p.advance(true) {
	}
	if p.section.lane == nil {
		p.leave("")
	}
	if !p.called && p.text.space != "" {
		p.text.show(p.text.space)
	}
}

// advance gives the section what is certainly its own, and reports whether it has ended.
func (p *Parser) advance(last bool) bool {
	if p.section.optional {
		return p.advanceOptional(last)
	}
	size, found := len(p.held), ""
	for _, end := range p.section.ends {
		if at := strings.Index(p.held, end); at >= 0 && at < size {
			size, found = at, end
		}
	}
	if found == "" && !last {
		size -= p.unfinishedEnd()
	}
	if p.section.lane != nil {
		p.section.lane.write(p.visible.Replace(p.held[:size]))
	} else {
		p.body.WriteString(p.held[:size])
	}
	if p.held = p.held[size+len(found):]; found != "" {
		p.leave(found)
	}
	return found != ""
}

func (p *Parser) advanceOptional(last bool) bool {
	bare := strings.TrimLeftFunc(p.held, unicode.IsSpace)
	for _, end := range p.section.ends {
		if rest, found := strings.CutPrefix(bare, end); found {
			p.held = rest
			p.leave(end)
			return true
		}
	}
	if !last && slices.ContainsFunc(p.section.ends, func(end string) bool { return strings.HasPrefix(end, bare) }) {
		return false
	}
	p.leave("")
	return true
}

// unfinishedEnd returns how many of the last bytes held may yet become one of the section's ends.
func (p *Parser) unfinishedEnd() (size int) {
	for _, end := range p.section.ends {
		for length := len(end) - 1; length > size; length-- {
			if strings.HasSuffix(p.held, end[:length]) {
				size = length
			}
		}
	}
	return size
}

func (p *Parser) leave(found string) {
	body := p.body.String()
	p.body.Reset()
	p.section = p.section.next(body, literal(found))
}

// call passes calls on and reports true, if there are some and each is a well-formed call of a tool on offer.
func (p *Parser) call(calls []generate.ToolCall) bool {
	unsound := func(call generate.ToolCall) bool { return p.tool(call.Name) == nil || call.Arguments.Validate() != nil }
	if len(calls) == 0 || slices.ContainsFunc(calls, unsound) {
		return false
	}
	p.called, p.text.trimStart = true, true
	for _, call := range calls {
		p.onCall(generate.ToolCall{Name: call.Name, Arguments: compact(call.Arguments)})
	}
	return true
}

func (p *Parser) tool(name string) *generate.Tool {
	if i := slices.IndexFunc(p.tools, func(tool generate.Tool) bool { return tool.Name == name }); i >= 0 {
		return &p.tools[i]
	}
	return nil
}

// lane is the reasoning or the text. It keeps out the white space that only pads markers.
type lane struct {
	show       func(delta string)
	trimStart  bool
	holdsSpace bool // at its end, until more follows

	started, parted bool
	space           string
}

func (l *lane) write(text string) {
	if text == "" {
		return
	}
	if l.parted {
		l.parted, l.space = false, "\n\n"
	}
	text, l.space = l.space+text, ""
	if l.trimStart && !l.started {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if l.holdsSpace {
		size := len(strings.TrimRightFunc(text, unicode.IsSpace))
		text, l.space = text[:size], text[size:]
	}
	if text != "" {
		l.started = true
		l.show(text)
	}
}

// newParagraph parts what follows from what the lane already has.
func (l *lane) newParagraph() { l.parted = l.started }
