package api

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const densePath = "/packs/olmoe/dense.bin"

// newSharer shares olmoe, and has another model that it does not.
func newSharer(t *testing.T, key string) *site {
	return newSite(t, Options{Key: key, Share: []string{"olmoe", "olmoe"}}, usualPatience, "olmoe", "granitemoe")
}

func (s *site) packFile(name string) string {
	return filepath.Join(s.backend.Home(), "models", "olmoe", name)
}

func (s *site) stored(name string) string { return string(must(os.ReadFile(s.packFile(name)))) }

func TestASharedPackIsReadWholeOrByRanges(t *testing.T) {
	s := newSharer(t, "")
	if err := s.queue.enter(t.Context()); err != nil { // as if a reply were running
		t.Fatal(err)
	}
	for _, file := range must(os.ReadDir(s.packFile(""))) {
		if got := s.get("/packs/olmoe/" + file.Name()); got.StatusCode != http.StatusOK || got.body != s.stored(file.Name()) {
			t.Errorf("%s gives %d, with %d bytes", file.Name(), got.StatusCode, len(got.body))
		}
	}
	dense, head := s.stored("dense.bin"), s.send(t.Context(), http.MethodHead, densePath, nil)
	etag := head.Header.Get("ETag")
	if head.ContentLength != int64(len(dense)) || head.Header.Get("Accept-Ranges") != "bytes" || !strings.HasPrefix(etag, `"`) {
		t.Errorf("HEAD gives %v", head.Header)
	}
	for span, want := range map[string]string{"0-0": dense[:1], "16385-200000": dense[16385:200001], "-5": dense[len(dense)-5:]} {
		if got := s.get(densePath, "Range", "bytes="+span, "If-Match", etag); got.StatusCode != http.StatusPartialContent || got.body != want || got.Close {
			t.Errorf("%s gives %d, with %d bytes", span, got.StatusCode, len(got.body))
		}
	}
	s.get(densePath, "If-Match", `"another"`).is(t, http.StatusPreconditionFailed)
	s.get(densePath, "Range", fmt.Sprintf("bytes=%d-", len(dense))).is(t, http.StatusRequestedRangeNotSatisfiable)
	s.get(densePath, "Range", "bytes=0-1,4-5").is(t, http.StatusRequestedRangeNotSatisfiable, "only one")
	s.eventually("the ranges are counted", func() bool { return s.counted(3, http.StatusPartialContent) })
	s.get("/metrics").is(t, http.StatusOK, `sluice_shared_bytes_total{model="olmoe"}`)
	if s.Close(); strings.Count(s.log.String(), "\n") != 1 {
		t.Errorf("the log should have only the refusal, but is %s", &s.log)
	}
}

func (s *site) counted(requests, status int) bool {
	return strings.Contains(s.get("/metrics").body, fmt.Sprintf("sluice_requests_total{route=%q,status=\"%d\"} %d\n", packsRoute, status, requests))
}

