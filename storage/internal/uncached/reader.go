package uncached

import (
	"io"
	"sync"
	"unsafe"
)

// Reader carries out planned reads. It keeps working memory for as many reads as have run at once, so a read makes
// no garbage of its own. The zero value is ready, and it is safe for concurrent use.
type Reader struct {
	mu   sync.Mutex // guards idle
	idle []*scratch
}

type scratch struct {
	targets []Target
	spans   []Span
	vectors [][]byte
	bounce  []byte // mapped when first needed
	free    func()
}

// Read fills parts from the record at an aligned offset. A file that ends early gives [io.ErrUnexpectedEOF].
func (r *Reader) Read(file *File, offset int64, parts [][]byte) error {
	s := r.take()
	defer r.put(s)
	s.targets = s.targets[:0]
	for _, part := range parts {
		s.targets = append(s.targets, Target{Address: address(part), Len: len(part), Cap: cap(part)})
	}
	s.spans = Plan(s.spans[:0], s.targets)
	for spans := s.spans; len(spans) > 0; {
		n := 1
		for n < len(spans) && spans[n].Call == spans[0].Call {
			n++
		}
		if err := s.call(file, offset, spans[:n], parts); err != nil {
			return err
		}
		spans = spans[n:]
	}
	return nil
}

// Release unmaps the bounce buffers of the reads that have ended.
func (r *Reader) Release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.idle {
		if s.bounce != nil {
			s.free()
		}
	}
	r.idle = nil
}

func (r *Reader) take() *scratch {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.idle) == 0 {
		return new(scratch)
	}
	s := r.idle[len(r.idle)-1]
	r.idle = r.idle[:len(r.idle)-1]
	return s
}

func (r *Reader) put(s *scratch) {
	clear(s.vectors[:cap(s.vectors)]) // or an idle scratch would keep the caller's memory alive
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idle = append(r.idle, s)
}

// call reads the spans of one system call.
func (s *scratch) call(file *File, record int64, spans []Span, parts [][]byte) (err error) {
	s.vectors = s.vectors[:0]
	want := 0
	for _, span := range spans {
		memory, at := parts[span.Part], span.From
		if span.Bounced {
			if s.bounce == nil {
				if s.bounce, s.free, err = Alloc(BounceBytes); err != nil {
					return err
				}
			}
			memory, at = s.bounce, span.BounceAt
		}
		s.addVector(memory[at : at+span.Length])
		want += span.Length
	}
	n, err := file.readVectors(s.vectors, record+spans[0].Offset)
	if err != nil {
		return err
	}
	if n < want {
		return io.ErrUnexpectedEOF
	}
	for _, span := range spans {
		if span.Bounced {
			copy(parts[span.Part][span.From:], s.bounce[span.BounceAt:][:span.Length])
		}
	}
	return nil
}

// addVector extends the last vector when this one follows it within the same slice.
func (s *scratch) addVector(vector []byte) {
	if len(s.vectors) > 0 {
		last := &s.vectors[len(s.vectors)-1]
		joined := len(*last) + len(vector)
		if joined <= cap(*last) && address(*last)+uintptr(len(*last)) == address(vector) {
			*last = (*last)[:joined]
			return
		}
	}
	s.vectors = append(s.vectors, vector)
}

func address(memory []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(memory)))
}
