package storage

import (
	"bytes"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sluice/storage/internal/remote"
)

// wide has enough experts to keep a part of them, and parts that need padding.
var wide = tinyConfig{ModelType: "tiny", Hidden: 128, Width: 64, Experts: 6, Layers: 2, Vocabulary: 11}

// packServer is a stock web server with one pack, whose answers a test may spoil.
type packServer struct {
	*httptest.Server
	pack *Pack

	lock        sync.Mutex // guards the fields below
	spoil       spoiler
	asked       []string // files
	connections map[string]bool
}

// A spoiler answers in place of a server, which it may call on.
type spoiler func(w http.ResponseWriter, r *http.Request, server http.Handler)

func servedPack(t *testing.T, config tinyConfig) *packServer {
	pack, _ := mustImport(t, testLibrary(t), newModel(config, BF16).files().write(t), ImportOptions{})
	return serve(t, pack)
}

func serve(t *testing.T, pack *Pack) *packServer {
	s, files := &packServer{pack: pack, connections: map[string]bool{}}, http.FileServer(http.Dir(filepath.Dir(pack.Dir)))
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.lock.Lock()
		spoil := s.spoil
		s.asked, s.connections[r.RemoteAddr] = append(s.asked, filepath.Base(r.URL.Path)), true
		s.lock.Unlock()
		if spoil == nil {
			files.ServeHTTP(w, r)
		} else {
			spoil(w, r, files)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *packServer) source() Source { return Source{URL: s.URL + "/" + s.pack.Name} }

// answer changes how the server answers, and forgets what it was asked.
func (s *packServer) answer(spoil spoiler) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.spoil, s.asked = spoil, nil
}

func (s *packServer) requests(prefix string) (count int) {
	s.lock.Lock()
	defer s.lock.Unlock()
	for _, file := range s.asked {
		if strings.HasPrefix(file, prefix) {
			count++
		}
	}
	return count
}

// remoteLibrary does not wait between attempts. No server that works takes as long as its stall time.
func remoteLibrary(t *testing.T) *Library {
	library := testLibrary(t)
	library.replyPatience = remote.Patience{Stall: time.Minute, Attempts: 3}
	library.downloadPatience = library.replyPatience
	library.freeBytes = func(string) (uint64, error) { return 1 << 40, nil }
	return library
}

func importRemote(t *testing.T, library *Library, s *packServer, keep float64) {
	t.Helper()
	_, err := tryImport(t, library, s.source().URL, ImportOptions{Keep: keep})
	check(t, err)
	s.answer(nil)
}

func connected(t *testing.T, library *Library, o RemoteOptions, servers ...*packServer) *Pack {
	t.Helper()
	pack, err := library.Open(servers[0].pack.Name)
	check(t, err)
	t.Cleanup(func() { pack.Close() })
	for _, s := range servers {
		o.Sources = append(o.Sources, s.source())
	}
	check(t, pack.Connect(o))
	return pack
}

func readExpert(pack *Pack, layer, expert int) ([]byte, error) {
	parts := makeParts(pack.Experts[layer].PartSizes())
	err := pack.ReadExpert(layer, expert, parts)
	return bytes.Join(parts, nil), err
}

// wantSameExperts reads each expert once, and returns where they came from.
func wantSameExperts(t *testing.T, got, want *Pack) Tiers {
	t.Helper()
	before := got.Tiers()
	for layer := range want.Experts {
		for expert := range want.Experts[layer].Checksums {
			theirs, _ := readExpert(want, layer, expert)
			if ours, err := readExpert(got, layer, expert); err != nil || !bytes.Equal(ours, theirs) {
				t.Fatalf("%s differs: %v", expertName(layer, expert), err)
			}
		}
	}
	got.FlushCache()
	return got.Tiers().Since(before)
}

func wantReads(t *testing.T, got Tiers, pack, cache, network int64) {
	t.Helper()
	if got.Pack.Reads != pack || got.Cache.Reads != cache || got.Network.Reads != network {
		t.Errorf("the tiers are %+v, want %d, %d and %d reads", got, pack, cache, network)
	}
}

// wantOrdinaryCopy compares the files, which differ only in where and when they say that they were imported.
func wantOrdinaryCopy(t *testing.T, library *Library, want *Pack) {
	t.Helper()
	got, err := library.Open(want.Name)
	check(t, err)
	defer got.Close()
	ours, theirs := readTree(t, got.Dir), readTree(t, want.Dir)
	if ours[manifestFile], theirs[manifestFile] = nil, nil; got.Remote != nil || got.Digest() != want.Digest() || !maps.EqualFunc(ours, theirs, bytes.Equal) {
		t.Errorf("the copy has %v, and %+v", slices.Sorted(maps.Keys(ours)), got.Remote)
	}
}

