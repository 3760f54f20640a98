package uncached

import (
	"io"
	"sync"
)

// windowBytes is what a stream holds of its file: enough for a disk to outrun a network, and little for each client.
const windowBytes = 128 << 10

var windows = sync.Pool{New: func() any { return new(Make(windowBytes)) }}

// ReadAt reads into aligned memory of an aligned length, at an aligned offset. It reads less only where the file ends.
func (f *File) ReadAt(memory []byte, offset int64) (int, error) {
	return f.readVectors([][]byte{memory}, offset)
}

// Size returns the file's length.
func (f *File) Size() (int64, error) {
	info, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// NewStream reads size bytes in any order and amounts, through a function such as [File.ReadAt]. It is for one goroutine.
func NewStream(readAt func(memory []byte, offset int64) (int, error), size int64) io.ReadSeekCloser {
	w := &window{readAt: readAt}
	return struct {
		io.ReadSeeker
		io.Closer
	}{io.NewSectionReader(w, 0, size), w}
}

// window turns reads of any shape into aligned ones.
type window struct {
	readAt func([]byte, int64) (int, error)
	buffer *[]byte // nil until the first read
	start  int64
	held   []byte // the file's bytes from start, within buffer
}

func (w *window) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		if at < w.start || at >= w.start+int64(len(w.held)) {
			if err := w.moveTo(at); err != nil {
				return n, err
			}
		}
		n += copy(p[n:], w.held[at-w.start:])
	}
	return n, nil
}

func (w *window) moveTo(at int64) error {
	if w.buffer == nil {
		w.buffer = windows.Get().(*[]byte)
	}
	w.start, w.held = at&^(Alignment-1), nil
	n, err := w.readAt(*w.buffer, w.start)
	if err != nil {
		return err
	}
	if w.held = (*w.buffer)[:n]; at >= w.start+int64(n) {
		return io.ErrUnexpectedEOF
	}
	return nil
}

func (w *window) Close() error {
	if w.buffer != nil {
		windows.Put(w.buffer)
	}
	w.buffer, w.held = nil, nil
	return nil
}
