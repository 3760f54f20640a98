package storage

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"sluice/storage/internal/uncached"
)

// A stacked copy holds a pack's experts as an MLX checkpoint does, for benchmarks to compare the two layouts. It is one
// file without a header, since the manifest gives every offset:
//
//	for each layer, for each part (gate's weights, scales and biases, then up's, then down's):
//	    a tensor [experts, rows, cols], with no padding between experts, padded to Alignment
//
// A safetensors file does not align its tensors, so this is the best case of that layout.

// stackedLayer locates one layer's tensors.
type stackedLayer struct {
	*ExpertLayer
	sizes, starts []int64 // of one expert's parts, and of their tensors
}

func (m *Manifest) stackedLayers() (layers []stackedLayer, bytes int64) {
	for i := range m.Experts {
		layer := stackedLayer{ExpertLayer: &m.Experts[i], sizes: m.Experts[i].PartSizes()}
		for _, size := range layer.sizes {
			layer.starts = append(layer.starts, bytes)
			bytes += Align(size * int64(len(layer.Checksums)))
		}
		layers = append(layers, layer)
	}
	return layers, bytes
}

// Stacked reads experts from a stacked copy. It is safe for concurrent use, but not during Close.
type Stacked struct {
	file    *uncached.File
	layers  map[int]stackedLayer
	readers []uncached.Reader // one for each part, so that a small part never touches much of a bounce buffer
	tails   sync.Pool         // of *[]byte, for slices that are not aligned in the file
}

// OpenStacked opens what [Pack.WriteStacked] wrote.
func (p *Pack) OpenStacked(path string) (*Stacked, error) {
	file, err := uncached.Open(path, os.O_RDONLY)
	if err != nil {
		return nil, fmt.Errorf("opening the stacked copy of %q: %w", p.Name, err)
	}
	s := &Stacked{file: file, layers: map[int]stackedLayer{}}
	s.tails.New = func() any { return new(uncached.Make(2 * Alignment)) }
	layers, _ := p.stackedLayers()
	parts := 0
	for _, layer := range layers {
		s.layers[layer.Layer], parts = layer, max(parts, len(layer.sizes))
	}
	s.readers = make([]uncached.Reader, parts)
	return s, nil
}

// Parts returns the most reads that one expert takes.
func (s *Stacked) Parts() int { return len(s.readers) }

// ReadExpert is [Pack.ReadExpert]. It reads all the parts at once, and sums each as soon as it is in.
func (s *Stacked) ReadExpert(layer, expert int, parts [][]byte) error {
	l, known := s.layers[layer]
	if !known || expert < 0 || expert >= len(l.Checksums) {
		return fmt.Errorf("the stacked copy has no %s", expertName(layer, expert))
	}
	sums, failures := make([]uint32, len(parts)), make([]error, len(parts))
	read := func(i int) {
		failures[i] = s.readPart(&s.readers[i], l.starts[i]+int64(expert)*l.sizes[i], parts[i])
		sums[i] = checksum(parts[i])
	}
	var reads sync.WaitGroup
	for i := 1; i < len(parts); i++ {
		reads.Go(func() { read(i) })
	}
	read(0)
	reads.Wait()

	err, sum := errors.Join(failures...), sums[0]
	for i := 1; i < len(parts); i++ {
		sum = joinChecksums(sum, sums[i], l.sizes[i])
	}
	if err == nil && sum != l.Checksums[expert] {
		err = errChecksum
	}
	if err != nil {
		return fmt.Errorf("the stacked copy's %s: %w", expertName(layer, expert), err)
	}
	return nil
}

// readPart takes one system call. A slice that starts off a boundary lands in the part all the same, and is moved down.
func (s *Stacked) readPart(reader *uncached.Reader, offset int64, part []byte) error {
	skip := int(offset % Alignment)
	if skip == 0 {
		return reader.Read(s.file, offset, [][]byte{part})
	}
	spare := s.tails.Get().(*[]byte)
	defer s.tails.Put(spare)
	body := part[:len(part)/Alignment*Alignment]
	tail := (*spare)[:skip+len(part)-len(body)]
	if err := reader.Read(s.file, offset-int64(skip), [][]byte{body, tail}); err != nil {
		return err
	}
	moved := copy(part, body[min(skip, len(body)):])
	copy(part[moved:], tail[max(skip-len(body), 0):])
	return nil
}

// Close closes the copy.
func (s *Stacked) Close() error {
	for i := range s.readers {
		s.readers[i].Release()
	}
	return s.file.Close()
}
