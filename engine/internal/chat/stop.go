package chat

import "unicode/utf8"

// stopFilter passes text on up to the first stop text to be completed. Text that may yet become one is held back.
type stopFilter struct {
	show    func(delta string)
	stops   []stopText
	held    string
	stopped bool
	met     string // the stop text, once it has stopped
}

// newStopFilter ignores stop texts that are empty or not UTF-8.
func newStopFilter(stops []string, show func(string)) *stopFilter {
	f := &stopFilter{show: show}
	for _, text := range stops {
		if text != "" && utf8.ValidString(text) {
			f.stops = append(f.stops, newStopText(text))
		}
	}
	return f
}

// write takes whole characters.
func (f *stopFilter) write(text string) {
	if f.stopped {
		return
	}
	f.held += text
	for i := len(f.held) - len(text); i < len(f.held); i++ {
		completed := 0
		for s := range f.stops {
			if stop := &f.stops[s]; stop.step(f.held[i]) {
				completed = max(completed, len(stop.text))
			}
		}
		if completed > 0 {
			f.met = f.held[i+1-completed : i+1]
			f.release(i + 1 - completed)
			f.stopped, f.held = true, ""
			return
		}
	}
	certain := len(f.held)
	for _, stop := range f.stops {
		certain = min(certain, len(f.held)-stop.matched)
	}
	f.release(certain)
}

func (f *stopFilter) flush() { f.release(len(f.held)) }

func (f *stopFilter) release(size int) {
	if size > 0 {
		f.show(f.held[:size])
		f.held = f.held[size:]
	}
}

// stopText is a Knuth-Morris-Pratt matcher, so that a byte costs the same however long the reply or the stop text.
type stopText struct {
	text     string
	fallback []int // [i] is the length of the longest proper prefix of text[:i+1] that also ends it
	matched  int   // the reply so far ends with text[:matched]
}

func newStopText(text string) stopText {
	s := stopText{text: text, fallback: make([]int, len(text))}
	for i := 1; i < len(text); i++ {
		s.step(text[i])
		s.fallback[i] = s.matched
	}
	s.matched = 0
	return s
}

// step takes the next byte and reports whether it completes the text, after which step must not be called again.
func (s *stopText) step(next byte) bool {
	for s.matched > 0 && s.text[s.matched] != next {
		s.matched = s.fallback[s.matched-1]
	}
	if s.text[s.matched] == next {
		s.matched++
	}
	return s.matched == len(s.text)
}
