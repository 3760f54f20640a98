package prefixes

import (
	"sync"
	"sync/atomic"
	"testing"
)

// A document is 12,000 tokens of Granite: 564 MiB.
const (
	documentEntries = 47
	documentParts   = 24
	partBytes       = 512 << 10
	documentBytes   = documentEntries * documentParts * partBytes
)

// longNames are of the largest size that the engine gives.
var longNames = func() (names [400]string) {
	for number := range names {
		names[number] = name(number) + string(make([]byte, 1060))
	}
	return names
}()

// writeDocument goes layer by layer, as a prefill does, or else entry by entry.
func writeDocument(b testing.TB, s *Store, document int, byLayer bool) {
	data := content("", 0, partBytes)
	for i := range documentEntries * documentParts {
		entry, part := i/documentParts, i%documentParts
		if byLayer {
			entry, part = i%documentEntries, i/documentEntries
		}
		if stored, err := s.Write(longNames[document*100+entry], part, documentParts, int64(document*100-entry), "chat", data); !stored || err != nil {
			b.Fatal(stored, err)
		}
	}
	must(b, s.Rest())
}

func readDocument(b testing.TB, s *Store, document int, buffers [][]byte) {
	var next atomic.Int64
	var readers sync.WaitGroup
	for _, into := range buffers {
		readers.Go(func() {
			for i := int(next.Add(1) - 1); i < documentEntries*documentParts; i = int(next.Add(1) - 1) {
				if err := s.Read(longNames[document*100+i/documentParts], i%documentParts, into); err != nil {
					b.Error(err)
				}
			}
		})
	}
	readers.Wait()
}

var layouts = []struct {
	name      string
	documents int // of which the cap holds one and a half
	byLayer   bool
}{{"by entry", 1, false}, {"by layer", 1, true}, {"evicting", 3, true}}

func BenchmarkWrite(b *testing.B) {
	for _, layout := range layouts {
		b.Run(layout.name, func(b *testing.B) {
			s := open(b, b.TempDir(), documentBytes*3/2)
			b.SetBytes(documentBytes)
			b.ReportAllocs()
			for b.Loop() {
				b.StopTimer()
				must(b, s.Clear())
				for document := range layout.documents - 1 {
					writeDocument(b, s, document, layout.byLayer)
				}
				b.StartTimer()
				writeDocument(b, s, layout.documents, layout.byLayer)
			}
		})
	}
}

func BenchmarkRead(b *testing.B) {
	buffers := [][]byte{make([]byte, partBytes), make([]byte, partBytes), make([]byte, partBytes), make([]byte, partBytes)}
	for _, layout := range layouts {
		b.Run(layout.name, func(b *testing.B) {
			s := open(b, b.TempDir(), documentBytes*3/2)
			for document := range layout.documents {
				writeDocument(b, s, document, layout.byLayer)
			}
			for _, cache := range []string{"cold", "warm"} {
				b.Run(cache, func(b *testing.B) {
					b.SetBytes(documentBytes)
					b.ReportAllocs()
					for b.Loop() {
						if cache == "cold" {
							b.StopTimer()
							must(b, s.Rest())
							b.StartTimer()
						}
						readDocument(b, s, layout.documents-1, buffers)
					}
				})
			}
		})
	}
}

func BenchmarkIndex(b *testing.B) {
	s := open(b, b.TempDir(), 100*megabyte)
	ranks := map[string]int64{}
	for entry := range documentEntries {
		put(b, s, longNames[entry], 0, "chat", 1)
		ranks[longNames[entry]] = int64(entry)
	}
	b.Run("List", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if ids, err := s.List(group); len(ids) != documentEntries {
				b.Fatal(err)
			}
		}
	})
	b.Run("Touch", func(b *testing.B) {
		for b.Loop() {
			for id := range ranks {
				ranks[id] += documentEntries
			}
			must(b, s.Touch("chat", ranks))
		}
	})
}
