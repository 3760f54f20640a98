package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// progressBytes must arrive within each stall time, so a server that trickles counts as one that has stalled.
const progressBytes = 32 << 10

// Range is a part of a file.
type Range struct {
	File           string
	FileSize       int64
	Offset, Length int64
}

// endpoint makes single requests of one source.
type endpoint struct {
	Source
	folder   string // over HTTP
	s3       S3     // complete
	unusable error  // why no request can be made, if none can
	http     *http.Client
	stall    time.Duration
}

func newEndpoint(source Source, connections int, stall time.Duration) *endpoint {
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, Protocols: new(http.Protocols), DisableCompression: true,
		MaxConnsPerHost: connections, MaxIdleConnsPerHost: connections, MaxIdleConns: 2 * connections,
		IdleConnTimeout: 90 * time.Second, TLSHandshakeTimeout: stall, MaxResponseHeaderBytes: 64 << 10,
	}
	// With HTTP/1.1 a body is read from its socket into the caller's memory, and a stall holds up no other.
	transport.Protocols.SetHTTP1(true)
	transport.DialContext = (&net.Dialer{Timeout: stall}).DialContext // a dial outlives the request that began it
	e := &endpoint{Source: source, folder: source.URL, stall: stall, http: &http.Client{Transport: transport, CheckRedirect: checkRedirect}}
	if u, err := url.Parse(source.URL); err != nil {
		e.unusable = errNotURL
	} else if source.IsS3() {
		if e.s3, e.unusable = source.Access.S3.withProfile(); e.unusable == nil {
			e.folder, e.unusable = e.s3.folder(u.Host, u.Path)
		}
	}
	return e
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	first := earlier[0].URL
	switch {
	case len(earlier) > 5:
		return &fault{cause: "redirects without end", remedy: "check the URL and the server", lasting: true}
	case first.Scheme == "https" && next.URL.Scheme != "https":
		return &fault{cause: "redirects from https to http", remedy: "give the http URL itself, if you trust the network", lasting: true}
	}
	next.Header.Del("Referer") // which would carry the query
	// net/http would pass credentials on to a subdomain or another port, and S3's token to anyone.
	if next.URL.Scheme != first.Scheme || hostOf(next.URL) != hostOf(first) {
		next.Header.Del("Authorization")
		next.Header.Del("X-Amz-Security-Token")
	}
	return nil
}

func (e *endpoint) newRequest(ctx context.Context, file string) (*http.Request, error) {
	if e.unusable != nil {
		return nil, e.unusable
	}
	address := e.folder + "/" + file
	if e.Access.User != "" { // net/http makes a header of it
		address = strings.Replace(address, "://", "://"+e.Access.User+"@", 1)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errNotURL
	}
	request.URL.RawQuery = e.Access.Query
	request.Header.Set("User-Agent", "sluice")
	if e.IsS3() {
		return request, e.s3.sign(request)
	}
	if user := request.URL.User; user != nil { // so that a redirect is treated as it is for a key
		password, _ := user.Password()
		request.URL.User = nil
		request.SetBasicAuth(user.Username(), password)
	} else if e.Access.Key != "" {
		request.Header.Set("Authorization", "Bearer "+e.Access.Key)
	}
	return request, nil
}

// get passes a range to take, or with no length a whole file. It fails with a *fault, or with the context's error.
func (e *endpoint) get(ctx context.Context, r Range, take func(io.Reader) error) error {
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(e.stall, func() { cancel(errStalled) })
	defer watchdog.Stop()

	request, err := e.newRequest(watched, r.File)
	if err != nil {
		cause, remedy, _ := strings.Cut(err.Error(), ": ")
		return &fault{cause: "cannot be asked, because " + cause, remedy: remedy, lasting: true}
	}
	if r.Length > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", r.Offset, r.Offset+r.Length-1))
	}
	response, err := e.http.Do(request)
	if err == nil {
		defer response.Body.Close()
		body := &watchedBody{Reader: response.Body, progressed: func() { watchdog.Reset(e.stall) }}
		if err = e.checkResponse(response, r); err == nil {
			err = take(body)
		}
		if err == nil && response.ContentLength < 0 { // the connection is kept only once the last chunk has been seen
			_, _ = io.CopyN(io.Discard, body, 1)
		}
	}
	switch {
	case err == nil:
		return nil
	case watched.Err() != nil && ctx.Err() == nil:
		return errStalled
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, ErrWrongBytes):
		return wrongBytes(r.File)
	case errors.Is(err, io.EOF) && response != nil:
		return errShort
	}
	return transferFault(err)
}

func (e *endpoint) checkResponse(response *http.Response, r Range) error {
	switch response.StatusCode {
	case http.StatusOK:
		if r.Length > 0 && r.Length != r.FileSize {
			return errNoRanges
		}
		return nil
	case http.StatusPartialContent:
		want := fmt.Sprintf("bytes %d-%d/", r.Offset, r.Offset+r.Length-1)
		span, size, _ := strings.Cut(response.Header.Get("Content-Range"), "/")
		if size != "" && size != "*" && size != fmt.Sprint(r.FileSize) {
			return &fault{cause: "has " + r.File + " in another size", remedy: checkCopy, lasting: true, mismatch: true}
		}
		if span+"/" != want {
			return &fault{cause: "sent another range than it was asked for", remedy: errNoRanges.remedy}
		}
		return nil
	}
	return e.statusFault(response, r.File)
}

// watchedBody reports each time that progressBytes have arrived.
type watchedBody struct {
	io.Reader
	progressed func()
	since      int
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.since += n; b.since >= progressBytes {
		b.since = 0
		b.progressed()
	}
	return n, err
}

// manifest returns the source's manifest, unless it has more than limit bytes.
func (e *endpoint) manifest(ctx context.Context, limit int64) (data []byte, err error) {
	err = e.get(ctx, Range{File: ManifestFile}, func(body io.Reader) error {
		if data, err = io.ReadAll(io.LimitReader(body, limit+1)); int64(len(data)) > limit {
			return errTooLarge
		}
		return err
	})
	return data, err
}
