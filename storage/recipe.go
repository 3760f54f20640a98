package storage

import (
	"fmt"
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
	if bits := weights.commonestBits(); bits != 0 {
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
	var counts [9]int
	count := func(weights []weight) {
		for _, w := range weights {
			if w.Quantized() {
				counts[w.Bits] += w.Rows * w.Cols
			}
		}
	}
	count(m.dense)
	for _, layer := range m.experts {
		for _, expert := range layer {
			count(expert[:])
		}
	}
	commonest := 0
	for _, bits := range []int{4, 8, 2, 3, 5, 6} { // a tie goes to a width that the option can name
		if counts[bits] > counts[commonest] {
			commonest = bits
		}
	}
	return commonest
}

// quantizedTo returns how the pack stores a plain matrix at a width. It stays plain if no group divides its rows.
func (m Matrix) quantizedTo(bits int) Matrix {
	for _, group := range []int{64, 32} {
		if bits != 0 && m.Cols%group == 0 {
			m.Bits, m.Group = bits, group
			break
		}
	}
	return m
}
