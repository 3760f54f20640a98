package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"sluice/storage/internal/uncached"
)

// ReadBufferBytes is the most memory that one concurrent read takes besides its parts. It is mapped only when a part
// is not aligned, and is kept for later reads until the pack is closed.
const ReadBufferBytes = uncached.BounceBytes

// ErrCorrupt marks a pack whose files do not match its manifest.
var ErrCorrupt = errors.New("damaged")

var errChecksum = errors.New("wrong checksum")

// Pack is an open model. It is safe for concurrent use, and its Manifest must not be changed.
type Pack struct {
	Manifest
	Name string
	// Dir is the pack's folder, whose base is Name. Another process can open even a staged pack, during its trial,
	// with NewLibrary(filepath.Dir(Dir)).Open(Name).
	Dir string
	// Remote is nil unless the pack came from a server that still has some of its experts.
	Remote *Remote

	library *Library
	tiers   tiers
	dense   map[string]record
	experts map[int]expertRecords
	tables  map[string]*openTable
	reader  uncached.Reader

	documents map[string][]byte // of a preview, which has no folder

	closing sync.RWMutex     // reads share it, so that no descriptor is closed under one
	files   []*uncached.File // as in weightFiles, with nil for a layer that has none here; nil once closed
}

// record is where a dense weight or an expert lies.
type record struct {
	file     int
	offset   int64
	sizes    []int64
	checksum uint32
}

type expertRecords struct {
	file      int
	sizes     []int64
	checksums []uint32
	places    map[int]int // of the experts in the file; nil if it has them all
}

// record also reports whether the expert is on this disk.
func (e expertRecords) record(expert int) (record, bool) {
	place, here := expert, true
	if e.places != nil {
		place, here = e.places[expert]
	}
	return record{e.file, int64(place) * RecordSize(e.sizes), e.sizes, e.checksums[expert]}, here
}

func corrupt(model string, cause error) error {
	return fmt.Errorf("model %q is %w (%w): remove it (`sluice remove %s`), then import it again", model, ErrCorrupt, cause, model)
}

// inspectPack reads a pack's manifest and checks that every file that should be there is, at its full size.
func inspectPack(dir string) (*Manifest, *Remote, error) {
	manifest, err := readManifest(dir)
	if err != nil {
		return nil, nil, err
	}
	name := filepath.Base(dir)
	remote, err := inspectRemote(dir, manifest)
	if err != nil {
		return nil, nil, err
	}
	for _, file := range manifest.withDocuments(manifest.localFiles(remote)) {
		if file.name == "" || strings.HasPrefix(file.name, keptPrefix) { // whose size is what it is
			continue
		}
		info, err := os.Stat(filepath.Join(dir, file.name))
		if err != nil {
			return nil, nil, readFailure(name, file.name, err)
		}
		if info.Size() != file.size {
			return nil, nil, corrupt(name, fmt.Errorf("%s has %d bytes instead of %d", file.name, info.Size(), file.size))
		}
	}
	return manifest, remote, nil
}

func readManifest(dir string) (*Manifest, error) {
	name := filepath.Base(dir)
	data, err := readAtMost(filepath.Join(dir, manifestFile), maxManifestBytes)
	if err != nil {
		return nil, readFailure(name, manifestFile, err)
	}
	manifest, err := parseManifest(data)
	if errors.Is(err, errNewerFormat) {
		return nil, fmt.Errorf("model %q cannot be opened: %w: update Sluice, or remove the model and import it again",
			name, err)
	}
	if err != nil {
		return nil, corrupt(name, fmt.Errorf("%s: %w", manifestFile, err))
	}
	return manifest, nil
}

var errTooLarge = errors.New("too large")

func readAtMost(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size() > limit {
		return nil, fmt.Errorf("%w: %d bytes, where %d is the most", errTooLarge, info.Size(), limit)
	}
	return os.ReadFile(path)
}

// readFailure tells damage, which importing again cures, from trouble such as a permission or an unplugged disk.
func readFailure(model, what string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist): // not wrapped: to a caller of ReadFile it would mean a file the pack never had
		return corrupt(model, fmt.Errorf("%s is missing", what))
	case errors.Is(err, io.ErrUnexpectedEOF):
		return corrupt(model, fmt.Errorf("%s is cut short", what))
	case errors.Is(err, errChecksum), errors.Is(err, errTooLarge):
		return corrupt(model, fmt.Errorf("%s: %w", what, err))
	}
	return fmt.Errorf("model %q: cannot read %s (%w): check the disk and the folder's permissions", model, what, err)
}

