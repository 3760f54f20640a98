package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/hashicorp/go-retryablehttp"

	"sluice/storage/internal/uncached"
)

const (
	maxAnswerBytes = 16 << 20 // of one answer of the API
	maxPages       = 100      // of a listing, which has up to 1,000 files a page
)

// Repo is the top level of a repository at one commit. It is safe for concurrent use.
type Repo struct {
	Commit string

	client   *Client
	ref      Ref
	files    map[string]int64
	snapshot string // the commit's folder in the cache, which may not exist
}

// Open pins a revision to its commit and lists its files.
func (c *Client) Open(ctx context.Context, ref Ref) (*Repo, error) {
	if c.settings.Offline {
		return nil, fmt.Errorf("%w while HF_HUB_OFFLINE is set: unset it to download the model", ErrUnreachable)
	}
	var info struct {
		Commit string `json:"sha"`
	}
	api := "/api/models/" + ref.Repo
	if _, err := c.getJSON(ctx, c.firstAnswer, ref, api+"/revision/"+url.PathEscape(ref.Revision), &info); err != nil {
		return nil, err
	}
	if !commitPattern.MatchString(info.Commit) {
		return nil, c.unreachable(ctx, errors.New("its answer names no commit"))
	}
	repo := &Repo{
		Commit: info.Commit, client: c, ref: ref, files: map[string]int64{},
		snapshot: c.settings.CachedSnapshot(Ref{ref.Repo, info.Commit}),
	}
	query := ""
	for range maxPages {
		var entries []struct {
			Type, Path string
			Size       int64
		}
		header, err := c.getJSON(ctx, c.http, ref, api+"/tree/"+info.Commit+query, &entries)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Type == "file" && entry.Size >= 0 && !strings.Contains(entry.Path, "/") {
				repo.files[entry.Path] = entry.Size
			}
		}
		next := nextPage.FindStringSubmatch(header.Get("Link"))
		if next == nil {
			return repo, nil
		}
		query = next[1]
	}
	return nil, errors.New("the repository has too many files to list: download the model and import its folder")
}

// nextPage takes only the query of a link, so that the next request stays on the endpoint.
var nextPage = regexp.MustCompile(`<[^>?]*(\?[^>]*)>;\s*rel="next"`)

func (c *Client) getJSON(
	ctx context.Context, via *retryablehttp.Client, ref Ref, path string, into any,
) (http.Header, error) {
	response, err := c.get(ctx, via, ref, path, "")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(into); err != nil {
		return nil, c.unreachable(ctx, fmt.Errorf("its answer is not the JSON expected: %w", err)) // a captive portal, say
	}
	return response.Header, nil
}

// Files returns each file's size by name.
func (r *Repo) Files() map[string]int64 { return r.files }

// Cached reports whether the cache has the whole of a file.
func (r *Repo) Cached(name string) bool {
	info, err := os.Stat(filepath.Join(r.snapshot, name))
	return err == nil && info.Mode().IsRegular() && info.Size() == r.files[name]
}

// OpenRange streams part of a file, from the cache if it has the whole file.
func (r *Repo) OpenRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if r.Cached(name) {
		return uncached.OpenRange(filepath.Join(r.snapshot, name), offset, length)
	}
	return &download{ctx: ctx, repo: r, name: name, next: offset, end: offset + length}, nil
}
