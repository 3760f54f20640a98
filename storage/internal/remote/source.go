// Package remote reads byte ranges of a pack's files from web servers and S3 buckets.
//
// A [Client] has several sources of one pack. It gives each read to the source that should finish it first, and after
// a failure to another, a few times at most. It trusts none of them: the caller checks what arrives.
//
// Credentials live in [Access] alone. They go to their source's origin and nowhere else, and no error quotes them.
package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"unicode"
)

// ManifestFile is the file by which a pack's folder is known.
const ManifestFile = "manifest.json"

// Source is a pack's folder, and what it takes to read there.
type Source struct {
	URL    string // with no credentials and no trailing slash, so that it may be shown and stored
	Access Access
}

// Access is what a source asks for. It does not show when it is printed.
type Access struct {
	Key   string `json:"key,omitempty"`   // sent as a bearer token
	User  string `json:"user,omitempty"`  // the URL's user and password, as they were written
	Query string `json:"query,omitempty"` // the URL's, which every request carries
	S3    S3     `json:"s3,omitzero"`
}

// Format prints the same for every value and verb.
func (Access) Format(out fmt.State, _ rune) { fmt.Fprint(out, "(hidden)") }

var (
	schemePattern = regexp.MustCompile(`(?i)^(https?|s3)://`)
	bucketPattern = regexp.MustCompile(`^\w[\w.-]*$`)

	// errNotURL does not quote the text, in which a password cannot be told from the rest.
	errNotURL = errors.New("the URL is not that of a pack's folder: give one such as http://HOST:PORT/packs/NAME or " +
		"s3://BUCKET/PREFIX, with any / ? # or % in a password percent-encoded")
)

// IsURL reports whether a text starts as a source's URL does.
func IsURL(text string) bool { return schemePattern.MatchString(strings.TrimSpace(text)) }

// Parse reads the URL of a pack's folder or of its manifest, and takes the credentials out of it.
func Parse(text string) (Source, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || !IsURL(text) || u.Hostname() == "" || strings.ContainsFunc(u.RawQuery, unicode.IsSpace) {
		return Source{}, errNotURL
	}
	access := Access{User: u.User.String(), Query: u.RawQuery}
	if u.Scheme != "s3" {
		u.Host = hostOf(u)
	} else if access != (Access{}) || !bucketPattern.MatchString(u.Host) {
		return Source{}, errors.New("an s3 URL is s3://BUCKET/PREFIX and nothing more: give the keys in AWS_ACCESS_KEY_ID " +
			"and AWS_SECRET_ACCESS_KEY, and another server than Amazon's in AWS_ENDPOINT_URL")
	}
	folder := strings.TrimRight(strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/"+ManifestFile), "/")
	return Source{u.Scheme + "://" + u.Host + folder, access}, nil
}

// hostOf spells a host and port in one way.
func hostOf(u *url.URL) string {
	return strings.TrimSuffix(strings.ToLower(u.Host), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
}

// Origin returns the scheme, host and port, or the bucket, to which the source's credentials belong.
func (s Source) Origin() string {
	scheme, rest, _ := strings.Cut(s.URL, "://")
	host, _, _ := strings.Cut(rest, "/")
	return scheme + "://" + host
}

// IsS3 reports whether the source is a bucket.
func (s Source) IsS3() bool { return strings.HasPrefix(s.URL, "s3://") }

// KeyFromEnvironment returns the bearer key that the user has set, or "".
func KeyFromEnvironment() string { return strings.TrimSpace(os.Getenv("SLUICE_REMOTE_KEY")) }

// Or fills what the access lacks from an earlier one of the same source.
func (a Access) Or(earlier Access) Access {
	if a.Key == "" && a.User == "" {
		a.Key, a.User = earlier.Key, earlier.User
	}
	a.Query, a.S3 = cmp.Or(a.Query, earlier.Query), a.S3.or(earlier.S3)
	return a
}
