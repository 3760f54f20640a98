package hub

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// steadyBytes is how much a connection must deliver for earlier breaks to be forgiven.
const steadyBytes = 1 << 20

// download streams a byte range. When a transfer breaks or stalls, it asks again for what is left.
type download struct {
	ctx       context.Context
	repo      *Repo
	name      string
	next, end int64

	body     io.ReadCloser // nil between connections
	received int64         // on this connection
	breaks   int
}

func (d *download) Read(p []byte) (int, error) {
	for d.next < d.end {
		if d.body == nil {
			if err := d.connect(); err != nil {
				return 0, err
			}
		}
		n, err := d.body.Read(p[:min(int64(len(p)), d.end-d.next)])
		d.next += int64(n)
		d.received += int64(n)
		if n > 0 || err == nil { // an error comes again with the next read
			return n, nil
		}
		if err := d.recoverFrom(err); err != nil {
			return 0, err
		}
	}
	return 0, io.EOF
}

// recoverFrom drops a broken connection, and waits until it is time for another or gives up.
func (d *download) recoverFrom(cause error) error {
	d.Close()
	if d.received >= steadyBytes {
		d.breaks = 0
	}
	client := d.repo.client
	if d.breaks++; d.breaks > client.settings.Retries {
		return client.unreachable(d.ctx, fmt.Errorf("the transfer broke %d times: %w", d.breaks, cause))
	}
	select {
	case <-time.After(client.settings.RetryWait << (d.breaks - 1)):
		return nil
	case <-d.ctx.Done():
		return d.ctx.Err()
	}
}

func (d *download) connect() error {
	repo, client := d.repo, d.repo.client
	path := fmt.Sprintf("/%s/resolve/%s/%s", repo.ref.Repo, repo.Commit, url.PathEscape(d.name))
	span := fmt.Sprintf("%d-%d", d.next, d.end-1)
	response, err := client.get(d.ctx, client.http, repo.ref, path, "bytes="+span)
	if err != nil {
		return err
	}
	size := repo.files[d.name]
	wholeFile := response.StatusCode == http.StatusOK && d.next == 0 && d.end == size &&
		(response.ContentLength < 0 || response.ContentLength == size)
	if !wholeFile && response.Header.Get("Content-Range") != fmt.Sprintf("bytes %s/%d", span, size) {
		response.Body.Close()
		return fmt.Errorf("%s did not send the byte range that was asked for: use an HF_ENDPOINT that supports "+
			"range requests, or download the model and import its folder", client.settings.Endpoint)
	}
	d.body, d.received = response.Body, 0
	return nil
}

func (d *download) Close() error {
	if d.body != nil {
		d.body.Close()
		d.body = nil
	}
	return nil
}

// watchedBody cancels its request when one read waits too long. Time between reads does not count.
type watchedBody struct {
	ctx    context.Context
	body   io.ReadCloser
	cancel context.CancelCauseFunc
	limit  time.Duration
	timer  *time.Timer
}

func watch(ctx context.Context, body io.ReadCloser, cancel context.CancelCauseFunc, limit time.Duration) io.ReadCloser {
	timer := time.AfterFunc(limit, func() { cancel(fmt.Errorf("nothing arrived for %s", limit)) })
	timer.Stop()
	return &watchedBody{ctx: ctx, body: body, cancel: cancel, limit: limit, timer: timer}
}

func (w *watchedBody) Read(p []byte) (int, error) {
	w.timer.Reset(w.limit)
	n, err := w.body.Read(p)
	w.timer.Stop()
	if err != nil && w.ctx.Err() != nil {
		err = context.Cause(w.ctx)
	}
	return n, err
}

func (w *watchedBody) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}
