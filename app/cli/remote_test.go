package main

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"sluice/app/backend"
	"sluice/app/internal/clitest"
)

// packServer serves a user's library, to those who have its key if it has one.
type packServer struct {
	*httptest.Server
	down     atomic.Bool
	stranger atomic.Bool // it has been sent credentials that are not its own
}

func servePacks(owner user, key string) *packServer {
	s, files := new(packServer), http.FileServer(http.Dir(filepath.Join(owner.home, "models")))
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if _, password, basic := r.BasicAuth(); basic {
			sent = password
		}
		if sent != "" && sent != key {
			s.stranger.Store(true)
		}
		switch {
		case s.down.Load():
			http.Error(w, "down", http.StatusServiceUnavailable)
		case key != "" && sent != key:
			http.Error(w, "who?", http.StatusUnauthorized)
		default:
			files.ServeHTTP(w, r)
		}
	}))
	owner.Cleanup(s.Close)
	return s
}

func TestARemoteModelGivesTheLocalTokens(t *testing.T) {
	owner, u := newUser(t), user{t, t.TempDir()}
	server, mirror := servePacks(owner, ""), servePacks(owner, "")
	streamed := []string{"Hello", "--slots", "2", "--predictor", "none", "--prefix-cache", "off", "--top-logprobs", "2"}
	want := owner.results("", streamed...)[0]
	if tiers := want.Tiers; tiers.Pack.Bytes != want.SSDBytes || tiers.Cache.Reads+tiers.Network.Reads > 0 {
		t.Errorf("a local run read %d bytes, from %+v", want.SSDBytes, tiers)
	}
	run := func(flags ...string) backend.Tiers {
		t.Helper()
		got := u.results("", slices.Concat(streamed, flags)...)[0]
		if !slices.Equal(got.TokenIDs, want.TokenIDs) || !slices.EqualFunc(got.TopLogprobs, want.TopLogprobs, slices.Equal) {
			t.Errorf("%q gave %v, want %v", flags, got.TopLogprobs, want.TopLogprobs)
		}
		if got.SSDBytes != got.Tiers.Pack.Bytes+got.Tiers.Cache.Bytes {
			t.Errorf("%q read %d bytes from the disk, but its tiers are %+v", flags, got.SSDBytes, got.Tiers)
		}
		return got.Tiers
	}

	u.prints("Imported tiny", "import", server.URL+"/tiny/manifest.json")
	u.prints("remote", "list")
	u.prints(server.URL+"/tiny", "info", "tiny")
	u.prints("each source has its pack", "check", "tiny")
	u.fails("--keep 100%", "tune", "tiny")
	u.fails("--keep 100%", "bench", "tiny", "--out", filepath.Join(t.TempDir(), "report"))
	if tiers := run("--remote-cache", "off"); tiers.Network.Reads == 0 || tiers.Pack.Reads+tiers.Cache.Reads > 0 {
		t.Errorf("with no cache, the tiers are %+v", tiers)
	}
	u.prints(`"bytes":0`, "remote", "--json")

	server.down.Store(true)
	u.fails("503 Service Unavailable: check the network", "run", "tiny", "Hello")
	u.fails("is whole, but", "check", "tiny")
	if tiers := run("--remote", mirror.URL+"/tiny"); tiers.Network.Reads == 0 {
		t.Errorf("with a cold cache, the tiers are %+v", tiers)
	}
	if tiers := run(); tiers.Cache.Reads == 0 || tiers.Network.Reads > 0 {
		t.Errorf("with a warm cache, the tiers are %+v", tiers)
	}

	u.prints(`"sources":["`+mirror.URL+`/tiny"]`, "remote", "tiny", "--add", mirror.URL+"/tiny/", "--remove", server.URL+"/tiny", "--json")
	u.prints(`"kept_percent":50`, "remote", "tiny", "--keep", "50%", "--json")
	if tiers := run("--remote-cache", "off"); tiers.Pack.Reads == 0 || tiers.Network.Reads == 0 {
		t.Errorf("with half kept, the tiers are %+v", tiers)
	}
	u.prints("wholly on this disk", "remote", "tiny", "--keep", "100%")
	mirror.down.Store(true)
	if tiers := run(); tiers.Cache.Reads+tiers.Network.Reads > 0 {
		t.Errorf("made local, the tiers are %+v", tiers)
	}
	u.prints("every checksum matches", "check", "tiny")
	u.prints(`"bytes":0`, "remote", "--json")
}