func (l *Library) openPack(dir string) (*Pack, error) {
	manifest, remote, err := inspectPack(dir)
	if err != nil {
		return nil, err
	}
	p := &Pack{
		Manifest: *manifest, Name: filepath.Base(dir), Dir: dir, Remote: remote, library: l,
		dense: map[string]record{}, experts: map[int]expertRecords{}, tables: map[string]*openTable{},
	}
	for _, dense := range p.Dense {
		p.dense[dense.Name] = record{0, dense.Offset, dense.PartSizes(), dense.Checksum}
	}
	for i := range p.Tables {
		p.tables[p.Tables[i].Name] = newOpenTable(&p.Tables[i], 1+len(p.Experts)+i)
	}
	for i, weights := range p.localFiles(remote) {
		var file *uncached.File
		if weights.name != "" {
			file, err = uncached.Open(filepath.Join(dir, weights.name), os.O_RDONLY)
		}
		if errors.Is(err, fs.ErrNotExist) && strings.HasPrefix(weights.name, keptPrefix) { // the whole layer has just come
			remote.Kept[i-1], err = 0, nil
		}
		if err != nil {
			p.Close()
			return nil, readFailure(p.Name, weights.name, err)
		}
		p.files = append(p.files, file)
	}
	for i, layer := range p.Experts {
		records := expertRecords{file: 1 + i, sizes: layer.PartSizes(), checksums: layer.Checksums}
		if kept := p.kept(i); kept < len(layer.Checksums) {
			records.places = map[int]int{}
			for place, expert := range keptOrder(kept, len(layer.Checksums)) {
				records.places[expert] = place
			}
		}
		p.experts[layer.Layer] = records
	}
	return p, nil
}

// Close waits for the reads in progress. Later reads of weights fail with [fs.ErrClosed].
func (p *Pack) Close() error {
	p.closing.Lock()
	defer p.closing.Unlock()
	var err error
	for _, file := range p.files {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	if p.files != nil {
		p.tiers.close()
	}
	p.files, p.documents = nil, nil
	p.reader.Release()
	return err
}

// Reachable reports whether the open files can still be read. They cannot once their disk was unplugged, even if it is back.
func (p *Pack) Reachable() bool { return p.readAt(0, 0, [][]byte{make([]byte, 1)}) == nil }

// Bytes returns the size of the pack's weights, config, tokenizer and template.
func (p *Pack) Bytes() int64 { return p.bytes() }

// RemoteBytes returns how many of those are not on this disk.
func (p *Pack) RemoteBytes() int64 { return p.Remote.absentBytes() }

// ReadFile returns a config, tokenizer or template file, or [fs.ErrNotExist] if the model came without it.
// The text has no byte order mark, its lines end in LF, and encoding/json accepts the JSON files.
func (p *Pack) ReadFile(name string) ([]byte, error) {
	i := slices.IndexFunc(p.Files, func(file File) bool { return file.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("model %q has no %s: %w", p.Name, name, fs.ErrNotExist)
	}
	data, err := p.readFile(p.Files[i])
	if err != nil {
		return nil, readFailure(p.Name, name, err)
	}
	return data, nil
}

func (p *Pack) readFile(file File) ([]byte, error) {
	if p.Dir == "" {
		p.closing.RLock()
		defer p.closing.RUnlock()
		if p.documents == nil {
			return nil, fs.ErrClosed
		}
		return slices.Clone(p.documents[file.Name]), nil
	}
	data, err := readAtMost(filepath.Join(p.Dir, file.Name), file.Size)
	if err == nil && checksum(data) != file.Checksum {
		return nil, errChecksum
	}
	return data, err
}

// ReadDense reads a dense weight into parts, whose lengths are its [Matrix.PartSizes]. See [Pack.ReadExpert].
func (p *Pack) ReadDense(name string, parts [][]byte) error {
	record, exists := p.dense[name]
	if !exists {
		return corrupt(p.Name, fmt.Errorf("it has no weight %s", name))
	}
	if err := p.read(record, parts); err != nil {
		return readFailure(p.Name, name, err)
	}
	return nil
}

// ReadExpert reads one expert into parts, whose lengths are its [Expert.PartSizes], and verifies its checksum.
// After an error the parts hold nothing of use.
//
// A part that starts on [Alignment] is read in place, and its spare capacity up to Align(len) may be overwritten.
// A part that does not, and a tail without that capacity, is copied from a buffer.
func (p *Pack) ReadExpert(layer, expert int, parts [][]byte) error {
	return p.ReadExpertContext(context.Background(), layer, expert, parts)
}

func expertName(layer, expert int) string { return fmt.Sprintf("expert %d of layer %d", expert, layer) }

func checkParts(parts [][]byte, sizes []int64) {
	if !slices.EqualFunc(parts, sizes, func(part []byte, size int64) bool { return int64(len(part)) == size }) {
		panic(fmt.Sprintf("storage: the parts to read into must have the sizes %v", sizes))
	}
}

func (p *Pack) read(r record, parts [][]byte) error {
	checkParts(parts, r.sizes)
	if err := p.readAt(r.file, r.offset, parts); err != nil {
		return err
	}
	if checksum(parts...) != r.checksum {
		return errChecksum
	}
	return nil
}

func (p *Pack) readAt(file int, offset int64, parts [][]byte) error {
	p.closing.RLock()
	defer p.closing.RUnlock()
	if p.files == nil {
		return fs.ErrClosed
	}
	return p.reader.Read(p.files[file], offset, parts)
}
