package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

// ErrUnreachable marks a hub that gave no answer, as opposed to one that refused.
var ErrUnreachable = errors.New("the hub cannot be reached")

// maxRetryWait caps a server's Retry-After. The hub's rate limits count five minutes at a time.
const maxRetryWait = 5 * time.Minute

// Client makes requests of one endpoint.
type Client struct {
	settings    Settings
	http        *retryablehttp.Client
	firstAnswer *retryablehttp.Client // asks which commit a revision is
}

// NewClient returns a client. It does not use the network yet.
func NewClient(settings Settings) *Client {
	c := &Client{settings: settings, http: newHTTPClient(settings, settings.Retries)}
	c.firstAnswer = c.http
	return c
}

// AskOnce makes [Client.Open] give up at once if the hub does not answer.
func (c *Client) AskOnce() { c.firstAnswer = newHTTPClient(c.settings, 0) }

func newHTTPClient(settings Settings, retries int) *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.Logger = nil
	client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = retries, settings.RetryWait, maxRetryWait
	client.Backoff = func(least, most time.Duration, attempt int, response *http.Response) time.Duration {
		return min(retryablehttp.DefaultBackoff(least, most, attempt, response), most)
	}
	client.ErrorHandler = retryablehttp.PassthroughErrorHandler
	transport := client.HTTPClient.Transport.(*http.Transport)
	transport.ResponseHeaderTimeout = settings.Stall
	// With HTTP/1.1 each range has a connection to itself, and a stalled one is closed rather than reused.
	transport.ForceAttemptHTTP2 = false
	client.HTTPClient.CheckRedirect = func(next *http.Request, earlier []*http.Request) error {
		if len(earlier) >= 10 {
			return errors.New("stopped after 10 redirects")
		}
		// net/http would pass the token on to a subdomain or another port.
		if first := earlier[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
			next.Header.Del("Authorization")
		}
		return nil
	}
	return client
}

// get requests a path of the endpoint. It returns only a successful response, whose body fails if it stalls.
func (c *Client) get(
	ctx context.Context, via *retryablehttp.Client, ref Ref, path, byteRange string,
) (*http.Response, error) {
	requestCtx, cancel := context.WithCancelCause(ctx)
	request, err := retryablehttp.NewRequestWithContext(requestCtx, http.MethodGet, c.settings.Endpoint+path, nil)
	if err != nil || request.URL.Host == "" {
		cancel(nil)
		return nil, fmt.Errorf("HF_ENDPOINT is %q: set it to a URL such as %s", c.settings.Endpoint, defaultEndpoint)
	}
	request.Header.Set("User-Agent", "sluice")
	if c.settings.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.settings.Token)
	}
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	response, err := via.Do(request)
	if err != nil {
		cancel(nil)
		return nil, c.unreachable(ctx, err)
	}
	response.Body = watch(requestCtx, response.Body, cancel, c.settings.Stall)
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		response.Body.Close()
		return nil, c.explainStatus(ctx, ref, response)
	}
	return response, nil
}

func (c *Client) unreachable(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if failure, ok := errors.AsType[*url.Error](cause); ok {
		cause = failure.Err // the URL of a redirect holds a signature
	}
	return fmt.Errorf("%w at %s (%w): check the connection and try again", ErrUnreachable, c.settings.Endpoint, cause)
}

func (c *Client) explainStatus(ctx context.Context, ref Ref, response *http.Response) error {
	page := c.settings.Endpoint + "/" + ref.Repo
	token := "set HF_TOKEN to a token of your account"
	if c.settings.Token != "" {
		token = "check that your token (HF_TOKEN) is valid and has access"
	}
	switch code, status := response.Header.Get("X-Error-Code"), response.StatusCode; {
	case code == "GatedRepo":
		return fmt.Errorf("the model is gated: accept its terms at %s and %s", page, token)
	case code == "RevisionNotFound":
		return fmt.Errorf("the repository has no revision %q: see %s for those it has", ref.Revision, page)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusNotFound:
		// The hub does not tell a stranger whether a private repository exists.
		return fmt.Errorf("there is no such folder here, and %s was not found or is not open to you (%s): "+
			"check the spelling, and if it is private or gated, %s", page, response.Status, token)
	case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return c.unreachable(ctx, errors.New(response.Status))
	}
	return fmt.Errorf("%s answered %s: try again later, or download the model and import its folder", page, response.Status)
}
