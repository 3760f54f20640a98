package storage

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// altered sends the right headers, and then what send makes of the right body.
func altered(send func(w http.ResponseWriter, r *http.Request, body []byte)) spoiler {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		right := httptest.NewRecorder()
		server.ServeHTTP(right, r)
		maps.Copy(w.Header(), right.Header())
		w.WriteHeader(right.Code)
		send(w, r, right.Body.Bytes())
	}
}

var flipping = altered(func(w http.ResponseWriter, _ *http.Request, body []byte) {
	body[0] ^= 1
	_, _ = w.Write(body)
})

func silent(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

func answering(status int) spoiler {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(status) }
}

// only spoils the answers for some files.
func only(prefix string, spoil spoiler) spoiler {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasPrefix(filepath.Base(r.URL.Path), prefix) {
			spoil(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

type serverFault struct {
	name, cause, remedy string
	spoil               spoiler
}

func serverFaults(t *testing.T) []serverFault {
	replacement := func(config tinyConfig, dtype DType) spoiler {
		other, _ := mustImport(t, testLibrary(t), newModel(config, dtype).files().write(t), ImportOptions{})
		return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			http.FileServer(http.Dir(filepath.Dir(other.Dir))).ServeHTTP(w, r)
		}
	}
	return []serverFault{
		{"no ranges", "ignores range requests", "use a server that supports them", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			r.Header.Del("Range")
			server.ServeHTTP(w, r)
		}},
		{"another range", "another range", "use a server", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			r.Header.Set("Range", "bytes=1-9")
			server.ServeHTTP(w, r)
		}},
		{"short body", "short body", "check the network", altered(func(w http.ResponseWriter, _ *http.Request, body []byte) {
			_, _ = w.Write(body[:len(body)/2])
		})},
		{"no body", "short body", "check the network", altered(func(http.ResponseWriter, *http.Request, []byte) {})},
		{"wrong body", "wrong checksum", "sluice check", flipping},
		{"stall", "stalled", "check the network", silent},
		{"stall in the body", "stalled", "check the network", altered(func(w http.ResponseWriter, r *http.Request, body []byte) {
			_, _ = w.Write(body[:len(body)/2])
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		})},
		{"trickle", "stalled", "check the network", altered(func(w http.ResponseWriter, r *http.Request, body []byte) {
			for i := 0; i < len(body) && r.Context().Err() == nil; i++ {
				_, _ = w.Write(body[i : i+1])
				w.(http.Flusher).Flush()
				time.Sleep(5 * time.Millisecond)
			}
		})},
		{"hang-up", "cannot be reached", "check the network", func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }},
		{"overload", "503", "try again", answering(http.StatusServiceUnavailable)},
		{"refusal", "401", "SLUICE_REMOTE_KEY", answering(http.StatusUnauthorized)},
		{"missing file", "has no ", "serve the whole pack", answering(http.StatusNotFound)},
		{"endless redirect", "redirects without end", "check the URL", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			http.Redirect(w, r, r.URL.Path, http.StatusFound)
		}},
		{"replaced by its like", "now holds another pack", "import it again", replacement(wide, F16)},
		{"replaced by a smaller one", "now holds another pack", "import it again", replacement(small, BF16)},
	}
}

// from spoils the files with a prefix, or all of them if the pack is replaced.
func (f serverFault) from(prefix string) spoiler {
	if strings.HasPrefix(f.name, "replaced") {
		return f.spoil
	}
	return only(prefix, f.spoil)
}

// impatient makes a library give up on a stall soon, if that is the fault.
func (f serverFault) impatient(library *Library) *Library {
	if f.cause == "stalled" {
		library.replyPatience.Stall, library.downloadPatience.Stall = 400*time.Millisecond, 400*time.Millisecond
	}
	return library
}

func TestEachFaultEndsAReadClearlyAndOnlyWhileItLasts(t *testing.T) {
	pack := servedPack(t, wide).pack
	for _, fault := range serverFaults(t) {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			s, library, cache := serve(t, pack), remoteLibrary(t), t.TempDir()
			importRemote(t, library, s, 0)
			ours := connected(t, fault.impatient(library), RemoteOptions{CacheFolder: cache, CacheBytes: 1 << 30}, s)
			s.answer(fault.from("experts"))
			_, err := readExpert(ours, 1, 3)
			wantError(t, err, "expert 3 of layer 1", s.source().URL, fault.cause, fault.remedy)
			if ours.FlushCache(); s.requests("") > 6 || CacheBytes(cache) > 0 {
				t.Errorf("it took %d requests, and cached %d bytes", s.requests(""), CacheBytes(cache))
			}
			if status := ours.Sources()[0]; status.State != "failing" || !strings.Contains(status.Problem, fault.cause) || status.BytesPerSecond != nil {
				t.Errorf("the source is %+v", status)
			}
			s.answer(nil)
			wantReads(t, wantSameExperts(t, ours, pack), 0, 0, 12)
			if status := ours.Sources()[0]; status.State != "ok" || status.Reads != 12 || status.BytesPerSecond == nil {
				t.Errorf("the source is %+v", status)
			}
		})
	}
}

