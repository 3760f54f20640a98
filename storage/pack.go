package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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

	dense   map[string]record
	experts map[int]expertRecords
	tables  map[string]*openTable
	reader  uncached.Reader

	documents map[string][]byte // of a preview, which has no folder

	closing sync.RWMutex     // reads share it, so that no descriptor is closed under one
	files   []*uncached.File // as in weightFiles; nil once closed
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
}

func (e expertRecords) record(expert int) record {
	return record{e.file, int64(expert) * RecordSize(e.sizes), e.sizes, e.checksums[expert]}
}

func corrupt(model string, cause error) error {
	return fmt.Errorf("model %q is %w (%w): remove it (`sluice remove %s`), then import it again", model, ErrCorrupt, cause, model)
}

// inspectPack reads a pack's manifest and checks that every file is there at its full size.
func inspectPack(dir string) (*Manifest, error) {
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
	files := manifest.weightFiles()
	for _, file := range manifest.Files {
		files = append(files, weightFile{file.Name, file.Size})
	}
	for _, file := range files {
		info, err := os.Stat(filepath.Join(dir, file.name))
		if err != nil {
			return nil, readFailure(name, file.name, err)
		}
		if info.Size() != file.size {
			return nil, corrupt(name, fmt.Errorf("%s has %d bytes instead of %d", file.name, info.Size(), file.size))
		}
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

func openPack(dir string) (*Pack, error) {
	manifest, err := inspectPack(dir)
	if err != nil {
		return nil, err
	}
	p := &Pack{
		Manifest: *manifest, Name: filepath.Base(dir), Dir: dir,
		dense: map[string]record{}, experts: map[int]expertRecords{}, tables: map[string]*openTable{},
	}
	for _, dense := range p.Dense {
		p.dense[dense.Name] = record{0, dense.Offset, dense.PartSizes(), dense.Checksum}
	}
	for i, layer := range p.Experts {
		p.experts[layer.Layer] = expertRecords{1 + i, layer.PartSizes(), layer.Checksums}
	}
	for i := range p.Tables {
		p.tables[p.Tables[i].Name] = newOpenTable(&p.Tables[i], 1+len(p.Experts)+i)
	}
	for _, weights := range p.weightFiles() {
		file, err := uncached.Open(filepath.Join(dir, weights.name), os.O_RDONLY)
		if err != nil {
			p.Close()
			return nil, readFailure(p.Name, weights.name, err)
		}
		p.files = append(p.files, file)
	}
	return p, nil
}

// Close waits for the reads in progress. Later reads of weights fail with [fs.ErrClosed].
func (p *Pack) Close() error {
	p.closing.Lock()
	defer p.closing.Unlock()
	var err error
	for _, file := range p.files {
		err = errors.Join(err, file.Close())
	}
	p.files, p.documents = nil, nil
	p.reader.Release()
	return err
}

// Reachable reports whether the open files can still be read. They cannot once their disk was unplugged, even if it is back.
func (p *Pack) Reachable() bool { return p.readAt(0, 0, [][]byte{make([]byte, 1)}) == nil }

// Bytes returns the size of the pack's weights, config, tokenizer and template.
func (p *Pack) Bytes() int64 { return p.bytes() }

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
	records := p.experts[layer]
	if expert < 0 || expert >= len(records.checksums) {
		return corrupt(p.Name, fmt.Errorf("it has no %s", expertName(layer, expert)))
	}
	if err := p.read(records.record(expert), parts); err != nil {
		return readFailure(p.Name, expertName(layer, expert), err)
	}
	return nil
}

func expertName(layer, expert int) string { return fmt.Sprintf("expert %d of layer %d", expert, layer) }

func (p *Pack) read(r record, parts [][]byte) error {
	if !slices.EqualFunc(parts, r.sizes, func(part []byte, size int64) bool { return int64(len(part)) == size }) {
		panic(fmt.Sprintf("storage: the parts to read into must have the sizes %v", r.sizes))
	}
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
