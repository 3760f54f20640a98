// Package uncached reads and writes files without filling the page cache.
//
// The system bypasses its cache only when the file offset, the length and the address of a transfer are all aligned.
// Linux refuses any other transfer and macOS silently caches it, so every transfer here is aligned to [Alignment] on
// every platform. Memory that is not aligned is filled through a bounce buffer: see [Plan].
package uncached

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Alignment is the page size of Apple silicon, and a multiple of every block size that O_DIRECT asks for.
const Alignment = 16 << 10

// Align rounds a byte count up to a multiple of [Alignment].
func Align[T int | int64](bytes T) T {
	return (bytes + Alignment - 1) &^ (Alignment - 1)
}

// File is an open file whose transfers bypass the page cache. Transfers may run concurrently, but not with Close.
type File struct {
	file     *os.File
	fd       int
	buffered bool // the file system cannot bypass the cache, so each transfer is evicted afterwards
}

// Open opens a file with the flags of [os.OpenFile].
func Open(path string, flag int) (*File, error) {
	file, buffered, err := open(path, flag)
	if err != nil {
		return nil, err
	}
	return &File{file: file, fd: int(file.Fd()), buffered: buffered}, nil
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }

// Sync makes what was written durable.
func (f *File) Sync() error { return f.file.Sync() }

// Reserve sets the file's size and claims its blocks, so that scattered writes still give contiguous records.
func (f *File) Reserve(size int64) error {
	// Preallocation is only an optimisation where the file system lacks it, but a full disk is worth knowing now.
	if err := preallocate(f.fd, size); errors.Is(err, unix.ENOSPC) {
		return &os.PathError{Op: "reserve", Path: f.file.Name(), Err: err}
	}
	return f.file.Truncate(size)
}

// WriteAt writes aligned memory of an aligned length at an aligned offset.
func (f *File) WriteAt(data []byte, offset int64) error {
	if _, err := f.file.WriteAt(data, offset); err != nil {
		return err
	}
	if f.buffered {
		evict(f.fd, offset, int64(len(data)))
	}
	return nil
}

// readVectors fills aligned vectors, which it uses up, and returns the bytes read: fewer only where the file ends.
func (f *File) readVectors(vectors [][]byte, offset int64) (int, error) {
	total := 0
	for len(vectors) > 0 {
		n, err := unix.Preadv(f.fd, vectors, offset+int64(total))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return total, &os.PathError{Op: "read", Path: f.file.Name(), Err: err}
		}
		total += n
		if n == 0 || n%512 != 0 { // the end of the file; an uncached read could not go on from here anyway
			break
		}
		for len(vectors) > 0 && n >= len(vectors[0]) {
			n -= len(vectors[0])
			vectors = vectors[1:]
		}
		if len(vectors) > 0 {
			vectors[0] = vectors[0][n:]
		}
	}
	if f.buffered && total > 0 {
		evict(f.fd, offset, int64(total))
	}
	return total, nil
}

// Alloc maps zeroed, aligned memory outside the Go heap. Calling free returns it to the system.
func Alloc(size int) (memory []byte, free func(), err error) {
	mapping, err := unix.Mmap(-1, 0, size+Alignment, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, nil, os.NewSyscallError("mmap", err)
	}
	skip := int(-address(mapping) % Alignment)
	return mapping[skip : skip+size : skip+size], func() { _ = unix.Munmap(mapping) }, nil
}

// Make returns zeroed, aligned memory on the Go heap.
func Make(size int) []byte {
	memory := make([]byte, size+Alignment)
	skip := int(-address(memory) % Alignment)
	return memory[skip : skip+size : skip+size]
}

// OpenRange streams length bytes of a file from any offset. A file that ends early gives [io.ErrUnexpectedEOF].
func OpenRange(path string, offset, length int64) (io.ReadCloser, error) {
	file, err := Open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	buffer, free, err := Alloc(BounceBytes)
	if err != nil {
		file.Close()
		return nil, err
	}
	return &rangeReader{file: file, buffer: buffer, free: free, next: offset, end: offset + length}, nil
}

type rangeReader struct {
	file      *File
	buffer    []byte
	free      func()
	unread    []byte // within buffer
	next, end int64  // the part of the range that is not in buffer yet
}

func (r *rangeReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if r.next == r.end {
			return 0, io.EOF
		}
		skip := r.next % Alignment
		want := min(skip+r.end-r.next, BounceBytes)
		n, err := r.file.readVectors([][]byte{r.buffer[:Align(want)]}, r.next-skip)
		if err != nil {
			return 0, err
		}
		if int64(n) < want {
			return 0, io.ErrUnexpectedEOF
		}
		r.unread = r.buffer[skip:want]
		r.next += want - skip
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *rangeReader) Close() error {
	r.free()
	return r.file.Close()
}