func TestEachFaultOfOneSourceGoesUnnoticedBesideAnother(t *testing.T) {
	pack := servedPack(t, wide).pack
	for _, fault := range serverFaults(t) {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			bad, good, library := serve(t, pack), serve(t, pack), remoteLibrary(t)
			importRemote(t, library, bad, 0)
			bad.answer(fault.from("experts"))
			ours := connected(t, fault.impatient(library), RemoteOptions{}, bad, good)
			if wantSameExperts(t, ours, pack); bad.requests("experts") == 0 || ours.Sources()[1].Reads != 12 {
				t.Errorf("the sources are %+v", ours.Sources())
			}
		})
	}
}

func TestEachFaultEndsAnImportWithNothingPublished(t *testing.T) {
	pack := servedPack(t, wide).pack
	for _, fault := range serverFaults(t) {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			s, library := serve(t, pack), fault.impatient(remoteLibrary(t))
			_, err := tryImport(t, library, s.source().URL, ImportOptions{Keep: 100, Progress: func(p Progress) {
				if p.Stage == "downloading" && p.Done == 0 {
					s.answer(fault.from(denseFile))
				}
			}})
			wantError(t, err, fault.cause, fault.remedy)
			wantNames(t, library.List)
			s.answer(nil)
			importRemote(t, library, s, 100)
			wantOrdinaryCopy(t, library, pack)
		})
	}
}

func TestAPassingFaultIsRetried(t *testing.T) {
	s, library := servedPack(t, wide), remoteLibrary(t)
	importRemote(t, library, s, 0)
	var requests atomic.Int64
	s.answer(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch requests.Add(1) % 3 {
		case 1:
			flipping(w, r, server)
		case 2:
			w.WriteHeader(http.StatusBadGateway)
		default:
			server.ServeHTTP(w, r)
		}
	})
	wantReads(t, wantSameExperts(t, connected(t, library, RemoteOptions{}, s), s.pack), 0, 0, 12)
}

func TestACancelEndsAStalledReadAndBlamesNobody(t *testing.T) {
	s, library := servedPack(t, small), remoteLibrary(t)
	importRemote(t, library, s, 0)
	library.replyPatience.Stall = time.Hour
	pack := connected(t, library, RemoteOptions{}, s)
	ctx, cancel := context.WithCancel(t.Context())
	s.answer(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		cancel()
		<-r.Context().Done()
	})
	err := pack.ReadExpertContext(ctx, 0, 0, makeParts(pack.Experts[0].PartSizes()))
	if !errors.Is(err, context.Canceled) || pack.Sources()[0].State != "ok" {
		t.Errorf("the read gave %v, and the source is %+v", err, pack.Sources())
	}
}

func TestABadRemoteManifestIsRefusedBeforeAnythingElseIsAskedFor(t *testing.T) {
	s := servedPack(t, small)
	right := readTree(t, s.pack.Dir)[manifestFile]
	with := func(old, new string) io.Reader {
		return bytes.NewReader(bytes.Replace(right, []byte(old), []byte(new), 1))
	}
	for _, c := range []struct {
		mention  string
		manifest io.Reader
	}{
		{"does not belong in a pack", with(`"files":[`, `"files":[{"name":"../outside","size":1},`)},
		{"does not belong in a pack", with(`"files":[`, `"files":[{"name":"/tmp/outside","size":1},`)},
		{"does not belong in a pack", with(`"files":[`, `"files":[{"name":"remote.json","size":1},`)},
		{"negative", with(`"layer":0`, `"layer":-1`)},
		{"update Sluice", with(`"version":1`, `"version":2`)},
		{"not that of a pack", strings.NewReader("<html>")},
		{"too large", endless{}},
	} {
		library := remoteLibrary(t)
		s.answer(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { _, _ = io.Copy(w, c.manifest) })
		_, err := tryImport(t, library, s.source().URL, ImportOptions{})
		if wantError(t, err, c.mention); s.requests("") != 1 || len(readTree(t, library.dir)) > 0 {
			t.Errorf("%v, after %d requests and with %d files written", err, s.requests(""), len(readTree(t, library.dir)))
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }
