package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"
	"time"

	"sluice/storage/internal/diskcache"
	"sluice/storage/internal/remote"
)

const (
	// greetingPatience is how long a load waits to hear from its sources. One that is later is still used.
	greetingPatience = 2 * time.Second
	// networkBytes is what the first reads add to a process, besides the connections: code, and the garbage of requests.
	networkBytes = 4 << 20
	// manifestCopies are made to read, parse and digest a source's manifest, as is done when the source fails.
	manifestCopies = 6
)

// Traffic counts experts that were read.
type Traffic struct {
	Reads int64 `json:"reads"`
	Bytes int64 `json:"bytes"` // of weights, without the records' padding
	// Chosen are the reads for a decoded token that chose the expert. The others were for a load, a prompt or a wrong guess.
	Chosen int64 `json:"chosen"`
}

// Tiers divides the experts that were read by where they came from.
type Tiers struct {
	Pack    Traffic `json:"pack"`  // on this disk
	Cache   Traffic `json:"cache"` // likewise
	Network Traffic `json:"network"`
}

// Since returns what has been added to earlier totals.
func (t Tiers) Since(earlier Tiers) Tiers {
	less := func(a, b Traffic) Traffic { return Traffic{a.Reads - b.Reads, a.Bytes - b.Bytes, a.Chosen - b.Chosen} }
	return Tiers{less(t.Pack, earlier.Pack), less(t.Cache, earlier.Cache), less(t.Network, earlier.Network)}
}

type tier = uint32

const (
	packTier tier = iota
	cacheTier
	networkTier
)

type counter struct{ reads, bytes, chosen atomic.Int64 }

func (c *counter) traffic() Traffic { return Traffic{c.reads.Load(), c.bytes.Load(), c.chosen.Load()} }

// tiers is what lies behind a pack's own files.
type tiers struct {
	client *remote.Client // nil until the pack is connected
	cache  *diskcache.Cache
	cached *diskcache.Records // in place of cache, if that is only to be read

	from   [networkTier + 1]counter
	latest [][]atomic.Uint32 // the tier of each expert's last read, by entry of Experts; nil until the pack is connected
}

func (t *tiers) count(records expertRecords, expert int, from tier) {
	t.from[from].reads.Add(1)
	t.from[from].bytes.Add(sum(records.sizes))
	if t.latest != nil {
		t.latest[records.file-1][expert].Store(from)
	}
}

// RemoteOptions say where a remote pack finds the experts that it lacks.
type RemoteOptions struct {
	Sources []Source
	// CacheFolder holds the disk cache of all packs, or is "" for none. CacheBytes is its cap; with 0 it is only read.
	// One process at a time may write it.
	CacheFolder string
	CacheBytes  int64
}

// Connect lets a pack read from its sources and the disk cache. It comes before the first read, at most once, and does
// not use the network yet.
func (p *Pack) Connect(o RemoteOptions) error { return p.connect(o, p.library.replyPatience) }

func (p *Pack) connect(o RemoteOptions, patience remote.Patience) (err error) {
	if len(o.Sources) > MaxSources {
		return fmt.Errorf("model %q would have %d sources: give at most %d", p.Name, len(o.Sources), MaxSources)
	}
	p.tiers.client = p.newClient(o.Sources, patience)
	for _, layer := range p.Experts {
		p.tiers.latest = append(p.tiers.latest, make([]atomic.Uint32, len(layer.Checksums)))
	}
	switch {
	case o.CacheFolder == "" || len(p.Experts) == 0:
	case o.CacheBytes == 0:
		p.tiers.cached = new(diskcache.In(o.CacheFolder, p.Digest()))
	default:
		p.tiers.cache, err = diskcache.Open(diskcache.Options{
			Folder: o.CacheFolder, Digest: p.Digest(), Layers: p.cacheLayers(), Cap: o.CacheBytes,
			FreeBytes: p.library.freeBytes, BeforeWrite: p.library.beforeWrite,
		})
	}
	return err
}

func (m *Manifest) newClient(sources []Source, patience remote.Patience) *remote.Client {
	digest, size := m.identity()
	return remote.NewClient(sources, remote.Identity{
		Limit: min(4*size+64<<10, maxManifestBytes), // room for indentation
		Matches: func(manifest []byte) bool {
			theirs, err := parseManifest(manifest)
			return err == nil && theirs.Digest() == digest
		},
	}, patience)
}

func (m *Manifest) cacheLayers() (layers []diskcache.Layer) {
	for i := range m.Experts {
		layers = append(layers, diskcache.Layer{Count: len(m.Experts[i].Checksums), RecordSize: m.Experts[i].recordSize()})
	}
	return layers
}

// RemoteMemory returns the most memory that reading with these options takes, beyond what the process holds after
// [Pack.Greet].
func (m *Manifest) RemoteMemory(o RemoteOptions) int64 {
	_, manifestBytes := m.identity()
	bytes := networkBytes + int64(len(o.Sources))*(remote.Connections*remote.ConnectionBytes+manifestCopies*manifestBytes)
	if o.CacheFolder != "" && o.CacheBytes > 0 {
		bytes += diskcache.MemoryBytes(m.cacheLayers())
	}
	return bytes
}

