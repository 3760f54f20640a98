package storage

import (
	"fmt"
	"slices"
	"strconv"
)

// recipe says to how many bits import quantizes plain weights. Zero keeps them as they are.
type recipe struct {
	expertBits, projectionBits int
}

func checkQuantizeOption(option string) error {
	switch option {
	case "", "4", "8", "none":
		return nil
	}
	return fmt.Errorf("cannot quantize to %q: choose 4, 8 or none", option)
}

// chooseRecipe applies the Quantize option to a checkpoint.
func chooseRecipe(option string, weights *modelWeights) (recipe, error) {
	if bits := weights.commonestBits(); weights.fromMLX {
		if option != "" && option != strconv.Itoa(bits) {
			return recipe{}, fmt.Errorf("the model is already quantized to %d bits and is copied as it is, "+
				"so the quantization %q cannot apply: leave that choice (--quantize) out, or import the unquantized release", bits, option)
		}
		return recipe{}, nil
	}
	switch {
	case option == "none":
		return recipe{}, nil
	case option == "8":
		return recipe{8, 8}, nil
	case option == "4" && len(weights.experts) == 0:
		return recipe{4, 4}, nil
	}
	return recipe{4, 8}, nil
}

// commonestBits returns the width that most of the quantized weights have, or zero if none is quantized.
func (m *modelWeights) commonestBits() int {
	var counts [9]int64
	count := func(weights []weight) {
		for _, w := range weights {
			if w.Quantized() {
				counts[w.Bits] += w.elements()
			}
		}
	}
	count(m.dense)
	for _, layer := range m.experts {
		for _, expert := range layer {
			count(expert)
		}
	}
	for _, shards := range m.tables {
		count(shards)
	}
	commonest := 0
	for _, bits := range []int{4, 8, 2, 3, 5, 6} { // a tie goes to a width that the option can name
		if counts[bits] > counts[commonest] {
			commonest = bits
		}
	}
	return commonest
}

// notes tells the user where the pack is not what the option or the source would suggest.
func (r recipe) notes(weights *modelWeights) (notes []string) {
	if weights.fromFP8 && r.expertBits == 0 {
		notes = append(notes, "The FP8 weights were decoded to bf16.")
	} else if weights.fromFP8 {
		notes = append(notes, "The FP8 weights were decoded and quantized again, which loses a little accuracy.")
	}
	if !weights.fromMLX && weights.commonestBits() != 0 && r.expertBits != 4 {
		notes = append(notes, "The experts were released in mxfp4, and are copied as they are.")
	}
	if i := slices.IndexFunc(weights.dense, weight.losesCodes); i >= 0 {
		notes = append(notes, fmt.Sprintf("Part of %s, and of its like in other layers, had to be transposed, "+
			"so it was decoded and kept at 8 bits or more.", weights.dense[i].parts[0].tensor.Name))
	}
	return notes
}

// storedAt returns how the pack stores a weight when plain ones go to a width. It stays plain if no group divides its rows.
func (w weight) storedAt(bits int) Matrix {
	m := w.wanted()
	if m.Quantized() {
		return m
	}
	if w.losesCodes() {
		bits = 8
	}
	for _, group := range []int{64, 32} {
		if bits != 0 && m.Cols%group == 0 {
			m.Bits, m.Group = bits, group
			break
		}
	}
	return m
}
