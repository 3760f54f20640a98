// Package diskcache keeps the records of remote packs on this disk, under one cap.
//
//	FOLDER/v1-DIGEST/LAYER-EXPERT      a record as it lies in its pack's file; LAYER counts the manifest's expert layers
//
// There is no index and nothing is synced. A file is only a claim, which its reader checks against the manifest, so a
// kill, a full disk or damage costs that record and no more. Any process may read or delete files; only the one that
// has a model loaded writes them.
//
// A prompt reads nearly every expert in turn, which would flush a cache that keeps the latest. So a full cache takes a
// record only in place of one that is asked for less often. Other packs' records go first.
package diskcache

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"sluice/storage/internal/uncached"
)

const (
	// spareDiskBytes is left free for conversations and the rest of the system.
	spareDiskBytes = 1 << 30
	// bufferBytes holds records on their way to the disk, so that their readers need not wait. It holds at least one.
	bufferBytes = 8 << 20
	// margin is how many more uses a record needs to replace another. It keeps equals from wearing the disk.
	margin = 2
	// fadeRounds says when the counts of uses are halved: after this many for each of the pack's records.
	fadeRounds = 16
)

// Layer describes the records of one layer.
type Layer struct {
	Count      int
	RecordSize int64 // a multiple of the alignment
}

// Key names a record. Layer is an index of the cache's layers.
type Key struct{ Layer, Expert int }

// Options say where a cache is and what it may take.
type Options struct {
	Folder, Digest string
	Layers         []Layer
	Cap            int64 // bytes, of all packs together

	FreeBytes   func(dir string) (uint64, error)
	BeforeWrite func(step string) error // lets a test fail or kill
}

type state uint8

const (
	absent state = iota
	writing
	held
)

type entry struct {
	state state
	uses  uint16
}

// other is another pack's folder, and its part of the cache's count.
type other struct {
	dir   string
	bytes int64
}

// Cache is one pack's part of the folder, open for writing. It is safe for concurrent use.
type Cache struct {
	Records
	options Options
	buffers chan []byte // those not in use
	free    func()

	lock    sync.Mutex // guards the fields below
	entries [][]entry  // by Key
	bytes   int64      // of every pack's records, with those being written
	others  []other    // the least recently used first
	toFade  int        // uses
	problem error      // why the last record was not kept, if the disk was the reason
}

func buffersFor(layers []Layer) (count int, size int64) {
	for _, layer := range layers {
		size = max(size, layer.RecordSize)
	}
	return int(min(max(bufferBytes/max(size, 1), 1), 16)), size
}

// MemoryBytes returns the most memory that an open cache takes.
func MemoryBytes(layers []Layer) int64 {
	count, size := buffersFor(layers)
	return int64(count) * size
}

// Open takes stock of the folder, and evicts what is over the cap. A folder that cannot be used holds nothing.
func Open(options Options) (*Cache, error) {
	count, size := buffersFor(options.Layers)
	memory, free, err := uncached.Alloc(count * int(size))
	if err != nil {
		return nil, err
	}
	c := &Cache{Records: In(options.Folder, options.Digest), options: options, buffers: make(chan []byte, count), free: free}
	for buffer := range slices.Chunk(memory, int(size)) {
		c.buffers <- buffer
	}
	for _, layer := range options.Layers {
		c.entries = append(c.entries, make([]entry, layer.Count))
	}
	c.touch()
	Trim(options.Folder, options.Cap)
	c.takeStock()
	return c, nil
}

// Flush waits for the records that are being written. One goroutine at a time may call it.
func (c *Cache) Flush() {
	var taken [][]byte
	for range cap(c.buffers) {
		taken = append(taken, <-c.buffers)
	}
	for _, buffer := range taken {
		c.buffers <- buffer
	}
}

// Close waits for the records that are being written. No other call may be in progress, or follow.
func (c *Cache) Close() {
	c.Flush()
	c.free()
}

// Problem says why the last record could not be kept, or returns nil.
func (c *Cache) Problem() error {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.problem
}

// Read counts a use of a record, and reports whether parts now hold it. One that is not intact is dropped.
func (c *Cache) Read(reader *uncached.Reader, key Key, parts [][]byte, intact func() bool) bool {
	if !c.use(key) {
		return false
	}
	if c.Records.Read(reader, key, parts, intact) {
		return true
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.entry(key).state == held {
		c.evict(key)
	}
	return false
}

func (c *Cache) entry(key Key) *entry { return &c.entries[key.Layer][key.Expert] }

func (c *Cache) use(key Key) (isHeld bool) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.toFade--; c.toFade < 0 {
		for _, layer := range c.entries {
			for i := range layer {
				layer[i].uses /= 2
			}
			c.toFade += fadeRounds * len(layer)
		}
	}
	e := c.entry(key)
	e.uses = min(e.uses, math.MaxUint16-1) + 1
	return e.state == held
}