// Greet asks each source of a connected pack whether it has that pack, and waits briefly. [Pack.Sources] has the answers.
func (p *Pack) Greet(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, greetingPatience)
	defer cancel()
	p.tiers.client.Examine(ctx)
}

// Examine asks each source whether it has this pack, and says how each answered.
func (p *Pack) Examine(ctx context.Context, sources []Source) ([]SourceStatus, error) {
	client := p.newClient(sources, p.library.downloadPatience)
	defer client.Close()
	client.Examine(ctx)
	return client.Statuses(), ctx.Err()
}

// Sources describes the sources of a connected pack.
func (p *Pack) Sources() []SourceStatus {
	if p.tiers.client == nil {
		return nil
	}
	return p.tiers.client.Statuses()
}

// Tiers counts the experts that have been read since the pack was opened.
func (p *Pack) Tiers() Tiers {
	from := &p.tiers.from
	return Tiers{from[packTier].traffic(), from[cacheTier].traffic(), from[networkTier].traffic()}
}

// CountChosen adds the last read of an expert to its tier's [Traffic.Chosen].
func (p *Pack) CountChosen(layer, expert int) {
	from := packTier
	if p.tiers.latest != nil {
		from = p.tiers.latest[p.experts[layer].file-1][expert].Load()
	}
	p.tiers.from[from].chosen.Add(1)
}

// CacheProblem says why the disk cache could not keep the latest record, or returns nil.
func (p *Pack) CacheProblem() error {
	if p.tiers.cache == nil {
		return nil
	}
	return p.tiers.cache.Problem()
}

// FlushCache waits until the disk cache has written what it has taken. One goroutine at a time may call it.
func (p *Pack) FlushCache() {
	if p.tiers.cache != nil {
		p.tiers.cache.Flush()
	}
}

func (t *tiers) close() {
	if t.client != nil {
		t.client.Close()
	}
	if t.cache != nil {
		t.cache.Close()
	}
}

// ReadExpertContext is [Pack.ReadExpert], which the context cuts short if it is waiting for the network.
//
// It takes the first intact copy: the pack's, the disk cache's, or a source's.
func (p *Pack) ReadExpertContext(ctx context.Context, layer, expert int, parts [][]byte) error {
	records := p.experts[layer]
	if expert < 0 || expert >= len(records.checksums) {
		return corrupt(p.Name, fmt.Errorf("it has no %s", expertName(layer, expert)))
	}
	checkParts(parts, records.sizes)
	if own, here := records.record(expert); here {
		damage := p.read(own, parts)
		if damage == nil {
			p.tiers.count(records, expert, packTier)
			return nil
		}
		if p.tiers.client == nil {
			return readFailure(p.Name, expertName(layer, expert), damage)
		}
	}
	if err := p.readElsewhere(ctx, layer, expert, parts); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("model %q cannot get %s: %w", p.Name, expertName(layer, expert), err))
	}
	return nil
}

func (p *Pack) readElsewhere(ctx context.Context, layer, expert int, parts [][]byte) error {
	p.closing.RLock()
	defer p.closing.RUnlock()
	records, t := p.experts[layer], &p.tiers
	key := diskcache.Key{Layer: records.file - 1, Expert: expert}
	intact := func() bool { return checksum(parts...) == records.checksums[expert] }
	switch {
	case p.files == nil:
		return fs.ErrClosed
	case t.client == nil:
		return errors.New("it is on another machine: make the model local first (`sluice remote NAME --keep 100%`)")
	case t.cache != nil && t.cache.Read(&p.reader, key, parts, intact), t.cached != nil && t.cached.Read(&p.reader, key, parts, intact):
		t.count(records, expert, cacheTier)
		return nil
	}
	size := RecordSize(records.sizes)
	wanted := remote.Range{File: expertFile(layer), FileSize: int64(len(records.checksums)) * size, Offset: int64(expert) * size, Length: size}
	err := t.client.Read(ctx, wanted, func(body io.Reader) error {
		if err := readParts(body, parts); err != nil || intact() {
			return err
		}
		return remote.ErrWrongBytes
	})
	if err != nil {
		return err
	}
	if t.count(records, expert, networkTier); t.cache != nil {
		t.cache.Offer(key, parts)
	}
	return nil
}

// readParts takes a record from a stream, and passes over its padding.
func readParts(record io.Reader, parts [][]byte) error {
	for _, part := range parts {
		if _, err := io.ReadFull(record, part); err != nil {
			return err
		}
		if padding := Align(int64(len(part))) - int64(len(part)); padding > 0 {
			if _, err := io.CopyN(io.Discard, record, padding); err != nil {
				return err
			}
		}
	}
	return nil
}

// CacheBytes returns the disk space that a disk cache takes.
func CacheBytes(folder string) int64 { return diskcache.Bytes(folder) }

// TrimCache deletes records of a disk cache until at most so many bytes are left. A model may be using it.
func TrimCache(folder string, most int64) { diskcache.Trim(folder, most) }

// CachedBytes returns the disk space that this pack's records take in a disk cache.
func (m *Manifest) CachedBytes(folder string) int64 { return diskcache.In(folder, m.Digest()).Bytes() }

// DropCached deletes this pack's records from a disk cache.
func (m *Manifest) DropCached(folder string) error { return diskcache.In(folder, m.Digest()).Remove() }
