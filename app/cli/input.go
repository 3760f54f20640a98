package main

import (
	"bufio"
	"fmt"
	"io"

	"sluice/app/backend"
	"sluice/engine/generate"
)

// pipedMessages returns a function that reads the next line of its input, or io.EOF.
func pipedMessages(input io.Reader) func() (string, error) {
	lines := bufio.NewScanner(backend.DecodeText(input))
	lines.Buffer(nil, generate.MaxTextBytes)
	return func() (string, error) {
		switch {
		case lines.Scan() && lines.Err() == nil:
			return lines.Text(), nil
		case lines.Err() == nil:
			return "", io.EOF
		}
		return "", fmt.Errorf("standard input cannot be read (%w): send UTF-8 text, in lines of up to %s",
			lines.Err(), size(generate.MaxTextBytes))
	}
}

// roomStep is how much of a message is read between two requests for room. The first step fits in the headroom.
const roomStep = 64 << 10

// budgetedInput reads a long message no faster than the budget makes room for it.
type budgetedInput struct {
	io.Reader
	makeRoom func(textBytes int)
	read     int // of this message
}

func (b *budgetedInput) Read(buffer []byte) (int, error) {
	if b.read > 0 && b.read%roomStep == 0 && b.read < generate.MaxTextBytes {
		b.makeRoom(b.read + roomStep)
	}
	n, err := b.Reader.Read(buffer[:min(len(buffer), roomStep-b.read%roomStep)])
	b.read += n
	return n, err
}
