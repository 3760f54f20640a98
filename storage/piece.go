package storage

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/quantize"
)

var errNotFinite = errors.New("holds an infinity or a NaN, so the checkpoint is damaged: download it again, " +
	"or import another release")

func notFinite(tensor *checkpoint.Tensor) error {
	return fmt.Errorf("tensor %s %w", tensor.Name, errNotFinite)
}

// piece is the unit of an import's work: some ranges of the source, and where their result goes.
type piece struct {
	inputs     []region    // one for each part of the source, and again for each further shard of a table
	conversion *conversion // nil if one range is copied
	outputs    []extent    // the parts of each target in turn
	done       bool
}

// maxOutputs is a piece's most: two targets of three parts.
const maxOutputs = 6

// conversion makes one matrix of the pack from a source, or two that take different views of it.
type conversion struct {
	source  weight
	targets []target
}

type target struct {
	format Format
	view   *view
	table  *Table // if the rows go into a table's blocks
}

// extent is a range of a weight file. It starts on [Alignment], and zeros pad it to the next.
type extent struct {
	file           int // index in weightFiles
	offset, length int64
	checksum       uint32  // set once it is written
	record         *uint32 // the manifest's checksum that covers it
}

// parts returns how many parts the source has. Input i belongs to part i modulo that.
func (p *piece) parts() int {
	if p.conversion == nil {
		return 1
	}
	return len(p.conversion.source.parts)
}

func (p *piece) partBytes(part int) (total int64) {
	for i := part; i < len(p.inputs); i += p.parts() {
		total += p.inputs[i].length
	}
	return total
}

func (p *piece) sourceBytes() (total int64) {
	for _, input := range p.inputs {
		total += input.length
	}
	return total
}

// workBytes bounds what a piece takes of its arena: its inputs and outputs, and the steps between them.
func (p *piece) workBytes() int64 {
	const mostBuffers = 16
	total := p.sourceBytes() + mostBuffers*Alignment
	if p.conversion == nil {
		return total
	}
	source := p.conversion.source
	plain := source.weightsIn(p.partBytes(0)) * int64(source.DType.Size())
	if source.fp8 != nil || source.Quantized() {
		total += plain
	}
	for _, t := range p.conversion.targets {
		if t.view != nil {
			total += int64(t.view.counts[0] * t.view.counts[1] * t.view.counts[2] * source.DType.Size())
		}
		if t.table != nil {
			total += p.outputs[0].length
		}
	}
	for _, output := range p.outputs {
		total += output.length
	}
	return total
}

// arena hands out aligned memory, with room for padding.
type arena []byte

func (a *arena) take(size int64) []byte {
	taken := (*a)[:size:Align(size)]
	*a = (*a)[Align(size):]
	return taken
}

// isFinite checks the tensors that hold floats. One-byte scales have a NaN too.
func isFinite(tensor *checkpoint.Tensor, data []byte) bool {
	if dtype, isFloat := floatTypes[tensor.DType]; isFloat {
		return quantize.Float(dtype).Finite(data)
	}
	return tensor.DType != "U8" || !strings.HasSuffix(tensor.Name, "scales") || bytes.IndexByte(data, 0xff) < 0
}

// produce returns the bytes of each output, given those of each part.
func (p *piece) produce(parts [][]byte, memory *arena) (outputs [][]byte, err error) {
	if p.conversion == nil {
		return parts, nil
	}
	source := p.conversion.source
	var decoded []byte
	for _, t := range p.conversion.targets {
		var made [][]byte
		if source.Quantized() && t.format == source.Format && !t.losesCodes(source) {
			made = t.pickRows(source, parts, memory)
		} else {
			if decoded == nil {
				if decoded, err = p.decode(parts, memory); err != nil {
					return nil, err
				}
			}
			made = t.encode(source, decoded, memory)
		}
		if t.table != nil {
			blocks := memory.take(p.outputs[0].length)
			t.table.fillBlocks(blocks, p.outputs[0].offset, made)
			made = [][]byte{blocks}
		}
		outputs = append(outputs, made...)
	}
	return outputs, nil
}

func (t target) losesCodes(source weight) bool {
	source.view = t.view
	return source.losesCodes()
}

// decode returns the piece's weights as plain values of the source's type.
func (p *piece) decode(parts [][]byte, memory *arena) ([]byte, error) {
	source, codes := p.conversion.source, p.inputs[0]
	if source.fp8 == nil && !source.Quantized() {
		return parts[0], nil
	}
	count, size, float := int(source.weightsIn(int64(len(parts[0])))), source.DType.Size(), quantize.Float(source.DType)
	decoded := memory.take(int64(count * size))
	var buffer [8 * quantize.MaxGroup]float32
	for first := 0; first < count; first += len(buffer) {
		values := buffer[:min(len(buffer), count-first)]
		if source.fp8 != nil {
			source.fp8.decode(values, parts, codes.offset-codes.tensor.Offset, first)
		} else {
			source.packed().Decode(values, parts, first)
		}
		float.Encode(decoded[first*size:], values)
	}
	if !float.Finite(decoded) {
		return nil, notFinite(codes.tensor)
	}
	return decoded, nil
}

// pickRows takes the target's rows of a quantized source, bit for bit.
func (t target) pickRows(source weight, parts [][]byte, memory *arena) [][]byte {
	if t.view == nil {
		return parts
	}
	rows, picked := t.view.ofRows(source.Cols), make([][]byte, len(parts))
	for i, size := range source.sizesOf(int64(source.Cols)) {
		picked[i] = memory.take(int64(rows.counts[1]*rows.counts[2]) * size)
		rows.gather(picked[i], parts[i], int(size))
	}
	return picked
}

// encode makes the target's parts from plain values of the source's type.
func (t target) encode(source weight, plain []byte, memory *arena) [][]byte {
	size := source.DType.Size()
	if v := t.view; v != nil {
		picked := memory.take(int64(v.counts[0] * v.counts[1] * v.counts[2] * size))
		v.gather(picked, plain, size)
		plain = picked
	}
	if !source.less1 && !t.format.Quantized() {
		return [][]byte{plain}
	}
	var parts [][]byte
	for _, bytes := range t.format.sizesOf(int64(len(plain) / size)) {
		parts = append(parts, memory.take(bytes))
	}
	if source.less1 {
		values := make([]float32, len(plain)/size)
		quantize.Float(source.DType).Decode(values, plain)
		for i := range values {
			values[i]++
		}
		quantize.Float(t.format.DType).Encode(parts[0], values)
	} else {
		affine := quantize.Affine{Float: quantize.Float(source.DType), Bits: t.format.Bits, Group: t.format.Group}
		affine.Quantize(plain, parts[0], parts[1], parts[2])
	}
	return parts
}
