package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sluice/storage/internal/hub"
)

const (
	tinyRepo     = "Owner/Tiny-MoE"
	firstCommit  = "1111111111111111111111111111111111111111"
	secondCommit = "2222222222222222222222222222222222222222"
)

// fakeHub serves one repository as the hub does: the API on one host, and the weights by a redirect to another.
type fakeHub struct {
	t        *testing.T
	files    folder
	api, cdn *httptest.Server
	settings hub.Settings

	mu        sync.Mutex // guards the rest
	commit    string
	intercept func(http.ResponseWriter, *http.Request) (handled bool)
	ranges    [][2]int64 // that the second host was asked for
}

func newFakeHub(t *testing.T, files folder) *fakeHub {
	h := &fakeHub{t: t, files: files, commit: firstCommit}
	h.api, h.cdn = h.serve(h.serveAPI), h.serve(h.serveWeights)
	h.settings = hub.Settings{
		Endpoint: h.api.URL, CacheDir: t.TempDir(), Retries: 3, RetryWait: time.Millisecond, Stall: time.Minute,
	}
	return h
}

func (h *fakeHub) library() *Library {
	library := NewLibrary(h.t.TempDir())
	library.hubSettings = func() hub.Settings { return h.settings }
	return library
}

func (h *fakeHub) serve(handler func(w http.ResponseWriter, r *http.Request, commit string)) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		intercept, commit := h.intercept, h.commit
		h.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			handler(w, r, commit)
		}
	}))
	h.t.Cleanup(server.Close)
	return server
}

