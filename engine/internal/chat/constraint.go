package chat

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"sluice/engine/generate"
	"sluice/engine/internal/chat/format"
	"sluice/engine/internal/chat/guide"
	"sluice/engine/internal/chat/schema"
)

// Constrains reports whether a request rules out any reply.
func Constrains(request *generate.Request) bool {
	choice := request.ToolChoice
	narrows := choice.Mode != "" || choice.Single || len(choice.Names) > 0
	return request.Schema != "" || slices.ContainsFunc(request.Tools, func(tool generate.Tool) bool { return narrows || tool.Strict })
}

// Guide makes a model's constraints. It takes a moment to make, and holds native memory until it is closed.
type Guide struct {
	*guide.Trie
	codec *Codec
}

// GuideBytes is more than a guide takes at any time, even while it is made.
func (c *Codec) GuideBytes() int64 { return 128*int64(c.Size()) + 48*int64(len(c.pieces.bytes)) }

// NewGuide indexes the vocabulary.
func (c *Codec) NewGuide() (*Guide, error) {
	trie, err := guide.NewTrie(c.Size(), func(token int32) []byte {
		if _, isMarker := c.markers[token]; isMarker || c.IsEnd(token) {
			return nil
		}
		return c.pieces.get(token)
	})
	if err != nil {
		return nil, fmt.Errorf("this model's tokenizer cannot be held to a schema (%w): choose another model", err)
	}
	return &Guide{trie, c}, nil
}

// Constraint keeps one reply within what its request allows. It must be closed.
type Constraint struct {
	*guide.Matcher
	codec *Codec
	field string // of the request, to blame
}

// Constrain compiles what a valid request asks of its reply, or refuses it. Its tokens are prompt.
func (g *Guide) Constrain(request *generate.Request, prompt []int32) (*Constraint, error) {
	rules, err := g.readRules(request)
	if err != nil {
		return nil, err
	}
	c, grammar := &Constraint{codec: g.codec, field: "schema"}, ""
	if rules.Text == nil {
		c.field = "tools"
	}
	if len(request.Messages) == 0 {
		grammar = format.JSONGrammar(rules.Text)
	} else {
		grammar, err = g.codec.format.Grammar(g.codec.tail(prompt), rules, func(marker string) int32 { return g.codec.added.exact(marker).ID })
	}
	if err == nil {
		c.Matcher, err = g.Compile(grammar)
	}
	if err != nil {
		return nil, generate.Blame(c.field, fmt.Errorf("%w; simplify the schema", err))
	}
	return c, nil
}

func (g *Guide) readRules(request *generate.Request) (rules format.Rules, err error) {
	choice := request.ToolChoice
	rules = format.Rules{
		Offered: len(request.Tools) > 0, Required: choice.Mode == generate.CallRequired, Single: choice.Single, Continued: request.Continue,
	}
	room := schema.MaxSize
	if request.Schema != "" {
		if rules.Text, err = g.readSchema(request.Schema, false, &room); err != nil {
			return rules, generate.Blame("schema", fmt.Errorf("the schema cannot be enforced: %w; change or remove that part", err))
		}
	}
	for _, tool := range request.Tools {
		if choice.Mode == generate.CallNone || len(choice.Names) > 0 && !slices.Contains(choice.Names, tool.Name) {
			continue
		}
		arguments := new(schema.Schema).Object()
		if tool.Strict || rules.Required {
			if arguments, err = g.readSchema(cmp.Or(tool.Parameters, `{"additionalProperties":false}`), true, &room); err != nil {
				return rules, generate.Blame("tools", fmt.Errorf(
					"the schema of %s cannot be enforced: %w; change that part, or make the tool neither strict nor forced", tool.Name, err))
			}
		}
		rules.Tools = append(rules.Tools, format.Callable{Tool: tool, Arguments: arguments})
	}
	return rules, nil
}

// readSchema returns a schema that llguidance accepts, and takes its size from room.
func (g *Guide) readSchema(text generate.Object, objectsOnly bool, room *int) (*schema.Schema, error) {
	s, err := schema.Read(text)
	if err != nil {
		return nil, err
	}
	if objectsOnly {
		s = s.Object()
	}
	if *room -= s.Size(); *room < 0 {
		return nil, fmt.Errorf("the request's schemas have more than %d parts together", schema.MaxSize)
	}
	matcher, err := g.Compile(format.JSONGrammar(s))
	if err != nil {
		return nil, err
	}
	matcher.Close()
	return s, nil
}

// Mask leaves only the logits of the tokens that may come next. There may be more logits than the tokenizer has tokens.
func (c *Constraint) Mask(logits []float32) error {
	mask, mayEnd, err := c.Allowed()
	if err != nil {
		return c.stuck(err)
	}
	for _, end := range c.codec.ends {
		if mayEnd && int(end/32) < len(mask) && end >= 0 {
			mask[end/32] |= 1 << (end % 32)
		}
	}
	ruledOut := float32(math.Inf(-1))
	for word := 0; word*32 < len(logits); word++ {
		part, out := logits[word*32:min(word*32+32, len(logits))], ^uint32(0)
		if word < len(mask) {
			out = ^mask[word]
		}
		for out &= 1<<len(part) - 1; out != 0; out &= out - 1 {
			part[bits.TrailingZeros32(out)] = ruledOut
		}
	}
	return nil
}

// Push takes a token that [Constraint.Mask] left.
func (c *Constraint) Push(token int32) error {
	if c.codec.IsEnd(token) {
		return nil
	}
	if err := c.Take(token); err != nil {
		return c.stuck(err)
	}
	return nil
}

func (c *Constraint) stuck(err error) error {
	return generate.Blame(c.field, fmt.Errorf("the reply cannot be held to the schema any further (%w): simplify the schema", err))
}
