package remote

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

var patient = Patience{Stall: time.Minute, Attempts: 2}

// listen serves a file of one byte under any name, and keeps the latest request.
func listen(t *testing.T) (*httptest.Server, *atomic.Pointer[http.Request]) {
	latest := new(atomic.Pointer[http.Request])
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if latest.Store(r); strings.HasPrefix(r.URL.Path, "/down/") {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, "x")
	}))
	t.Cleanup(server.Close)
	return server, latest
}

func readByte(t *testing.T, c *Client) error {
	return c.Read(t.Context(), Range{File: "file", FileSize: 1, Length: 1}, func(body io.Reader) error {
		_, err := io.ReadAll(body)
		return err
	})
}

func readFrom(t *testing.T, source Source) error {
	c := NewClient([]Source{source}, Identity{}, patient)
	defer c.Close()
	return readByte(t, c)
}

// isolate keeps the developer's own AWS files out of a test.
func isolate(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	return home
}

func TestParseTakesTheCredentialsOut(t *testing.T) {
	for text, want := range map[string]Source{
		"s3://some-bucket.test/packs/a/":                 {URL: "s3://some-bucket.test/packs/a"},
		" HTTP://Host.test:80/packs/a/ ":                 {URL: "http://host.test/packs/a"},
		"http://host.test/a/manifest.json/":              {URL: "http://host.test/a"},
		"https://host.test/manifest.json#top":            {URL: "https://host.test"},
		"http://[::1]:81/my%20packs/a/manifest.json":     {URL: "http://[::1]:81/my%20packs/a"},
		"https://me:p%40ss@host.test:443/a?sig=x%2F&b=1": {"https://host.test/a", Access{User: "me:p%40ss", Query: "sig=x%2F&b=1"}},

		"host.test/secret": {}, "ftp://secret@host.test/a": {}, "http:///secret": {}, "http://me:secret/x@host.test": {},
		"s3://me:secret@bucket/a": {}, "s3://bucket/a?secret": {}, "http://host.test/a?secret key": {},
	} {
		got, err := Parse(text)
		if got != want || (err == nil) != (want.URL != "") || strings.Contains(fmt.Sprintf("%+v %#[1]v %v", got, err), "secret") {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

func TestCredentialsDoNotFollowARedirectToAnotherOrigin(t *testing.T) {
	isolate(t)
	other, seen := listen(t)
	var sent atomic.Value
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sent.Store(r.Header.Get("Authorization")); r.URL.Path != "/moved" {
			http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
		} else {
			http.Redirect(w, r, other.URL+"/file", http.StatusTemporaryRedirect)
		}
	}))
	defer origin.Close()
	for _, source := range []Source{
		{origin.URL, Access{Key: "secret", Query: "secret"}},
		{origin.URL, Access{User: "me:secret"}},
		{"s3://bucket", Access{S3: S3{Endpoint: origin.URL, ID: "id", Secret: "secret", Token: "secret"}}},
	} {
		if err := readFrom(t, source); err != nil || sent.Load() == "" {
			t.Fatalf("the origin got %q: %v", sent.Load(), err)
		}
		if r := seen.Load(); r.Header.Get("Authorization") != "" || strings.Contains(fmt.Sprint(r.URL, r.Header), "secret") {
			t.Errorf("the other server got %v with %v", r.URL, r.Header)
		}
	}
}

func TestNoErrorQuotesCredentials(t *testing.T) {
	gone, _ := listen(t)
	gone.Close()
	secure := httptest.NewTLSServer(nil)
	defer secure.Close()
	garbled := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/%zz?"+r.URL.RawQuery)
		w.WriteHeader(http.StatusFound)
	}))
	defer garbled.Close()
	for url, mention := range map[string]string{gone.URL: "cannot be reached", secure.URL: "is not trusted", garbled.URL: "no URL"} {
		err := readFrom(t, Source{url, Access{User: "secret:secret", Query: "secret"}})
		if err == nil || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave %v", url, err)
		}
	}
}

