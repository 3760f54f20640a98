package storage

import (
	"fmt"

	"sluice/storage/internal/uncached"
)

// Alignment is the boundary on which every part of a record starts. It is the page size of Apple silicon, below
// which macOS caches a read whatever it was told, and it suits O_DIRECT on Linux too.
const Alignment = uncached.Alignment

// Align rounds a byte count up to a multiple of [Alignment].
func Align(bytes int64) int64 {
	return uncached.Align(bytes)
}

// DType is a floating-point element type. Values are stored little-endian.
type DType string

// The element types that a pack holds.
const (
	BF16 DType = "bf16"
	F16  DType = "f16"
	F32  DType = "f32"
)

// Size returns the bytes of one element.
func (d DType) Size() int {
	if d == F32 {
		return 4
	}
	return 2
}

// Format says how a matrix's weights are stored.
//
// With Bits zero they are plain DType values. Otherwise they are in MLX's affine form: each row is a little-endian
// stream of Bits-wide unsigned codes, each Group codes share a scale and a bias of DType, and a weight is
// scale*code + bias.
type Format struct {
	DType DType `json:"dtype"`
	Bits  int   `json:"bits,omitempty"`
	Group int   `json:"group,omitempty"`
}

// Quantized reports whether the weights are codes with scales and biases.
func (f Format) Quantized() bool { return f.Bits != 0 }

func (f Format) String() string {
	if !f.Quantized() {
		return string(f.DType)
	}
	return fmt.Sprintf("%d-bit, groups of %d", f.Bits, f.Group)
}

// Matrix describes row-major weights of shape [Rows, Cols], that is [outputs, inputs]. A vector has one row.
type Matrix struct {
	Rows int `json:"rows"`
	Cols int `json:"cols"`
	Format
}

// PartSizes returns the bytes of each part: the weights, then for a quantized matrix its scales and its biases.
func (m Matrix) PartSizes() []int64 {
	elements := int64(m.Rows) * int64(m.Cols)
	if !m.Quantized() {
		return []int64{elements * int64(m.DType.Size())}
	}
	perGroup := elements / int64(m.Group) * int64(m.DType.Size())
	return []int64{elements * int64(m.Bits) / 8, perGroup, perGroup}
}

// Expert describes one gated feed-forward expert: down(silu(gate(x)) * up(x)).
type Expert struct {
	Gate Matrix `json:"gate"` // [width, hidden]
	Up   Matrix `json:"up"`   // [width, hidden]
	Down Matrix `json:"down"` // [hidden, width]
}

// PartSizes returns the bytes of each part in record order: those of Gate, of Up, then of Down.
func (e Expert) PartSizes() []int64 {
	return append(append(e.Gate.PartSizes(), e.Up.PartSizes()...), e.Down.PartSizes()...)
}

// RecordSize returns the bytes that parts of these sizes take on disk, each padded to [Alignment].
func RecordSize(parts []int64) int64 {
	var total int64
	for _, size := range parts {
		total += Align(size)
	}
	return total
}
