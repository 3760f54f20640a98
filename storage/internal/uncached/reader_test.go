package uncached

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func randomFile(t *testing.T, size int) (path string, data []byte) {
	path, data = filepath.Join(t.TempDir(), "data"), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	check(t, os.WriteFile(path, data, 0o644))
	return path, data
}

func TestReadFillsAnyPartsAndNothingElse(t *testing.T) {
	const size, untouched = 8 << 20, 0xa5
	path, data := randomFile(t, size)
	direct, err := Open(path, os.O_RDONLY)
	check(t, err)
	defer direct.Close()
	plain, err := os.Open(path)
	check(t, err)
	defer plain.Close()
	buffered := &File{file: plain, fd: int(plain.Fd()), buffered: true}
	memory, free, err := Alloc(size)
	check(t, err)
	defer free()
	var reader Reader
	defer reader.Release()

	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...int) int { return choices[random.IntN(len(choices))] }
	for round := range 60 {
		want := bytes.Repeat([]byte{untouched}, size)
		copy(memory, want)
		start := Alignment * random.IntN(4)
		var parts [][]byte
		for at, offset := 0, start; len(parts) < 4; {
			at = pick(at, Align(at), Align(at)+2)
			length := pick(1, Alignment, 3*Alignment+8, 1+random.IntN(BounceBytes*3/2))
			room := pick(length, length+1, Align(length))
			parts = append(parts, memory[at:at+length:at+room])
			copy(want[at:], data[offset:offset+length])
			if at%Alignment == 0 && room >= Align(length) {
				copy(want[at:], data[offset:offset+Align(length)])
			}
			at, offset = at+room, offset+Align(length)
		}
		check(t, reader.Read([]*File{direct, buffered}[round%2], int64(start), parts))
		if !bytes.Equal(memory, want) {
			t.Fatalf("round %d read the wrong bytes, or wrote outside its parts", round)
		}
	}
}

func TestOpenRangeNeedsNoAlignment(t *testing.T) {
	const size = 2*BounceBytes + 777
	path, data := randomFile(t, size)
	read := func(offset, length int64) ([]byte, error) {
		stream, err := OpenRange(path, offset, length)
		check(t, err)
		defer stream.Close()
		return io.ReadAll(stream)
	}
	for _, r := range [][2]int64{{0, size}, {5, 3}, {Alignment - 1, BounceBytes + 2}, {size - 1, 1}, {9, 0}} {
		if got, err := read(r[0], r[1]); err != nil || !bytes.Equal(got, data[r[0]:][:r[1]]) {
			t.Errorf("range %v gave %d bytes and %v", r, len(got), err)
		}
	}
	if _, err := read(size-5, 6); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a range past the end gave %v", err)
	}
}
