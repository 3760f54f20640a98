package storage

import (
	"context"
	"fmt"
	"io"
	"slices"

	"sluice/storage/internal/checkpoint"
)

// stream reads a list of regions in turn, with one request for each stretch of them that has no gap.
type stream struct {
	source  checkpoint.Source
	regions []region      // that are still to be read
	body    io.ReadCloser // nil between stretches
	shared  []byte        // the end of the last region, where the next one starts within it
}

// follows reports whether a region starts within another or right after it, and ends no sooner.
func (r region) follows(last region) bool {
	return r.tensor.File == last.tensor.File && last.offset <= r.offset && r.offset <= last.end() && last.end() <= r.end()
}

// next fills data, which has the length of the next region.
func (s *stream) next(ctx context.Context, data []byte) (err error) {
	current := s.regions[0]
	if s.body == nil {
		last := 0
		for last+1 < len(s.regions) && s.regions[last+1].follows(s.regions[last]) {
			last++
		}
		if s.body, err = s.source.OpenRange(ctx, current.tensor.File, current.offset, s.regions[last].end()-current.offset); err != nil {
			return err
		}
	}
	if _, err := io.ReadFull(s.body, data[copy(data, s.shared):]); err != nil {
		return fmt.Errorf("reading %s: %w", current.tensor.File, err)
	}
	if s.regions = s.regions[1:]; len(s.regions) > 0 && s.regions[0].follows(current) {
		s.shared = slices.Clone(data[s.regions[0].offset-current.offset:])
	} else {
		s.close()
	}
	return nil
}

func (s *stream) close() {
	if s.body != nil {
		s.body.Close()
	}
	s.body, s.shared = nil, nil
}
