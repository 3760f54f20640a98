package hub

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// Ref names a revision of a repository.
type Ref struct {
	Repo     string // owner/name
	Revision string // a branch, a tag or a commit
}

// DefaultRevision is the branch that a repository's bare name means.
const DefaultRevision = "main"

// String returns a text that [ParseRef] reads back, whatever the endpoint.
func (r Ref) String() string {
	if r.Revision == DefaultRevision {
		return r.Repo
	}
	return defaultEndpoint + "/" + r.Repo + "/tree/" + url.PathEscape(r.Revision)
}

// ErrNotRef marks text that is neither owner/repo nor a URL.
var ErrNotRef = errors.New("not a repository")

// No element of a repository or a revision starts with a dot, so both are safe within a path.
var (
	repoPattern     = regexp.MustCompile(`^\w[\w.-]{0,95}/\w[\w.-]{0,95}$`)
	revisionPattern = regexp.MustCompile(`^\w[\w.+-]*(/\w[\w.+-]*)*$`)
	commitPattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	hubPrefix       = regexp.MustCompile(`(?i)^(https?://)?(www\.)?(huggingface|hf)\.co/`)
)

// IsURL reports whether a text is a URL on Hugging Face or on the endpoint.
func IsURL(text, endpoint string) bool {
	return strings.HasPrefix(text, endpoint+"/") || hubPrefix.MatchString(text)
}

// ParseRef reads owner/repo, or the URL of a repository, of a revision or of a file at its top level.
// The URL is on Hugging Face or on the endpoint; either way the download comes from the endpoint.
func ParseRef(text, endpoint string) (Ref, error) {
	rest, isURL := strings.CutPrefix(text, endpoint+"/")
	if prefix := hubPrefix.FindString(text); prefix != "" {
		rest, isURL = text[len(prefix):], true
	}
	if !isURL {
		if strings.Contains(text, "://") {
			return Ref{}, fmt.Errorf("the URL is not on %s: for a mirror of the hub, set HF_ENDPOINT to it", endpoint)
		}
		if repo := strings.TrimSuffix(text, "/"); repoPattern.MatchString(repo) {
			return Ref{repo, DefaultRevision}, nil
		}
		return Ref{}, ErrNotRef
	}
	if end := strings.IndexAny(rest, "?#"); end >= 0 {
		rest = rest[:end]
	}
	ref, ok := parseURLPath(strings.Split(strings.TrimSuffix(rest, "/"), "/"))
	if !ok || !repoPattern.MatchString(ref.Repo) || !revisionPattern.MatchString(ref.Revision) {
		return Ref{}, fmt.Errorf("the URL is not that of a model: give %s/OWNER/REPO, with /tree/REVISION if need be; "+
			"for a model in a subfolder, download it and import the folder", endpoint)
	}
	return ref, nil
}

func parseURLPath(elements []string) (Ref, bool) {
	if len(elements) < 2 || elements[0] == "datasets" || elements[0] == "spaces" {
		return Ref{}, false
	}
	ref := Ref{strings.TrimSuffix(elements[0]+"/"+elements[1], ".git"), DefaultRevision}
	switch rest := elements[2:]; {
	case len(rest) == 0:
		return ref, true
	case len(rest) == 2 && (rest[0] == "tree" || rest[0] == "commit"),
		len(rest) == 3 && (rest[0] == "blob" || rest[0] == "resolve"):
		var err error
		ref.Revision, err = url.PathUnescape(rest[1])
		return ref, err == nil
	}
	return Ref{}, false
}
