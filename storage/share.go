package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"sluice/storage/internal/uncached"
)

// Shared is a pack's files, open for others to read. It goes on giving the same bytes if the pack is removed or
// replaced. It is safe for concurrent use.
type Shared struct {
	version string // of all the files together

	closing sync.RWMutex          // reads share it, so that no descriptor is closed under one
	files   map[string]sharedFile // nil once closed
}

type sharedFile struct {
	*uncached.File
	size int64
}

// Share opens the manifest and the files that it lists. They stay open when the pack is closed.
func (p *Pack) Share() (*Shared, error) {
	if p.RemoteBytes() > 0 {
		return nil, fmt.Errorf("model %q cannot be shared, because some of its experts are on another machine: "+
			"make it local first (`sluice remote %[1]s --keep 100%%`)", p.Name)
	}
	s := &Shared{version: fmt.Sprintf("%.32s-%x", p.Digest(), p.Imported.Unix()), files: map[string]sharedFile{}}
	for _, listed := range append(p.allFiles(), weightFile{name: manifestFile}) {
		file, err := uncached.Open(filepath.Join(p.Dir, listed.name), os.O_RDONLY)
		if err == nil {
			listed.size, err = file.Size()
			s.files[listed.name] = sharedFile{file, listed.size}
		}
		if err != nil {
			s.Close()
			return nil, readFailure(p.Name, listed.name, err)
		}
	}
	return s, nil
}

// Open returns a file and its strong ETag, with the quotes, or [fs.ErrNotExist] for a name that is not the pack's.
// The content is read past the page cache, through a buffer of 128 KiB that closing it gives back.
func (s *Shared) Open(name string) (content io.ReadSeekCloser, etag string, err error) {
	s.closing.RLock()
	defer s.closing.RUnlock()
	file, listed := s.files[name]
	switch {
	case s.files == nil:
		return nil, "", fs.ErrClosed
	case !listed:
		return nil, "", fs.ErrNotExist
	}
	readAt := func(memory []byte, offset int64) (int, error) {
		s.closing.RLock()
		defer s.closing.RUnlock()
		if s.files == nil {
			return 0, fs.ErrClosed
		}
		return file.ReadAt(memory, offset)
	}
	return uncached.NewStream(readAt, file.size), fmt.Sprintf(`"%s-%s"`, s.version, name), nil
}

// Close waits for the reads in progress. Later ones fail with [fs.ErrClosed].
func (s *Shared) Close() (err error) {
	s.closing.Lock()
	defer s.closing.Unlock()
	for _, file := range s.files {
		err = errors.Join(err, file.Close())
	}
	s.files = nil
	return err
}
