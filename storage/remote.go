package storage

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"

	"sluice/storage/internal/remote"
)

// A remote pack is one that has remote.json, and may therefore lack experts. Each of its layers has the first of
//
//	experts-NNN.bin     every expert, as in any pack
//	kept-NNN.bin        as many as its size says, in keptOrder
//	neither
//
// and perhaps fetching-NNN.bin, which takes the place of one of these by a rename once it is whole. So the files say
// what is here, whenever the process is killed.
const (
	remoteFile    = "remote.json"
	remoteVersion = 1
	keptPrefix    = "kept-"

	// MaxSources bounds the connections, which come out of the budget.
	MaxSources = 8
)

func keptFile(layer int) string     { return fmt.Sprintf(keptPrefix+"%03d.bin", layer) }
func fetchingFile(layer int) string { return fmt.Sprintf("fetching-%03d.bin", layer) }

type (
	// Source is the folder of a pack on a server, and what it takes to read there.
	Source = remote.Source
	// Access holds a source's credentials, which are never written into a pack.
	Access = remote.Access
	// SourceStatus is how a source has done.
	SourceStatus = remote.Status
)

// ParseSource reads the URL of a pack's folder or manifest, and takes the credentials out of it.
func ParseSource(url string) (Source, error) { return remote.Parse(url) }

// AccessFromEnvironment returns the credentials that the user has set for a source of this kind.
func AccessFromEnvironment(source Source) Access {
	if source.IsS3() {
		return Access{S3: remote.S3FromEnvironment()}
	}
	return Access{Key: remote.KeyFromEnvironment()}
}

// Remote says what a pack lacks, and where that is.
type Remote struct {
	Sources []string // URLs without credentials
	Kept    []int    // how many experts are on this disk, for each entry of the manifest's Experts
	Bytes   int64    // of the others
}

type storedRemote struct {
	Version int      `json:"version"`
	Sources []string `json:"sources"`
}

func encodeRemote(sources []string) []byte {
	data, _ := json.Marshal(storedRemote{remoteVersion, sources}) // which cannot fail
	return append(data, '\n')
}

// readSources also reports whether the pack is remote.
func readSources(dir string) (sources []string, isRemote bool, err error) {
	data, err := readAtMost(filepath.Join(dir, remoteFile), 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, true, readFailure(filepath.Base(dir), remoteFile, err)
	}
	var stored storedRemote
	if err = json.Unmarshal(data, &stored); stored.Version > remoteVersion {
		return nil, true, fmt.Errorf("model %q cannot be opened: %w: update Sluice", filepath.Base(dir), errNewerFormat)
	}
	if err == nil && (stored.Version < 1 || len(stored.Sources) > MaxSources || slices.ContainsFunc(stored.Sources, notASource)) {
		err = errors.New("it is not a list of sources")
	}
	if err != nil {
		return nil, true, corrupt(filepath.Base(dir), fmt.Errorf("%s: %w", remoteFile, err))
	}
	return stored.Sources, true, nil
}

// Remains is what can be told of a remote pack however damaged it is.
type Remains struct {
	Sources  []string  // nil if their list is damaged
	Manifest *Manifest // nil if it is damaged
}

// Remains returns nil unless the library has a remote pack of this name.
func (l *Library) Remains(name string) *Remains {
	if !l.Holds(name) {
		return nil
	}
	dir := filepath.Join(l.dir, name)
	sources, isRemote, _ := readSources(dir)
	if !isRemote {
		return nil
	}
	manifest, _ := readManifest(dir)
	return &Remains{sources, manifest}
}

// inspectRemote returns nil for a pack that is not remote.
func inspectRemote(dir string, m *Manifest) (*Remote, error) {
	sources, isRemote, err := readSources(dir)
	if !isRemote || err != nil {
		return nil, err
	}
	return m.remote(sources, func(layer *ExpertLayer) int {
		if _, err := os.Stat(filepath.Join(dir, expertFile(layer.Layer))); err == nil {
			return len(layer.Checksums)
		}
		info, err := os.Stat(filepath.Join(dir, keptFile(layer.Layer)))
		if err != nil {
			return 0
		}
		return int(min(info.Size()/layer.recordSize(), int64(len(layer.Checksums)-1)))
	}), nil
}

func notASource(url string) bool {
	source, err := remote.Parse(url)
	return err != nil || source.Access != Access{}
}

func (m *Manifest) remote(sources []string, kept func(*ExpertLayer) int) *Remote {
	r := &Remote{Sources: sources}
	for i := range m.Experts {
		layer := &m.Experts[i]
		r.Kept = append(r.Kept, kept(layer))
		r.Bytes += int64(len(layer.Checksums)-r.Kept[i]) * layer.recordSize()
	}
	return r
}

// absentBytes is 0 for a pack that is not remote.
func (r *Remote) absentBytes() int64 {
	if r == nil {
		return 0
	}
	return r.Bytes
}

// localFiles is [Manifest.weightFiles] as they are on this disk. A layer that has no file here has no name.
func (m *Manifest) localFiles(r *Remote) []weightFile {
	files := m.weightFiles()
	for i := 0; r != nil && i < len(m.Experts); i++ {
		switch layer := &m.Experts[i]; r.Kept[i] {
		case len(layer.Checksums):
		case 0:
			files[1+i] = weightFile{}
		default:
			files[1+i] = weightFile{keptFile(layer.Layer), int64(r.Kept[i]) * layer.recordSize()}
		}
	}
	return files
}

func (l *ExpertLayer) recordSize() int64 { return RecordSize(l.PartSizes()) }

// share returns how many experts are this many percent of the layer's, rounded up.
func (l *ExpertLayer) share(percent float64) int {
	return int(math.Ceil(float64(len(l.Checksums)) * percent / 100))
}

func checkPercent(percent float64) error {
	if !(percent >= 0 && percent <= 100) {
		return fmt.Errorf("%g%% of the experts cannot be kept: give from 0%% to 100%%", percent)
	}
	return nil
}

// keptOrder returns the experts in a layer's file that holds so many of them. Short of all, they are in the order of
// their numbers with the bits reversed: any first few are spread evenly, and the first half are the even ones.
func keptOrder(kept, count int) []int {
	order := make([]int, count)
	for i := range order {
		order[i] = i
	}
	if kept < count {
		slices.SortFunc(order, func(a, b int) int { return cmp.Compare(bits.Reverse(uint(a)), bits.Reverse(uint(b))) })
	}
	return order[:kept]
}
