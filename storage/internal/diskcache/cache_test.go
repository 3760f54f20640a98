package diskcache

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"testing"

	"sluice/storage/internal/uncached"
)

const recordSize = 2 * uncached.Alignment

// pack plays a model of two layers of ten experts, whose records have two parts that spell their keys.
type pack struct {
	*Cache
	reader uncached.Reader
}

func open(t *testing.T, folder, digest string, records int64, free uint64) *pack {
	cache, err := Open(Options{
		Folder: folder, Digest: digest, Layers: []Layer{{10, recordSize}, {10, recordSize}}, Cap: records * recordSize,
		FreeBytes: func(string) (uint64, error) { return free, nil }, BeforeWrite: func(string) error { return nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cache.Close)
	return &pack{Cache: cache}
}

func (p *pack) hits(expert int) bool {
	key := Key{expert / 10, expert % 10}
	want := [][]byte{bytes.Repeat([]byte{byte(expert)}, 100), {byte(expert), 1}}
	got := [][]byte{make([]byte, 100), make([]byte, 2)}
	if p.Read(&p.reader, key, got, func() bool { return bytes.Equal(got[0], want[0]) && bytes.Equal(got[1], want[1]) }) {
		return true
	}
	p.Offer(key, want)
	return false
}

// scan reads experts in order, and counts the hits.
func (p *pack) scan(from, to int) (hits int) {
	for expert := from; expert < to; expert++ {
		if p.hits(expert) {
			hits++
		}
		p.Flush()
	}
	return hits
}

func TestAScanDoesNotFlushTheCacheButANewHabitDoes(t *testing.T) {
	p := open(t, t.TempDir(), "a", 5, 1<<40)
	p.scan(0, 20)
	for round := range 40 {
		if hits := p.scan(0, 20); hits != 5 {
			t.Fatalf("scan %d had %d hits", round, hits)
		}
	}
	for range 10 {
		p.scan(10, 15)
	}
	if hits := p.scan(10, 15); hits != 5 {
		t.Errorf("the new favourites had %d hits", hits)
	}
}

func TestTheCapCoversEveryPackAndOthersGoFirst(t *testing.T) {
	folder := t.TempDir()
	open(t, folder, "a", 10, 1<<40).scan(0, 8)
	b := open(t, folder, "b", 10, 1<<40)
	if b.scan(0, 6); b.Bytes() != 6*recordSize || Bytes(folder) != 10*recordSize {
		t.Errorf("the second pack has %d bytes of %d", b.Bytes(), Bytes(folder))
	}
	if hits := open(t, folder, "b", 3, 1<<40).scan(0, 6); hits != 3 || Bytes(folder) != 3*recordSize {
		t.Errorf("under a lower cap there were %d hits, and %d bytes", hits, Bytes(folder))
	}
}

func TestRoomThatAnotherProcessFreesIsUsed(t *testing.T) {
	folder := t.TempDir()
	open(t, folder, "a", 10, 1<<40).scan(0, 10)
	b := open(t, folder, "b", 10, 1<<40)
	if err := In(folder, "a").Remove(); err != nil {
		t.Fatal(err)
	}
	if b.scan(0, 12); Bytes(folder) != 10*recordSize {
		t.Errorf("the cache holds %d records, and has room for 10", Bytes(folder)/recordSize)
	}
}

func TestANearlyFullDiskIsLeftAlone(t *testing.T) {
	folder := t.TempDir()
	p := open(t, folder, "a", 10, spareDiskBytes)
	if p.scan(0, 5); Bytes(folder) > 0 || p.Problem() == nil {
		t.Errorf("%d bytes were written, and the problem is %v", Bytes(folder), p.Problem())
	}
}

func TestConcurrentUseKeepsTheCapAndTheCount(t *testing.T) {
	folder := t.TempDir()
	p := open(t, folder, "a", 6, 1<<40)
	var readers sync.WaitGroup
	for seed := range uint64(8) {
		readers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for i := range 300 {
				p.hits((i/20 + random.IntN(5)) % 20)
			}
		})
	}
	readers.Wait()
	if p.Flush(); Bytes(folder) != p.bytes || p.bytes > 6*recordSize || p.bytes == 0 {
		t.Errorf("the folder has %d bytes, and the cache counts %d", Bytes(folder), p.bytes)
	}
}