func (h *fakeHub) change(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *fakeHub) serveAPI(w http.ResponseWriter, r *http.Request, commit string) {
	name, isFile := strings.CutPrefix(r.URL.Path, "/"+tinyRepo+"/resolve/"+commit+"/")
	switch api := strings.TrimPrefix(r.URL.EscapedPath(), "/api/models/"+tinyRepo); {
	case api == "/revision/main", api == "/revision/refs%2Fpr%2F1":
		fmt.Fprintf(w, `{"sha": %q}`, commit)
	case strings.HasPrefix(api, "/revision/"):
		w.Header().Set("X-Error-Code", "RevisionNotFound")
		w.WriteHeader(http.StatusNotFound)
	case api == "/tree/"+commit: // one file a page
		names := slices.Sorted(maps.Keys(h.files))
		page, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
		if page+1 < len(names) {
			w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?cursor=%d>; rel="next"`, r.Host, r.URL.Path, page+1))
		}
		fmt.Fprintf(w, `[{"type": "file", "path": %q, "size": %d}]`, names[page], len(h.files[names[page]]))
	case isFile && strings.HasSuffix(name, ".safetensors"):
		http.Redirect(w, r, h.cdn.URL+"/"+name, http.StatusFound)
	case isFile:
		_, _ = w.Write(h.files[name])
	default:
		http.NotFound(w, r)
	}
}

func (h *fakeHub) serveWeights(w http.ResponseWriter, r *http.Request, _ string) {
	first, last := rangeOf(r)
	h.change(func() { h.ranges = append(h.ranges, [2]int64{first, last}) })
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(h.files[r.URL.Path[1:]]))
}

func rangeOf(r *http.Request) (first, last int64) {
	_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last)
	return first, last
}

// takeTraffic returns the requests for weights since the last call, and their bytes.
func (h *fakeHub) takeTraffic() (requests int, size int64) {
	h.change(func() {
		for _, r := range h.ranges {
			size += r[1] - r[0] + 1
		}
		requests, h.ranges = len(h.ranges), nil
	})
	return requests, size
}

// truncateWeights makes the first few long transfers end after some bytes, by calling end.
func (h *fakeHub) truncateWeights(times, after int64, end func(*http.Request)) {
	var count atomic.Int64
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		first, last := rangeOf(r)
		data := h.files[r.URL.Path[1:]]
		if data == nil || last-first < 50000 || count.Add(1) > times {
			return false
		}
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, len(data)))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = w.Write(data[first : first+after])
		w.(http.Flusher).Flush()
		end(r)
		return true
	}
}

func hangUp(*http.Request) { panic(http.ErrAbortHandler) }

func wantNote(t *testing.T, notes []string, phrase string) {
	t.Helper()
	if len(notes) != 1 || !strings.Contains(notes[0], phrase) {
		t.Errorf("notes %q; want one with %q", notes, phrase)
	}
}

func TestDownloadReadsEachByteOnceInFewRequests(t *testing.T) {
	_, want := plainPack(t)
	h := newFakeHub(t, newModel(tiny, BF16).shardedFiles())
	for _, source := range []string{tinyRepo, h.api.URL + "/" + tinyRepo + "/tree/refs%2Fpr%2F1"} {
		got, _ := mustImport(t, h.library(), source, ImportOptions{})
		wantSameWeights(t, got, want)
		if got.Name != "tiny-moe" || got.Source != tinyRepo {
			t.Errorf("imported %q from %q", got.Name, got.Source)
		}
		requests, size := h.takeTraffic()
		if most := int64(len(h.files[firstShard]) + len(h.files[secondShard]) + 100); requests > 6 || size > most {
			t.Errorf("%d requests for %d bytes; want 3 a shard, for at most %d", requests, size, most)
		}
	}
	if tree := readTree(t, h.settings.CacheDir); len(tree) > 0 {
		t.Error("the download wrote to the cache")
	}
}

func TestTokenGoesToTheEndpointAlone(t *testing.T) {
	h := newFakeHub(t, newModel(tiny, BF16).files())
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		token, atEndpoint := r.Header.Get("Authorization"), "http://"+r.Host == h.api.URL
		if !atEndpoint && token != "" {
			t.Error("the token followed a redirect")
		}
		if atEndpoint && token != "Bearer hf_test" {
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusUnauthorized)
			return true
		}
		return false
	}
	_, err := tryImport(t, h.library(), tinyRepo, ImportOptions{})
	wantError(t, err, "gated", "HF_TOKEN", h.api.URL+"/"+tinyRepo)
	h.settings.Token = "hf_test"
	mustImport(t, h.library(), tinyRepo, ImportOptions{})
}

func TestHubRefusals(t *testing.T) {
	h := newFakeHub(t, newModel(tiny, BF16).files())
	_, err := tryImport(t, h.library(), "Owner/Misspelt", ImportOptions{})
	wantError(t, err, "Owner/Misspelt", "check the spelling")
	_, err = tryImport(t, h.library(), h.api.URL+"/"+tinyRepo+"/tree/v9", ImportOptions{})
	wantError(t, err, `no revision "v9"`)

	h.change(func() {
		h.intercept = func(_ http.ResponseWriter, r *http.Request) bool { r.Header.Del("Range"); return false }
	})
	_, err = tryImport(t, h.library(), tinyRepo, ImportOptions{})
	wantError(t, err, "range requests")
}

func TestDownloadOutlastsPassingFaults(t *testing.T) {
	_, want := plainPack(t)
	for name, arrange := range map[string]func(*fakeHub){
		"broken": func(h *fakeHub) { h.truncateWeights(3, 30001, hangUp) },
		"stalled": func(h *fakeHub) {
			h.settings.Stall = 500 * time.Millisecond
			h.truncateWeights(1, 777, func(r *http.Request) { <-r.Context().Done() })
		},
		"overloaded": func(h *fakeHub) {
			var count atomic.Int64
			h.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
				status := []int{http.StatusServiceUnavailable, http.StatusTooManyRequests, 0, 0, 0}[count.Add(1)%5]
				if status != 0 {
					w.WriteHeader(status)
				}
				return status != 0
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t, newModel(tiny, BF16).files())
			arrange(h)
			got, _ := mustImport(t, h.library(), tinyRepo, ImportOptions{})
			wantSameWeights(t, got, want)
		})
	}
}

func TestDownloadGivesUpAndSaysHowToResume(t *testing.T) {
	h := newFakeHub(t, newModel(tiny, BF16).files())
	h.truncateWeights(1000, 20000, hangUp)
	library := h.library()
	_, err := tryImport(t, library, tinyRepo, ImportOptions{})
	wantError(t, err, "broke 4 times", "import again to resume", "sluice remove tiny-moe")
	wantNames(t, library.Unfinished, "tiny-moe")
	check(t, library.Remove("tiny-moe"))
	if tree := readTree(t, library.dir); len(tree) > 0 {
		t.Errorf("%d files were left", len(tree))
	}
}

// cancelHalfway leaves half a download in a new library.
func (h *fakeHub) cancelHalfway() *Library { return h.cancelHalfwayWith(describeTiny) }

func (h *fakeHub) cancelHalfwayWith(describe func([]byte) (*Blueprint, error)) *Library {
	library := h.library()
	ctx, cancel := context.WithCancel(h.t.Context())
	defer cancel()
	_, err := library.Import(ctx, tinyRepo, ImportOptions{Describe: describe, Progress: func(p Progress) {
		if p.Done > p.Total/2 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) {
		h.t.Fatalf("got %v; want a cancellation", err)
	}
	h.takeTraffic()
	return library
}

func TestCancelledDownloadFetchesOnlyTheRest(t *testing.T) {
	_, want := plainPack(t)
	h := newFakeHub(t, newModel(tiny, BF16).files())
	library := h.cancelHalfway()

	h.settings.Offline = true // an attempt that gets nowhere loses nothing
	_, err := tryImport(t, library, tinyRepo, ImportOptions{})
	wantError(t, err, "HF_HUB_OFFLINE")
	h.settings.Offline = false

	got, notes := mustImport(t, library, tinyRepo, ImportOptions{})
	wantSameWeights(t, got, want)
	wantNote(t, notes, "Resumed")
	if _, size := h.takeTraffic(); size > int64(len(h.files["model.safetensors"]))*55/100 {
		t.Errorf("fetched %d of %d bytes again", size, len(h.files["model.safetensors"]))
	}
}

func TestResumeTrustsNothingThatACrashCouldTear(t *testing.T) {
	_, want := plainPack(t)
	h := newFakeHub(t, newModel(tiny, BF16).files())
	library := h.cancelHalfway()
	stage := library.stagingDir("tiny-moe")
	flipByte(t, filepath.Join(stage, "tiny-moe", expertFile(0)), 5)
	check(t, os.Remove(filepath.Join(stage, "tiny-moe", denseFile)))
	journal := readTree(t, stage)[journalFile]
	folder{journalFile: append(journal, bytes.Repeat([]byte{0xff}, journalEntryBytes+5)...)}.writeTo(t, stage)

	got, notes := mustImport(t, library, tinyRepo, ImportOptions{})
	wantSameWeights(t, got, want)
	wantNote(t, notes, "Resumed")
}

func TestResumeStartsAfreshForOtherWork(t *testing.T) {
	h := newFakeHub(t, newModel(tiny, BF16).files())
	_, notes := mustImport(t, h.cancelHalfway(), tinyRepo, ImportOptions{Quantize: "8"})
	wantNote(t, notes, "Discarded")

	library := h.cancelHalfway()
	h.change(func() { h.commit = secondCommit })
	_, notes = mustImport(t, library, tinyRepo, ImportOptions{})
	wantNote(t, notes, "Discarded")
}

func TestCachedFilesOfTheSameCommitAreNotFetched(t *testing.T) {
	_, want := plainPack(t)
	h := newFakeHub(t, newModel(tiny, BF16).shardedFiles())
	writeCache(t, h.settings.CacheDir, firstCommit, folder{firstShard: h.files[firstShard]})
	writeCache(t, h.settings.CacheDir, secondCommit, folder{secondShard: make([]byte, len(h.files[secondShard]))})
	got, _ := mustImport(t, h.library(), tinyRepo, ImportOptions{})
	wantSameWeights(t, got, want)
	if requests, _ := h.takeTraffic(); requests != 3 {
		t.Errorf("%d requests; want the 3 of one shard", requests)
	}
}

func TestCompleteSnapshotStandsInForTheHub(t *testing.T) {
	h := newFakeHub(t, newModel(tiny, BF16).shardedFiles())
	h.intercept = func(_ http.ResponseWriter, r *http.Request) bool { hangUp(r); return true }
	snapshot := writeCache(t, h.settings.CacheDir, firstCommit, h.files)
	for _, h.settings.Offline = range []bool{true, false} {
		_, notes := mustImport(t, h.library(), tinyRepo, ImportOptions{})
		wantNote(t, notes, "Hugging Face cache")
	}
	check(t, os.Remove(filepath.Join(snapshot, secondShard)))
	_, err := tryImport(t, h.library(), tinyRepo, ImportOptions{})
	wantError(t, err, "cannot be reached", "no complete copy")
}
