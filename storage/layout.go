package storage

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"sluice/storage/internal/checkpoint"
)

// pieceWeights is how many weights are converted at a time. It is a multiple of every group, and it makes every
// output of a whole piece a multiple of [Alignment], so that pieces can be written uncached and in any order.
const pieceWeights = 1 << 20

// copyBytes is how much is copied at a time.
const copyBytes = 4 << 20

// layout is a whole pack worked out from the checkpoint's headers: the manifest without its checksums, and the pieces
// that fill its files.
type layout struct {
	manifest *Manifest
	pieces   []piece // in the order of the source

	viewed map[region]int // the piece that reads a source with views, while pieces are added
}

func layOut(blueprint *Blueprint, weights *modelWeights, r recipe) (*layout, error) {
	manifest := &Manifest{
		Version:   FormatVersion,
		ModelType: blueprint.ModelType,
		Dense:     make([]DenseRecord, len(blueprint.Dense)),
		Experts:   make([]ExpertLayer, len(blueprint.Experts)),
		Tables:    make([]Table, len(blueprint.Tables)),
	}
	l := &layout{manifest: manifest, viewed: map[region]int{}}
	var offset int64
	for i, spec := range blueprint.Dense {
		source, record := weights.dense[i], &manifest.Dense[i]
		*record = DenseRecord{Name: spec.Name, Matrix: source.wanted(), Offset: offset}
		if spec.Role == RoleProjection {
			record.Matrix = source.storedAt(r.projectionBits)
		}
		offset = l.place(source, record.Matrix, extent{offset: offset, record: &record.Checksum})
	}
	for i, spec := range blueprint.Experts {
		manifest.Experts[i].Layer = spec.Layer
		if err := l.placeExperts(weights.experts[i], r.expertBits, &manifest.Experts[i], 1+i); err != nil {
			return nil, err
		}
	}
	for i, spec := range blueprint.Tables {
		table, shards := &manifest.Tables[i], weights.tables[i]
		*table = Table{Name: spec.Name, Matrix: Matrix{spec.Rows, spec.Cols, shards[0].storedAt(r.expertBits).Format}, Scale: shards[0].scale}
		l.placeTable(shards, table, 1+len(manifest.Experts)+i)
	}
	l.viewed = nil

	for _, p := range l.pieces {
		if need := p.workBytes(); need > maxWorkBytes {
			return nil, fmt.Errorf("rearranging tensor %s takes %s of memory, and the limit is %s: import an MLX release",
				p.inputs[0].tensor.Name, humanize.IBytes(uint64(need)), humanize.IBytes(maxWorkBytes))
		}
	}
	slices.SortStableFunc(l.pieces, func(a, b piece) int {
		return cmp.Or(cmp.Compare(a.inputs[0].tensor.File, b.inputs[0].tensor.File), cmp.Compare(a.inputs[0].offset, b.inputs[0].offset))
	})
	return l, nil
}

func (l *layout) placeExperts(experts []expertWeights, bits int, layer *ExpertLayer, file int) error {
	first := experts[0]
	layer.Expert = Expert{Gate: first[0].storedAt(bits), Up: first[1].storedAt(bits), Down: first[2].storedAt(bits)}
	if len(first) > 3 {
		layer.Bias = first[3].DType
	}
	layer.Checksums = make([]uint32, len(experts))
	stored, offset := layer.Matrices(), int64(0)
	for e, expert := range experts {
		for i, source := range expert {
			if like := first[min(i, 3)]; source.Format != like.Format { // the three biases have one type
				return unlike(source.parts[0].tensor, source.Format, like.Format)
			}
			offset = l.place(source, stored[i], extent{file: file, offset: offset, record: &layer.Checksums[e]})
		}
	}
	return nil
}

func unlike(tensor *checkpoint.Tensor, format, first any) error {
	return fmt.Errorf("tensor %s is %v, but the first of its kind is %v: "+
		"import a release in which a layer's experts are alike, and a table's shards", tensor.Name, format, first)
}

