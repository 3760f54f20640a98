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
// With Bits zero they are plain DType values. Otherwise each row is a little-endian stream of Bits-wide codes, as in
// MLX, and the Mode says what a code and its Group mean.
type Format struct {
	DType DType `json:"dtype"`
	Bits  int   `json:"bits,omitempty"`
	Group int   `json:"group,omitempty"`
	Mode  Mode  `json:"mode,omitempty"`
}

// Mode is a kind of quantization. In all but Affine a weight is scale*code, with a one-byte scale for each group, and
// DType is only the type that the model computes in.
type Mode string

// The modes.
const (
	Affine Mode = ""      // unsigned codes; a weight is scale*code + bias, both of DType
	MXFP4  Mode = "mxfp4" // E2M1 codes in groups of 32, with E8M0 scales
	MXFP8  Mode = "mxfp8" // E4M3 codes in groups of 32, with E8M0 scales
	NVFP4  Mode = "nvfp4" // E2M1 codes in groups of 16, with E4M3 scales
)

// Quantized reports whether the weights are codes with scales.
func (f Format) Quantized() bool { return f.Bits != 0 }

func (f Format) String() string {
	if !f.Quantized() {
		return string(f.DType)
	}
	if f.Mode != Affine {
		return string(f.Mode)
	}
	return fmt.Sprintf("%d-bit, groups of %d", f.Bits, f.Group)
}

// Matrix describes row-major weights of shape [Rows, Cols], that is [outputs, inputs]. A vector has one row.
type Matrix struct {
	Rows int `json:"rows"`
	Cols int `json:"cols"`
	Format
}

// PartSizes returns the bytes of each part: the weights, then for a quantized matrix its scales and any biases.
func (m Matrix) PartSizes() []int64 {
	elements := int64(m.Rows) * int64(m.Cols)
	if !m.Quantized() {
		return []int64{elements * int64(m.DType.Size())}
	}
	if m.Mode != Affine {
		return []int64{elements * int64(m.Bits) / 8, elements / int64(m.Group)}
	}
	perGroup := elements / int64(m.Group) * int64(m.DType.Size())
	return []int64{elements * int64(m.Bits) / 8, perGroup, perGroup}
}

// Expert describes one gated feed-forward expert: down(gating(gate(x), up(x))).
type Expert struct {
	Gate Matrix `json:"gate"` // [width, hidden]
	Up   Matrix `json:"up"`   // [width, hidden]
	Down Matrix `json:"down"` // [hidden, width]

	// Bias is the type of the vectors that are added to each matrix's outputs, or empty if there are none.
	Bias DType `json:"bias,omitempty"`
}

// Matrices lists what a record holds, in order: Gate, Up, Down, and then any bias of each.
func (e Expert) Matrices() []Matrix {
	matrices := []Matrix{e.Gate, e.Up, e.Down}
	if e.Bias != "" {
		for _, m := range matrices {
			matrices = append(matrices, Matrix{Rows: 1, Cols: m.Rows, Format: Format{DType: e.Bias}})
		}
	}
	return matrices
}

// PartSizes returns the bytes of each part of each of the Matrices.
func (e Expert) PartSizes() (sizes []int64) {
	for _, m := range e.Matrices() {
		sizes = append(sizes, m.PartSizes()...)
	}
	return sizes
}

// RecordSize returns the bytes that parts of these sizes take on disk, each padded to [Alignment].
func RecordSize(parts []int64) int64 {
	var total int64
	for _, size := range parts {
		total += Align(size)
	}
	return total
}
