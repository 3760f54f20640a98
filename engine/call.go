package engine

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"runtime/debug"
	"unsafe"

	"sluice/engine/generate"
)

// call is what goes round a split: one request, which each machine acts on and may amend. Once it has a failure the
// machines that are left only pass it on. As a message it is
//
//	length   4 bytes, little-endian, of the JSON
//	JSON     padded with spaces to a multiple of 4 bytes
//	values   float32, in the order of the machines' own memory, which is little-endian on all that Sluice runs on
type call struct {
	Offers    []offer   `json:",omitempty"` // each machine adds its own
	Plan      *plan     `json:",omitempty"`
	Ready     bool      `json:",omitempty"` // each machine passes it on once it has loaded
	Resume    *resuming `json:",omitempty"`
	Pass      *passing  `json:",omitempty"`
	Save      bool      `json:",omitempty"`
	Forget    string    `json:",omitempty"` // a conversation
	ForgetAll bool      `json:",omitempty"`

	BudgetTokens int      `json:",omitempty"` // beside Ready and Resume: the least of the machines'
	Failure      *failure `json:",omitempty"`
}

// resuming asks each machine to go as far into a sequence as it can without reading, and no further than At.
type resuming struct {
	Tokens   []int32
	Prompt   int
	Owner    string
	Uncached bool
	Request  int64 // changes with each new prompt

	At      int // lowered by a machine that cannot get there
	Longest int // of the passes; lowered by a machine with less room
}

// passing is tokens on their way through the layers. The values are their activations, a row each. The last machine
// leaves only the last row, and that only if logits are wanted.
type passing struct {
	Start  int
	Tokens []int32
	Step   bool // it is one token, read as a reply's are
	Logits bool
}

type failure struct {
	Rank    int
	Again   bool // the machine was cancelled, or no longer has what the pass follows, so all must resume anew
	Message string
	Full    *generate.FullError `json:",omitempty"`
}

const (
	lengthBytes = 4
	valueBytes  = 4
	// messageCopies are alive at once: the one that came in, and the one that goes out.
	messageCopies = 2
)

// encode returns the call's message, and its room for this many values.
func (c *call) encode(count int) (message []byte, values []float32) {
	text, _ := json.Marshal(c) // it has no value that JSON lacks
	for len(text)%valueBytes != 0 {
		text = append(text, ' ')
	}
	message = make([]byte, lengthBytes+len(text)+count*valueBytes)
	binary.LittleEndian.PutUint32(message, uint32(len(text)))
	copy(message[lengthBytes:], text)
	return message, asValues(message[lengthBytes+len(text):])
}

func (c *call) message() []byte {
	message, _ := c.encode(0)
	return message
}

var errGarbled = errors.New("a message between the machines was garbled: start the split again")

func decodeCall(message []byte) (c *call, values []float32, err error) {
	if len(message) < lengthBytes {
		return nil, nil, errGarbled
	}
	end := lengthBytes + int(binary.LittleEndian.Uint32(message))
	if end > len(message) || end%valueBytes != 0 || json.Unmarshal(message[lengthBytes:end], &c) != nil || c == nil {
		return nil, nil, errGarbled
	}
	return c, asValues(message[end:]), nil
}

func asValues(data []byte) []float32 {
	if len(data) < valueBytes {
		return nil
	}
	return unsafe.Slice((*float32)(unsafe.Pointer(&data[0])), len(data)/valueBytes)
}

// releaseMessages gives back the memory of a long pass's messages, before the slots take its room.
func (l *layout) releaseMessages(tokens int) {
	if l.messageBytes(tokens) > mebibyte {
		debug.FreeOSMemory()
	}
}

// messageBytes is what the activations of a pass take on their way from one machine to the next.
func (l *layout) messageBytes(tokens int) int64 {
	if !l.partial {
		return 0
	}
	return messageCopies * valueBytes * int64(tokens) * int64(l.decoder.Width())
}
