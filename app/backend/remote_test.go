package backend

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"sluice/engine/generate"
)

// lender is a backend with one model, "olmoe", and a server of its library.
type lender struct {
	*Backend
	url   string
	files http.Handler
	spoil atomic.Pointer[http.HandlerFunc] // answers for the experts, if it is set
}

const lenderKey = "open sesame"

func newLender(t *testing.T) *lender {
	l := &lender{Backend: openAt(t, t.TempDir(), executable, "olmoe")}
	l.files = http.FileServer(http.Dir(l.libraryDir()))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch spoil := l.spoil.Load(); {
		case r.Header.Get("Authorization") != "Bearer "+lenderKey:
			w.WriteHeader(http.StatusUnauthorized)
		case spoil != nil && strings.Contains(r.URL.Path, "experts"):
			(*spoil)(w, r)
		default:
			l.files.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	l.url = server.URL + "/olmoe"
	return l
}

func TestARemoteReplyFailsOrIsCancelledAndThenIsRight(t *testing.T) {
	l, b := newLender(t), openAt(t, t.TempDir(), executable)
	streamed := LoadOptions{Backend: "cpu", Slots: 2, Predictor: "lookahead", RemoteCache: RemoteCacheOff}
	must(l.Load(t.Context(), "olmoe", streamed, nil))
	want := must(l.Generate(t.Context(), hello, Observer{}))
	must(b.Import(t.Context(), ImportRequest{Source: l.url, Key: lenderKey}, nil))
	must(b.Load(t.Context(), "olmoe", streamed, nil))
	worker, endless := b.model.command.Process.Pid, hello
	endless.MaxTokens = 0
	inMidReply := func(spoil http.HandlerFunc) Observer {
		l.spoil.Store(nil)
		return Observer{Text: func(string) { l.spoil.Store(&spoil) }}
	}

	_, err := b.Generate(t.Context(), endless, inMidReply(http.NotFound))
	wantError(t, err, l.url, "has no experts-", "serve the whole pack")

	ctx, cancel := context.WithCancel(t.Context())
	result := must(b.Generate(ctx, endless, inMidReply(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})))
	if result.FinishReason != generate.FinishCancelled {
		t.Errorf("a cancel in a stall gave %+v", result)
	}

	l.spoil.Store(nil)
	got := must(b.Generate(t.Context(), hello, Observer{}))
	if !slices.Equal(got.TokenIDs, want.TokenIDs) || b.model.command.Process.Pid != worker {
		t.Errorf("got %v, want %v from the same worker", got.TokenIDs, want.TokenIDs)
	}
	if status := b.TierStatus(); status.Read.Network.Reads <= got.Tiers.Network.Reads || status.Sources[0].State != "ok" || status.Sources[0].BytesPerSecond == nil {
		t.Errorf("the status is %+v", status)
	}
}

func TestARemoteImportIsPreviewedResumedAndMadeLocal(t *testing.T) {
	l, b := newLender(t), openAt(t, t.TempDir(), executable)
	request := ImportRequest{Source: l.url, Key: lenderKey, Keep: 25}
	preview, whole := must(b.Preview(t.Context(), request)), must(l.Info("olmoe"))
	if preview.RemoteBytes != whole.ExpertBytes*3/4 || preview.DownloadBytes != whole.Bytes-preview.RemoteBytes || preview.Bytes != preview.DownloadBytes {
		t.Errorf("the preview is %+v, of %+v", preview, whole)
	}

	ctx, cancel := context.WithCancel(t.Context())
	l.spoil.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "000") { // the import first asks for a byte of the last layer
			l.files.ServeHTTP(w, r)
			return
		}
		cancel()
		<-r.Context().Done()
	})))
	if _, err := b.Import(ctx, request, nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancel gave %v", err)
	}
	l.spoil.Store(nil)
	must(b.Import(t.Context(), must(b.Unfinished())[0].Request, nil)) // which has no key
	if info := must(b.Remote("olmoe")); info.KeptPercent != 25 || !slices.Equal(info.Sources, []string{l.url}) {
		t.Errorf("the model is %+v", info)
	}

	streamed := LoadOptions{Backend: "cpu", Slots: 2}
	must(b.Load(t.Context(), "olmoe", streamed, nil))
	worker := b.model.command.Process.Pid
	if must(b.Load(t.Context(), "olmoe", streamed, nil)); b.model.command.Process.Pid != worker {
		t.Error("the same model was loaded twice")
	}
	if err := b.Keep(t.Context(), "olmoe", 100, nil); err != nil {
		t.Fatal(err)
	}
	must(b.Load(t.Context(), "olmoe", streamed, nil))
	if tiers := must(b.Generate(t.Context(), hello, Observer{})).Tiers; tiers.Network.Reads > 0 || len(b.TierStatus().Sources) > 0 || len(must(b.readKeyring())) > 0 {
		t.Errorf("made local, the model read %+v, or kept its source's key", tiers)
	}
}