func TestNothingButAPacksOwnFilesIsShared(t *testing.T) {
	const key = "sesame"
	s := newSharer(t, key)
	if err := os.WriteFile(s.packFile("notes.txt"), []byte("private"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{
		"", "olmoe", "olmoe/", "olmoe/notes.txt", "granitemoe/manifest.json", "olmoe/../granitemoe/manifest.json",
		"olmoe/..%2Fgranitemoe%2Fmanifest.json", "olmoe%2F..%2Fgranitemoe/manifest.json", "olmoe/" + s.packFile("dense.bin"),
	} {
		s.get("/packs/"+path, "X-Api-Key", key).is(t, http.StatusNotFound)
	}
	for _, method := range []string{http.MethodPut, http.MethodPost, http.MethodDelete} {
		s.send(t.Context(), method, densePath, nil, "X-Api-Key", key).is(t, http.StatusMethodNotAllowed)
	}
	s.get(densePath).is(t, http.StatusUnauthorized)
	s.get("/packs/granitemoe/dense.bin").is(t, http.StatusUnauthorized)
	s.get(densePath, "X-Api-Key", key, "Host", "pages.test").is(t, http.StatusForbidden, "Host")
	s.get(densePath, "X-Api-Key", key, "Origin", "https://pages.test").is(t, http.StatusForbidden, "Origin")
	s.get(densePath, "Authorization", "Bearer "+key).is(t, http.StatusOK)
	newSite(t, Options{}, usualPatience, "olmoe").get(densePath).is(t, http.StatusNotFound, "--share")
}

func TestAFileThatCannotBeReadBreaksOffAndIsLogged(t *testing.T) {
	s := newSharer(t, "")
	if err := os.Truncate(s.packFile("dense.bin"), 1<<16); err != nil {
		t.Fatal(err)
	}
	got := s.get(densePath)
	if s.Close(); int64(len(got.body)) >= got.ContentLength || !strings.Contains(s.log.String(), "sluice check olmoe") {
		t.Errorf("got %d of %d bytes, and the log is %s", len(got.body), got.ContentLength, &s.log)
	}
}

// oneConnection is a listener that has nothing after it.
type oneConnection struct{ net.Conn }

func (l *oneConnection) Accept() (connection net.Conn, err error) {
	if connection, l.Conn = l.Conn, nil; connection == nil {
		err = net.ErrClosed
	}
	return connection, err
}
func (*oneConnection) Close() error   { return nil }
func (*oneConnection) Addr() net.Addr { return nil }

// askOverPipe asks for the dense weights over a connection that buffers nothing, and whose clock a test can own.
func (s *site) askOverPipe() net.Conn {
	near, far := net.Pipe()
	_ = s.newHTTP(context.Background()).Serve(&oneConnection{far})
	fmt.Fprintf(near, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", densePath)
	return near
}

func TestASlowReaderOutlastsEveryTimeLimit(t *testing.T) {
	s := newSharer(t, "")
	synctest.Test(t, func(t *testing.T) {
		connection, began := s.askOverPipe(), time.Now()
		defer connection.Close()
		body := must(http.ReadResponse(bufio.NewReader(connection), nil)).Body
		var got strings.Builder
		for err := error(nil); err == nil; _, err = io.CopyN(&got, body, 32<<10) {
			time.Sleep(usualPatience.reader * 2 / 5)
		}
		if got.String() != s.stored("dense.bin") || time.Since(began) < idlePatience {
			t.Errorf("got %d bytes in %v", got.Len(), time.Since(began))
		}
	})
}

func TestStalledReadersAreBoundedAndThenDropped(t *testing.T) {
	s := newSharer(t, "")
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		for range maxSenders {
			defer s.askOverPipe().Close()
		}
		synctest.Wait()
		next := s.askOverPipe()
		defer next.Close()
		synctest.Wait()
		for range maxReaders - maxSenders - 1 {
			defer s.askOverPipe().Close()
		}
		synctest.Wait()
		excess := s.askOverPipe()
		defer excess.Close()
		if got := must(http.ReadResponse(bufio.NewReader(excess), nil)); got.StatusCode != http.StatusTooManyRequests || !got.Close {
			t.Errorf("one too many got %d, with %v", got.StatusCode, got.Header)
		}
		got := must(io.ReadAll(must(http.ReadResponse(bufio.NewReader(next), nil)).Body))
		if string(got) != s.stored("dense.bin") || time.Since(began) != usualPatience.reader {
			t.Errorf("got %d bytes after %v", len(got), time.Since(began))
		}
	})
	if s.shares.readers.Load() != 0 || !s.shares.senders.TryAcquire(maxSenders) {
		t.Error("not all was given back")
	}
	if s.queue.bodies.TryAcquire(waitingBodyBytes) {
		t.Error("the senders' memory is not taken from the bodies'")
	}
}

func TestAPacksURLIsOneThatOthersCanReach(t *testing.T) {
	s := Server{address: netip.MustParseAddrPort("[2001:db8::1]:7584")}
	if got := s.PackURLs("olmoe"); len(got) != 1 || got[0] != "http://[2001:db8::1]:7584/packs/olmoe" {
		t.Errorf("got %q", got)
	}
	s.address = netip.MustParseAddrPort("[::]:7584")
	if got := s.PackURLs("olmoe"); len(got) == 0 || strings.Contains(got[0], "[::]") || len(got) > 1 && strings.Contains(got[0], "127.0.0.1") {
		t.Errorf("got %q", got)
	}
}