// Offer keeps a copy of a record if it is worth its room. It waits for the disk only while every buffer is in use.
func (c *Cache) Offer(key Key, parts [][]byte) {
	if !c.admit(key) {
		return
	}
	buffer := <-c.buffers
	record := buffer[:0]
	for _, part := range parts {
		padded := record[len(record):][:uncached.Align(len(part))]
		clear(padded[copy(padded, part):])
		record = record[:len(record)+len(padded)]
	}
	go func() {
		err := c.write(key, record)
		if named, ok := errors.AsType[*fs.PathError](err); ok { // so that one cause reads the same for every record
			err = named.Err
		}
		c.lock.Lock()
		if c.entry(key).state, c.problem = held, err; err != nil {
			c.evict(key)
		}
		c.lock.Unlock()
		c.buffers <- buffer
	}()
}

func (c *Cache) admit(key Key) bool {
	free, err := c.options.FreeBytes(existing(c.options.Folder))
	c.lock.Lock()
	defer c.lock.Unlock()
	size, e, most := c.options.Layers[key.Layer].RecordSize, c.entry(key), c.options.Cap
	if err == nil && free < uint64(spareDiskBytes+size) && c.bytes+size <= most {
		most, c.problem = c.bytes, errors.New("its disk is nearly full")
	}
	if e.state != absent || size > most || !c.makeRoom(most-size, int(e.uses)-margin) {
		return false
	}
	e.state, c.bytes = writing, c.bytes+size
	return true
}

// existing returns a folder, or its parent while it has not been made.
func existing(folder string) string {
	if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
		return filepath.Dir(folder)
	}
	return folder
}

func (c *Cache) write(key Key, record []byte) error {
	if err := os.MkdirAll(c.dir, 0o700); err != nil { // each time, since the cache may have been cleared
		return err
	}
	file, err := uncached.Open(c.path(key), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if err = c.options.BeforeWrite("cache a record"); err == nil {
		err = file.WriteAt(record, 0)
	}
	return cmp.Or(err, file.Close())
}

// makeRoom evicts until at most so many bytes are left, and reports whether it could. It spares this pack's records
// that have more than the given uses.
func (c *Cache) makeRoom(most int64, uses int) bool {
	for c.bytes > most && len(c.others) > 0 {
		oldest := &c.others[0]
		freed, emptied := shrink(oldest.dir, c.bytes-most)
		if emptied { // with whatever another process has deleted
			freed, c.others = oldest.bytes, c.others[1:]
		}
		oldest.bytes, c.bytes = oldest.bytes-freed, c.bytes-freed
	}
	for c.bytes > most {
		victim, least := Key{-1, -1}, uses
		for l, layer := range c.entries {
			for expert, e := range layer {
				if e.state == held && int(e.uses) <= least {
					victim, least = Key{l, expert}, int(e.uses)-1
				}
			}
		}
		if victim.Layer < 0 {
			return false
		}
		c.evict(victim)
	}
	return true
}

func (c *Cache) evict(key Key) {
	_ = os.Remove(c.path(key)) // it may have gone already, and the next stock-taking finds one that would not go
	c.entry(key).state, c.bytes = absent, c.bytes-c.options.Layers[key.Layer].RecordSize
}

// takeStock notes this pack's records, and deletes what a kill has left of any.
func (c *Cache) takeStock() {
	eachFile(c.dir, func(name string, size int64) bool {
		var key Key
		_, err := fmt.Sscanf(name, nameFormat, &key.Layer, &key.Expert)
		if err != nil || key.Layer < 0 || key.Layer >= len(c.entries) || key.Expert < 0 || key.Expert >= len(c.entries[key.Layer]) ||
			size != c.options.Layers[key.Layer].RecordSize || filepath.Base(c.path(key)) != name {
			_ = os.Remove(filepath.Join(c.dir, name))
			return true
		}
		*c.entry(key), c.bytes = entry{state: held, uses: margin}, c.bytes+size
		return true
	})
	for _, dir := range packFolders(c.options.Folder) {
		if dir != c.dir {
			bytes := Records{dir}.Bytes()
			c.others, c.bytes = append(c.others, other{dir, bytes}), c.bytes+bytes
		}
	}
}