func TestEachChoiceIsCountedInMemoryOrInOneTier(t *testing.T) {
	l, b := newLender(t), openAt(t, t.TempDir(), executable)
	must(b.Import(t.Context(), ImportRequest{Source: l.url, Key: lenderKey, Keep: 25}, nil))
	long := hello
	long.MaxTokens, long.IgnoreEOS = 40, true
	for _, predictor := range []string{"none", "lookahead"} {
		if err := b.ClearRemoteCache(); err != nil {
			t.Fatal(err)
		}
		must(b.Load(t.Context(), "olmoe", LoadOptions{Backend: "cpu", Slots: 3, Predictor: predictor}, nil))
		must(b.Generate(t.Context(), long, Observer{}))
		status := b.TierStatus()
		b.statusLock.Lock()
		choices, misses := b.standing.Choices, b.standing.Misses
		b.statusLock.Unlock()
		// A right guess is no miss, but its expert was not in memory either.
		read := status.Read.Pack.Chosen + status.Read.Cache.Chosen + status.Read.Network.Chosen
		if status.Choices != choices || status.InMemory+read != choices || read < misses || (read == misses) != (predictor == "none") {
			t.Errorf("with %s, %d choices and %d misses gave %+v", predictor, choices, misses, status)
		}
		if status.InMemory == 0 || status.Read.Pack.Chosen == 0 || status.Read.Cache.Chosen == 0 || status.Read.Network.Chosen == 0 {
			t.Errorf("with %s the shares are %+v", predictor, status)
		}
	}
}

func TestAKeyIsRememberedForAsLongAsAModelHasItsSource(t *testing.T) {
	l := newLender(t)
	for _, damaged := range []string{"dense.bin", "manifest.json", "remote.json"} {
		b := openAt(t, t.TempDir(), executable)
		remove := func(name string) {
			if err := b.Remove(name); err != nil {
				t.Error(err)
			}
		}
		must(b.Import(t.Context(), ImportRequest{Source: l.url, Key: lenderKey, Name: "first"}, nil))
		removeFirst := sync.OnceFunc(func() { remove("first") })
		must(b.Import(t.Context(), ImportRequest{Source: l.url, Key: lenderKey}, func(p Progress) {
			if p.Stage == "downloading" {
				removeFirst()
			}
		}))
		must(b.Load(t.Context(), "olmoe", LoadOptions{Backend: "cpu"}, nil)) // with the key that the first also had
		if err := b.Unload(t.Context()); err != nil {
			t.Fatal(err)
		}

		if err := os.Truncate(filepath.Join(must(b.Info("olmoe")).Folder, damaged), 1); err != nil {
			t.Fatal(err)
		}
		remove("olmoe")
		if keys, cached := len(must(b.readKeyring())), b.RemoteCacheBytes(); keys > 0 || cached > 0 && damaged != "manifest.json" {
			t.Errorf("with %s damaged, %d keys and %d cached bytes are left", damaged, keys, cached)
		}
	}
}

func TestAMistypedURLIsExplainedWithoutItsPassword(t *testing.T) {
	l, b := newLender(t), openAt(t, t.TempDir(), executable)
	address := "ann:secret@" + strings.TrimPrefix(l.url, "http://")
	_, notImported := b.Info("http://" + address)
	errs := map[error]string{notImported: "sluice import URL"}
	for source, remedy := range map[string]string{
		address: "http://HOST:PORT", "http:/" + address: "http://HOST:PORT", "htp://" + address: "http://HOST:PORT",
		"https://" + address: "its http URL", "http://" + address: "user and password",
	} {
		_, err := b.Import(t.Context(), ImportRequest{Source: source}, nil)
		errs[err] = remedy
	}
	for err, remedy := range errs {
		if wantError(t, err, remedy); strings.Contains(err.Error(), "secret") {
			t.Errorf("the password shows in %q", err)
		}
	}
}
