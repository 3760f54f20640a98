package storage

import (
	"cmp"
	"fmt"
	"slices"
)

// pieceWeights is how many weights are converted at a time. It is a multiple of every group, and it makes every
// output of a whole piece a multiple of [Alignment], so that pieces can be written uncached and in any order.
const pieceWeights = 1 << 20

// maxPieceBytes is the most that a piece reads, and the most that its outputs take with their padding.
const maxPieceBytes = 4 * pieceWeights

// layout is a whole pack worked out from the checkpoint's headers: the manifest without its checksums, and the pieces
// that fill its files.
type layout struct {
	manifest *Manifest
	pieces   []piece // in the order of the source
}

// piece is the unit of an import's work: a range of the source, and where its result goes.
type piece struct {
	region
	quantizeTo Format   // zero if the bytes are copied
	outputs    []extent // the copy, or the codes, scales and biases
	done       bool
}

// extent is a range of a weight file. It starts on [Alignment], and zeros pad it to the next.
type extent struct {
	file           int // index in weightFiles
	offset, length int64
	checksum       uint32  // set once it is written
	record         *uint32 // the manifest's checksum that covers it
}

func layOut(blueprint *Blueprint, weights *modelWeights, r recipe) (*layout, error) {
	manifest := &Manifest{
		Version:   FormatVersion,
		ModelType: blueprint.ModelType,
		Dense:     make([]DenseRecord, len(blueprint.Dense)),
		Experts:   make([]ExpertLayer, len(blueprint.Experts)),
	}
	l := &layout{manifest: manifest}
	var offset int64
	for i, spec := range blueprint.Dense {
		source, record := weights.dense[i], &manifest.Dense[i]
		*record = DenseRecord{Name: spec.Name, Matrix: source.Matrix, Offset: offset}
		if spec.Role == RoleProjection {
			record.Matrix = source.quantizedTo(r.projectionBits)
		}
		offset = l.place(source, record.Matrix, extent{offset: offset, record: &record.Checksum})
	}
	for i, spec := range blueprint.Experts {
		first := weights.experts[i][0]
		var stored [3]Matrix
		for p := range stored {
			stored[p] = first[p].quantizedTo(r.expertBits)
		}
		checksums := make([]uint32, spec.Count)
		manifest.Experts[i] = ExpertLayer{spec.Layer, Expert{Gate: stored[0], Up: stored[1], Down: stored[2]}, checksums}
		offset = 0
		for e, expert := range weights.experts[i] {
			for p, source := range expert {
				if source.Format != first[p].Format {
					return nil, fmt.Errorf("tensor %s is %s, but the layer's first expert is %s: "+
						"import a release whose experts are alike within each layer",
						source.parts[0].tensor.Name, source.Format, first[p].Format)
				}
				offset = l.place(source, stored[p], extent{file: 1 + i, offset: offset, record: &checksums[e]})
			}
		}
	}
	slices.SortStableFunc(l.pieces, func(a, b piece) int {
		return cmp.Or(cmp.Compare(a.tensor.File, b.tensor.File), cmp.Compare(a.offset, b.offset))
	})
	return l, nil
}

// place adds the pieces that store a weight from start on, and returns the offset after its last part.
func (l *layout) place(source weight, stored Matrix, start extent) int64 {
	var parts []extent
	for _, size := range stored.PartSizes() {
		start.length = size
		parts = append(parts, start)
		start.offset += Align(size)
	}
	if stored.Format == source.Format {
		for i, part := range source.parts {
			l.addCopies(part, parts[i])
		}
	} else {
		l.addQuantized(source.parts[0], stored.Format, parts)
	}
	return start.offset
}

func (l *layout) addCopies(source region, part extent) {
	for at := int64(0); at < source.length; at += maxPieceBytes {
		output := part
		output.offset, output.length = part.offset+at, min(maxPieceBytes, source.length-at)
		l.pieces = append(l.pieces, piece{
			region:  region{source.tensor, source.offset + at, output.length},
			outputs: []extent{output},
		})
	}
}

// addQuantized cuts across rows: groups never straddle a row, so a matrix is just a run of groups.
func (l *layout) addQuantized(source region, format Format, parts []extent) {
	size := int64(format.DType.Size())
	for at := int64(0); at < source.length; at += pieceWeights * size {
		length := min(pieceWeights*size, source.length-at)
		outputs := slices.Clone(parts)
		for i, bytes := range (Matrix{Rows: 1, Cols: int(length / size), Format: format}).PartSizes() {
			outputs[i].length = bytes
			parts[i].offset += bytes
		}
		l.pieces = append(l.pieces, piece{
			region:     region{source.tensor, source.offset + at, length},
			quantizeTo: format,
			outputs:    outputs,
		})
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