// place adds the pieces that store a weight from start on, and returns the offset after its last part.
func (l *layout) place(source weight, stored Matrix, start extent) int64 {
	var parts []extent
	for _, size := range stored.PartSizes() {
		start.length = size
		parts = append(parts, start)
		start.offset += Align(size)
	}
	switch {
	case source.view != nil:
		l.addView(source, stored.Format, parts)
	case stored.Format == source.Format && source.fp8 == nil && !source.less1:
		for i, part := range source.parts {
			l.addCopies(part, parts[i])
		}
	default:
		l.addConverted(source, stored.Format, parts)
	}
	return start.offset
}

func (l *layout) addCopies(source region, part extent) {
	for at := int64(0); at < source.length; at += copyBytes {
		output := part
		output.offset, output.length = part.offset+at, min(copyBytes, source.length-at)
		l.pieces = append(l.pieces, piece{
			inputs:  []region{{source.tensor, source.offset + at, output.length}},
			outputs: []extent{output},
		})
	}
}

// addConverted cuts across rows: groups never straddle a row, so a matrix is just a run of groups.
func (l *layout) addConverted(source weight, format Format, parts []extent) {
	c := &conversion{source, []target{{format: format}}}
	for at := int64(0); at < source.elements(); at += pieceWeights {
		count, outputs := min(pieceWeights, source.elements()-at), slices.Clone(parts)
		for i, bytes := range format.sizesOf(count) {
			outputs[i].length = bytes
			parts[i].offset += bytes
		}
		l.pieces = append(l.pieces, piece{inputs: source.span(at, count), conversion: c, outputs: outputs})
	}
}

// addView makes one piece of a source that is rearranged, and of a second view of it, so that it is read once.
func (l *layout) addView(source weight, format Format, parts []extent) {
	index, seen := l.viewed[source.parts[0]]
	if !seen || len(l.pieces[index].outputs)+len(parts) > maxOutputs {
		index, l.viewed[source.parts[0]] = len(l.pieces), len(l.pieces)
		l.pieces = append(l.pieces, piece{inputs: source.parts, conversion: &conversion{source: source}})
	}
	p := &l.pieces[index]
	p.conversion.targets = append(p.conversion.targets, target{format: format, view: source.view})
	p.outputs = append(p.outputs, parts...)
}

// placeTable makes pieces of whole blocks, which need not end where the shards do.
func (l *layout) placeTable(shards []weight, table *Table, file int) {
	c := &conversion{shards[0], []target{{format: table.Format, table: table}}}
	blockBytes, blockRows := table.block()
	pieceRows, cols := blockRows*max(1, pieceWeights/(blockRows*int64(table.Cols))), int64(table.Cols)
	var taken int64 // rows of the first of the shards
	for row := int64(0); row < int64(table.Rows); row += pieceRows {
		count := min(pieceRows, int64(table.Rows)-row)
		p := piece{conversion: c, outputs: []extent{{
			file: file, offset: row / blockRows * blockBytes, length: divideUp(count, blockRows) * blockBytes, record: &table.Checksum,
		}}}
		for count > 0 {
			some := min(count, int64(shards[0].Rows)-taken)
			p.inputs = append(p.inputs, shards[0].span(taken*cols, some*cols)...)
			if count, taken = count-some, taken+some; taken == int64(shards[0].Rows) {
				shards, taken = shards[1:], 0
			}
		}
		l.pieces = append(l.pieces, p)
	}
}

// sumRecords fills in the manifest's checksums once every piece is done.
func (l *layout) sumRecords() {
	var extents []*extent
	for _, p := range l.pieces {
		for i := range p.outputs {
			extents = append(extents, &p.outputs[i])
		}
	}
	slices.SortFunc(extents, func(a, b *extent) int { return cmp.Compare(a.offset, b.offset) })
	for _, e := range extents {
		*e.record = joinChecksums(*e.record, e.checksum, e.length)
	}
}
