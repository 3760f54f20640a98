package schema

import (
	"errors"
	"fmt"
	"slices"
)

// MaxSize limits [Schema.Size], which a few lines of references can make astronomical.
const MaxSize = 20_000

// textPerPart is how many bytes of a name, a value or a pattern cost the compiler about as much as a part does.
const textPerPart = 16

// Size estimates how many parts the compiler makes of s. It copies what a schema is combined with, once for each option.
func (s *Schema) Size() int {
	size, _ := s.measure()
	return int(size)
}

func (s *Schema) checkSize() error {
	size, circular := s.measure()
	if circular {
		return errors.New("a reference leads back to itself with no property or item in between")
	} else if size > MaxSize {
		return fmt.Errorf("it has more than %d parts once its references and options are written out", MaxSize)
	}
	return nil
}

func (s *Schema) measure() (size float64, circular bool) {
	m := &measurer{options: map[*Schema]float64{}, sizes: map[use]float64{}, defined: map[*Schema]bool{}}
	size = m.size(use{s, false})
	return min(size+m.definitions, MaxSize+1), m.circular
}

// measurer counts in floats, which do not wrap.
type measurer struct {
	options     map[*Schema]float64 // negative while they are being counted
	sizes       map[use]float64
	defined     map[*Schema]bool
	definitions float64 // their sizes
	circular    bool
}

// use is a schema where its references are, or are not, replaced by what they name.
type use struct {
	*Schema
	inlined bool
}

// countOptions returns how many alternatives s has at its top.
func (m *measurer) countOptions(s *Schema) float64 {
	if count, known := m.options[s]; known {
		m.circular = m.circular || count < 0
		return max(count, 1)
	}
	m.options[s] = -1
	count := 1.0
	for _, factor := range s.factors() {
		var sum float64
		for _, option := range factor {
			sum += m.countOptions(option)
		}
		count = min(count*max(sum, 1), MaxSize)
	}
	m.options[s] = count
	return count
}

func (m *measurer) size(u use) float64 {
	if size, known := m.sizes[u]; known {
		return size
	}
	m.sizes[u] = 1 // for a reference from within
	factors, options := u.factors(), m.countOptions(u.Schema)
	combines := len(factors) > 1 || len(factors) == 1 && (u.Types != nil || !u.isPlain())
	inlined := u.inlined || combines || u.OneOf != nil || u.PatternProperties != nil
	size := u.ownSize()
	for _, child := range u.children() {
		size += m.size(use{child, inlined})
	}
	if combines {
		size *= options
	}
	for _, factor := range factors {
		var sum, own float64
		for _, option := range factor {
			if own += m.countOptions(option); option == u.Ref && !inlined {
				m.define(option)
			} else {
				sum += m.size(use{option, inlined})
			}
		}
		size += sum * max(1, options/max(own, 1))
	}
	m.sizes[u] = size
	return size
}

func (m *measurer) define(s *Schema) {
	if !m.defined[s] {
		m.defined[s] = true
		size := m.size(use{s, false})
		m.definitions += size
	}
}

func (s *Schema) ownSize() float64 {
	text := 0
	for _, value := range s.Enum {
		text += len(value)
	}
	for _, name := range slices.Concat(s.Required, s.Patterns) {
		text += len(name)
	}
	for _, property := range slices.Concat(s.Properties, s.PatternProperties) {
		text += len(property.Name)
	}
	return float64(1+len(s.Enum)) + float64(text)/textPerPart
}