func TestARemoteImportLeavesTheExpertsThere(t *testing.T) {
	s := servedPack(t, wide)
	for _, spelling := range []string{"", "/", "/manifest.json"} {
		library := remoteLibrary(t)
		s.answer(nil)
		preview, err := library.Preview(t.Context(), s.source().URL+spelling, ImportOptions{Describe: describeTiny})
		check(t, err)
		var last Progress
		result, err := tryImport(t, library, s.source().URL+spelling, ImportOptions{Progress: func(p Progress) { last = p }})
		check(t, err)
		if s.requests("experts") != 2 { // one byte for the preview, and one for the import
			t.Errorf("experts were asked for %d times", s.requests("experts"))
		}
		pack := connected(t, library, RemoteOptions{}, s)
		onDisk := diskUsage(pack.Dir) - diskUsage(filepath.Join(pack.Dir, manifestFile)) - diskUsage(filepath.Join(pack.Dir, remoteFile))
		if result.Bytes != onDisk || preview.DownloadBytes != onDisk || last.Done != onDisk || last.Total != onDisk {
			t.Errorf("%d bytes came; the preview said %d, the progress %+v and the result %d", onDisk, preview.DownloadBytes, last, result.Bytes)
		}
		if pack.Digest() != s.pack.Digest() || pack.Origin == s.pack.Origin || !slices.Equal(pack.Remote.Sources, []string{s.source().URL}) {
			t.Errorf("the pack is %+v, with %+v", pack.Manifest, pack.Remote)
		}
		check(t, pack.Check(t.Context(), nil))
		wantReads(t, wantSameExperts(t, pack, s.pack), 0, 0, 12)
		_, err = pack.Share()
		wantError(t, err, "--keep 100%")
		check(t, library.Remove(pack.Name))
	}
}

func TestConnectionsAreKeptAlive(t *testing.T) {
	s, library := servedPack(t, wide), remoteLibrary(t)
	importRemote(t, library, s, 0)
	before := len(s.connections)
	if wantSameExperts(t, connected(t, library, RemoteOptions{}, s), s.pack); len(s.connections) > before+2 {
		t.Errorf("12 reads in a row took %d connections", len(s.connections)-before)
	}
}

func TestTheDigestFollowsTheContentAlone(t *testing.T) {
	_, first := plainPack(t)
	_, second := plainPack(t)
	other := first.Manifest
	other.Imported, other.Source = time.Time{}, "elsewhere"
	if first.Origin == second.Origin || first.Digest() != second.Digest() || first.Digest() != other.Digest() {
		t.Error("one checkpoint has two digests")
	}
	other.Experts = slices.Clone(other.Experts)
	if other.Experts[1].Checksums = []uint32{1, 2, 3}; first.Digest() == other.Digest() {
		t.Error("other experts have the same digest")
	}
}

func TestKeptExpertsAreSpreadEvenlyAndGrowInPlace(t *testing.T) {
	for _, count := range []int{1, 5, 32, 60, 512} {
		half := keptOrder((&ExpertLayer{Checksums: make([]uint32, count)}).share(50), count)
		if len(half) != (count+1)/2 || slices.ContainsFunc(half, func(e int) bool { return e%2 == 1 }) {
			t.Errorf("half of %d is %v", count, half)
		}
	}
	if got := keptOrder(5, 32); !slices.Equal(got, []int{0, 16, 8, 24, 4}) { // which packs on disk depend on
		t.Errorf("the first five are %v", got)
	}
}

