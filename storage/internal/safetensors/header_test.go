package safetensors

import (
	"encoding/binary"
	"reflect"
	"strings"
	"testing"
)

const goodHeader = `{"b": {"dtype": "F32", "shape": [], "data_offsets": [12, 16]}, "__metadata__": {"format": "pt"},
	"a": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}}   `

// badHeaders holds a header for each complaint, in a file of 1,000 bytes.
var badHeaders = map[string]string{
	"not a JSON object": `[]`,
	"not a byte range":  `{"a": {"dtype": "F32", "shape": [1], "data_offsets": [4, 0]}}`,
	"impossible":        `{"a": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]}}`,
	"takes 8":           `{"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}}`,
	"has 1000 bytes":    `{"a": {"dtype": "F32", "shape": [500], "data_offsets": [0, 2000]}}`,
	"overlaps":          `{"a": {"dtype": "I8", "data_offsets": [0, 4]}, "b": {"dtype": "I8", "data_offsets": [3, 5]}}`,
}

func TestParseHeader(t *testing.T) {
	start := int64(PrefixBytes + len(goodHeader))
	want := []Tensor{{"a", "BF16", []int64{2, 3}, start, 12}, {"b", "F32", []int64{}, start + 12, 4}}
	if got, err := ParseHeader([]byte(goodHeader), start+16); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v and %v; want %v", got, err, want)
	}
	for complaint, header := range badHeaders {
		if _, err := ParseHeader([]byte(header), 1000); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v; want %q", err, complaint)
		}
	}
}

func FuzzHeader(f *testing.F) {
	add := func(header string) {
		f.Add(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), uint32(1000))
	}
	add(goodHeader)
	for _, header := range badHeaders {
		add(header)
	}
	f.Fuzz(func(t *testing.T, start []byte, dataBytes uint32) {
		length, err := HeaderLength(start, int64(len(start)))
		if err != nil {
			return
		}
		end, size := PrefixBytes+length, int64(len(start))+int64(dataBytes)
		tensors, _ := ParseHeader(start[PrefixBytes:end], size)
		for _, tensor := range tensors {
			if tensor.Offset < end || tensor.Size < 0 || tensor.Offset+tensor.Size > size {
				t.Fatalf("accepted %+v in a file of %d bytes", tensor, size)
			}
			end = tensor.Offset + tensor.Size
		}
	})
}