func TestASourceThatIsBackIsFoundWithoutRiskingARead(t *testing.T) {
	first, asked := listen(t)
	second, _ := listen(t)
	c := NewClient([]Source{{URL: first.URL}, {URL: second.URL}}, Identity{func([]byte) bool { return true }, 1}, patient)
	defer c.Close()
	c.standings[0].fail(time.Now().Add(-mostRest), errStalled)
	if err := readByte(t, c); err != nil {
		t.Fatal(err)
	}
	c.background.Wait()
	if status := c.Statuses()[0]; status.State != "ok" || status.Reads != 0 || asked.Load().URL.Path != "/"+ManifestFile {
		t.Errorf("the source is %+v, and was asked for %v", status, asked.Load().URL)
	}
}

func TestABucketIsReadWithItsProfile(t *testing.T) {
	server, seen := listen(t)
	folder := filepath.Join(isolate(t), ".aws")
	for name, content := range map[string]string{
		"credentials": "[default]\naws_access_key_id = FIRST\naws_secret_access_key = a\n[lab]\naws_access_key_id=SECOND\naws_secret_access_key=b\naws_session_token=c#d\n",
		"config":      "[profile lab]\nregion = eu-west-2\ns3 =\n  max_queue_size = 1\n",
	} {
		if err := os.MkdirAll(folder, 0o700); err != nil || os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600) != nil {
			t.Fatal("the files were not written")
		}
	}
	for _, c := range []struct {
		S3
		id, region, token string
	}{
		{S3{}, "FIRST", "us-east-1", ""},
		{S3{Profile: "lab"}, "SECOND", "eu-west-2", "c#d"},
		{S3{Profile: "lab", ID: "THIRD", Secret: "e", Region: "auto"}, "THIRD", "auto", ""},
	} {
		c.Endpoint = server.URL
		if err := readFrom(t, Source{"s3://bucket/my%20packs/a+b", Access{S3: c.S3}}); err != nil {
			t.Fatal(err)
		}
		r := seen.Load()
		if signature := r.Header.Get("Authorization"); !strings.Contains(signature, "Credential="+c.id+"/") || !strings.Contains(signature, "/"+c.region+"/s3/") ||
			r.Header.Get("X-Amz-Security-Token") != c.token || r.RequestURI != "/bucket/my%20packs/a%2Bb/file" {
			t.Errorf("%s was asked for with %v", r.RequestURI, r.Header)
		}
	}
	for mention, s3 := range map[string]S3{
		"has no access key": {Profile: "absent"}, "AWS_SECRET_ACCESS_KEY too": {ID: "x"}, "not a region": {Region: "a/b"}, "AWS_PROFILE": {},
	} {
		s3.Endpoint = server.URL
		if err := readFrom(t, Source{"s3://down", Access{S3: s3}}); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want %q in it", err, mention)
		}
	}
}

func TestAmazonsAddressesFollowTheBucketsName(t *testing.T) {
	for bucket, want := range map[string]string{
		"packs": "https://packs.s3.eu-west-2.amazonaws.com/a", "my.packs": "https://s3.eu-west-2.amazonaws.com/my.packs/a",
	} {
		if got, err := (S3{Region: "eu-west-2"}).folder(bucket, "/a"); got != want {
			t.Errorf("got %s, %v", got, err)
		}
	}
}

func TestOneEndpointsKeysNeverGoToAnother(t *testing.T) {
	remembered := S3{Endpoint: "first", ID: "old", Region: "a"}
	for now, want := range map[S3]S3{
		{}:                             remembered,
		{ID: "for Amazon"}:             remembered,
		{Endpoint: "first"}:            remembered,
		{Endpoint: "first", ID: "new"}: {Endpoint: "first", ID: "new", Region: "a"},
		{Endpoint: "second"}:           {Endpoint: "second"},
	} {
		if got := now.or(remembered); got != want {
			t.Errorf("%+v gave %+v", now, got)
		}
	}
}
