// Package safetensors parses the header of a safetensors file:
//
//	| header length, uint64 little-endian | header, JSON | tensor data |
//
// The header maps each tensor's name to its type, its shape and its byte range within the data.
package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const (
	// PrefixBytes is the size of the header's length.
	PrefixBytes = 8
	// MaxHeaderBytes is enough for about 200,000 tensors in one file.
	MaxHeaderBytes = 32 << 20
	// maxTensorBytes keeps sums and products of sizes far from overflow.
	maxTensorBytes = 1 << 50
)

// elementBytes holds the types whose sizes are checked. A tensor of another type is listed, and refused only if used.
var elementBytes = map[string]int64{"BF16": 2, "F16": 2, "F32": 4, "U32": 4, "I64": 8, "U8": 1, "F8_E4M3": 1, "F8_E8M0": 1}

// Tensor is one entry of a header.
type Tensor struct {
	Name   string
	DType  string
	Shape  []int64
	Offset int64 // from the start of the file
	Size   int64
}

// HeaderLength decodes a file's first [PrefixBytes] bytes.
func HeaderLength(prefix []byte, fileSize int64) (int64, error) {
	if len(prefix) < PrefixBytes {
		return 0, fmt.Errorf("it has only %d bytes", len(prefix))
	}
	length := binary.LittleEndian.Uint64(prefix)
	switch {
	case length < uint64(len("{}")):
		return 0, errors.New("it has no safetensors header")
	case length > MaxHeaderBytes:
		return 0, fmt.Errorf("its header claims %d bytes, and the limit is %d", length, MaxHeaderBytes)
	case PrefixBytes+int64(length) > fileSize:
		return 0, fmt.Errorf("it has %d bytes, but its header alone needs %d", fileSize, PrefixBytes+length)
	}
	return int64(length), nil
}

// ParseHeader returns a file's tensors in the order of their data. They lie within the file and do not overlap.
func ParseHeader(header []byte, fileSize int64) ([]Tensor, error) {
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(header, &entries); err != nil {
		return nil, fmt.Errorf("its header is not a JSON object: %w", err)
	}
	delete(entries, "__metadata__")
	end := int64(PrefixBytes + len(header))
	tensors := make([]Tensor, 0, len(entries))
	for name, entry := range entries {
		tensor, err := parseEntry(entry)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		tensor.Name = name
		tensor.Offset += end
		tensors = append(tensors, tensor)
	}
	slices.SortFunc(tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size))
	})
	for _, tensor := range tensors {
		if tensor.Offset < end {
			return nil, fmt.Errorf("tensor %q overlaps another", tensor.Name)
		}
		end = tensor.Offset + tensor.Size
	}
	if end > fileSize {
		return nil, fmt.Errorf("it has %d bytes, but its tensors need %d", fileSize, end)
	}
	return tensors, nil
}

func parseEntry(raw json.RawMessage) (Tensor, error) {
	var entry struct {
		DType   string  `json:"dtype"`
		Shape   []int64 `json:"shape"`
		Offsets []int64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(raw, &entry); err != nil {
		return Tensor{}, err
	}
	offsets := entry.Offsets
	if len(offsets) != 2 || offsets[0] < 0 || offsets[1] < offsets[0] || offsets[1] > maxTensorBytes {
		return Tensor{}, errors.New("its data_offsets are not a byte range")
	}
	tensor := Tensor{DType: entry.DType, Shape: entry.Shape, Offset: offsets[0], Size: offsets[1] - offsets[0]}
	need, known := elementBytes[entry.DType]
	for _, extent := range entry.Shape {
		if extent < 0 || extent > 0 && need > maxTensorBytes/extent {
			return Tensor{}, fmt.Errorf("its shape %v is impossible", entry.Shape)
		}
		need *= extent
	}
	if known && need != tensor.Size {
		return Tensor{}, fmt.Errorf("it has %d bytes, but %s of shape %v takes %d",
			tensor.Size, entry.DType, entry.Shape, need)
	}
	return tensor, nil
}