func TestKeepingMoreFetchesOnlyWhatIsNowhereOnThisDisk(t *testing.T) {
	s, library := servedPack(t, wide), remoteLibrary(t)
	options := RemoteOptions{Sources: []Source{s.source()}, CacheFolder: t.TempDir(), CacheBytes: 1 << 30}
	importRemote(t, library, s, 30)
	running := connected(t, library, RemoteOptions{CacheFolder: options.CacheFolder, CacheBytes: 1 << 30}, s)
	_, err := readExpert(running, 0, 1)
	check(t, err)
	running.FlushCache()

	s.answer(nil)
	check(t, library.Keep(t.Context(), "tiny", 50, options, nil))
	if s.requests("experts") != 2 {
		t.Errorf("one more expert in two layers took %d requests", s.requests("experts"))
	}
	wantReads(t, wantSameExperts(t, connected(t, library, RemoteOptions{}, s), s.pack), 6, 0, 6)
	wantError(t, library.Keep(t.Context(), "tiny", 10, options, nil), "to keep fewer")

	s.answer(nil)
	var last Progress
	check(t, library.Keep(t.Context(), "tiny", 100, options, func(p Progress) { last = p }))
	if s.requests("experts") != 5 || last.Done != last.Total || last.Total != 6*s.pack.Experts[0].recordSize() || CacheBytes(options.CacheFolder) > 0 {
		t.Errorf("the rest took %d requests, ended at %+v and left %d bytes cached", s.requests("experts"), last, CacheBytes(options.CacheFolder))
	}
	wantOrdinaryCopy(t, library, s.pack)
	wantSameExperts(t, running, s.pack) // whose files have all been replaced
}

func TestAPackWithNothingLeftThereIsOrdinary(t *testing.T) {
	dense := wide
	dense.Experts = 0
	for config, keep := range map[tinyConfig]float64{wide: 100, dense: 0} {
		s, library := servedPack(t, config), remoteLibrary(t)
		importRemote(t, library, s, keep)
		wantOrdinaryCopy(t, library, s.pack)
	}
}

func TestARecordOfSeveralChunksIsCopiedAndResumed(t *testing.T) {
	large := small
	large.Vocabulary = 140_001 // codes that end inside the second chunk, off a boundary
	s, library := servedPack(t, large), remoteLibrary(t)
	var wrong atomic.Bool
	s.answer(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasPrefix(r.Header.Get("Range"), "bytes=8388608-") && !wrong.Swap(true) {
			flipping(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
	library.beforeWrite = func(step string) error {
		if step == "sync weights" {
			return os.ErrPermission
		}
		return nil
	}
	_, err := tryImport(t, library, s.source().URL, ImportOptions{Keep: 100})
	if wantError(t, err, "import again to resume"); !wrong.Load() {
		t.Fatal("no record had a second chunk")
	}
	library.beforeWrite = failAt(0)
	s.answer(nil)
	if _, err = tryImport(t, library, s.source().URL, ImportOptions{Keep: 100}); err != nil || s.requests(denseFile) > 0 {
		t.Errorf("resuming asked for dense weights %d times: %v", s.requests(denseFile), err)
	}
	wantOrdinaryCopy(t, library, s.pack)
}

func TestTablesComeWithTheDenseWeights(t *testing.T) {
	files, _, describe := tableModel(160, 700, 3)
	pack, _ := mustImport(t, testLibrary(t), files.write(t), ImportOptions{Describe: describe})
	s, library := serve(t, pack), remoteLibrary(t)
	importRemote(t, library, s, 0)
	ours, got, want := connected(t, library, RemoteOptions{}, s), make([]float32, 160), make([]float32, 160)
	check(t, errors.Join(ours.Check(t.Context(), nil), ours.ReadRows(tableName, []int64{701}, got), pack.ReadRows(tableName, []int64{701}, want)))
	if !slices.Equal(got, want) || s.requests("") > 0 {
		t.Errorf("a row differs, or took %d requests", s.requests(""))
	}
}

func TestADamagedKeptExpertComesFromTheSource(t *testing.T) {
	s, library := servedPack(t, wide), remoteLibrary(t)
	importRemote(t, library, s, 50)
	flipByte(t, filepath.Join(library.dir, "tiny", keptFile(1)), s.pack.Experts[1].recordSize())
	pack := connected(t, library, RemoteOptions{}, s)
	wantReads(t, wantSameExperts(t, pack, s.pack), 5, 0, 7)
	wantCorrupt(t, pack.Check(t.Context(), nil), "experts [4] of layer 1")
}

func TestABadListOfSourcesIsRefused(t *testing.T) {
	s, library := servedPack(t, small), remoteLibrary(t)
	importRemote(t, library, s, 0)
	for content, mention := range map[string]string{
		`{"version":2}`: "update Sluice", `{"version":1,"sources":["file:///etc"]}`: "not a list of sources", `{`: "damaged",
	} {
		check(t, os.WriteFile(filepath.Join(library.dir, "tiny", remoteFile), []byte(content), 0o644))
		_, err := library.Open("tiny")
		wantError(t, err, mention)
	}
	check(t, library.Remove("tiny"))
}