func TestTheRemoteCacheIsCappedAndGoesWithItsModel(t *testing.T) {
	owner, u := newUser(t), user{t, t.TempDir()}
	u.succeeds("", "import", servePacks(owner, "").URL+"/tiny")
	cached := func() int64 {
		var cache struct{ Bytes int64 }
		u.check(json.Unmarshal([]byte(u.succeeds("", "remote", "--json")), &cache))
		return cache.Bytes
	}
	u.results("", "Hello")
	if got := cached(); got < 2e6 {
		t.Fatalf("a resident model left %d bytes in the cache", got)
	}
	u.prints("at most 977 KiB", "remote", "--cache", "1MB")
	if u.results("", "Hello"); cached() == 0 || cached() > 1e6 {
		t.Errorf("the cache has %d bytes", cached())
	}
	if u.succeeds("", "remove", "tiny"); cached() != 0 {
		t.Errorf("a removed model left %d bytes in the cache", cached())
	}
}

func TestAKeyIsRememberedInPrivateAndGoesToItsOwnServerAlone(t *testing.T) {
	const key, password = "first-secret", "second-secret"
	owner, u := newUser(t), user{t, t.TempDir()}
	server, mirror, open := servePacks(owner, key), servePacks(owner, password), servePacks(owner, "")
	var said bytes.Buffer
	say := func(key string, args ...string) error {
		command := u.command(args...)
		command.Env, command.Stdout, command.Stderr = append(command.Env, "SLUICE_REMOTE_KEY="+key), &said, &said
		return command.Run()
	}
	withPassword := strings.Replace(mirror.URL, "://", "://me:"+password+"@", 1)

	u.fails("SLUICE_REMOTE_KEY", "import", server.URL+"/tiny")
	u.check(say(key, "import", server.URL+"/tiny"))
	u.results("", "Hello", "--remote-cache", "off")
	u.check(say("", "remote", "tiny", "--add", withPassword+"/tiny?token="+password, "--add", open.URL+"/tiny"))
	u.check(say(key, "run", "tiny", "Hello", "--max-tokens", "2", "--remote-cache", "off", "--json"))
	u.check(say(key, "check", "tiny"))
	u.check(say("", "info", "tiny", "--json"))
	u.check(say("", "doctor", "--report", filepath.Join(u.home, "report.json")))
	for _, wrong := range [][]string{
		{"import", withPassword + "/absent?token=" + password},
		{"import", withPassword + "/tiny"}, // whose name is taken
		{"import", withPassword + ":port/tiny"},
		{"import", strings.Replace(withPassword, "http", "ftp", 1)},
		{"remote", "tiny", "--remove", withPassword + "/absent"},
		{"run", "tiny", "Hello", "--remote", withPassword + "%zz"},
	} {
		if say("", wrong...) == nil {
			t.Errorf("%q succeeded", wrong)
		}
	}
	if strings.Contains(said.String(), "-secret") || server.stranger.Load() || mirror.stranger.Load() || open.stranger.Load() {
		t.Errorf("credentials went astray; the command said:\n%s", &said)
	}
	holders := func() (names []string) {
		u.check(filepath.Walk(u.home, func(path string, info fs.FileInfo, err error) error {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte("-secret")) {
				names = append(names, info.Name()+" "+info.Mode().String())
			}
			return err
		}))
		return names
	}
	if got := holders(); !slices.Equal(got, []string{"credentials.json -rw-------"}) {
		t.Errorf("the credentials are in %q", got)
	}
	if u.succeeds("", "remove", "tiny"); len(holders()) > 0 {
		t.Error("the credentials outlived their model")
	}
}

func TestBadRemoteInputSaysWhatToDo(t *testing.T) {
	owner, u := newUser(t), user{t, t.TempDir()}
	owner.succeeds("", "import", clitest.Tiny("olmoe"))
	library := servePacks(owner, "").URL
	u.succeeds("", "import", library+"/tiny", "--keep", "50")
	for _, c := range [][]string{
		{"from 0% to 100%", "import", library + "/olmoe", "--keep", "120%"},
		{"leave --quantize out", "import", library + "/olmoe", "--quantize", "8"},
		{"leave --keep out", "import", clitest.Tiny("olmoe"), "--keep", "50%"},
		{"has no manifest.json", "import", library + "/absent"},
		{"holds another pack", "remote", "tiny", "--add", library + "/olmoe"},
		{"needs a source", "remote", "tiny", "--remove", library + "/tiny"},
		{"is not a source", "remote", "tiny", "--remove", library + "/olmoe"},
		{"to keep fewer", "remote", "tiny", "--keep", "10%"},
		{"give its NAME", "remote", "--keep", "100%"},
		{"leave NAME out", "remote", "tiny", "--clear-cache"},
		{"http://HOST:PORT", "run", "tiny", "Hi", "--remote", "studio.local"},
		{"or off", "run", "tiny", "Hi", "--remote-cache", "lots"},
		{"at least 1 MB", "run", "tiny", "Hi", "--remote-cache", "1kB"},
	} {
		u.fails(c[0], c[1:]...)
	}
	owner.fails("wholly on this disk", "remote", "tiny", "--add", library+"/tiny")
}
