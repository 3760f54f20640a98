package remote

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// ErrWrongBytes is what a caller returns for bytes that do not match their checksum.
var ErrWrongBytes = errors.New("wrong checksum")

// fault is what a source did wrong, as the end of a sentence about it, and what the user can do.
type fault struct {
	cause, remedy string
	lasting       bool // asking again at once would not help
	mismatch      bool // another pack in that place would explain it
}

func (f *fault) Error() string { return f.cause + ": " + f.remedy }

const (
	checkServer = "check the network and the server, and try again"
	checkCopy   = "check the pack there (`sluice check`), and copy it again if it is damaged"
)

var (
	errReplaced = &fault{cause: "now holds another pack", lasting: true,
		remedy: "put the earlier one back, add a source that has it (`sluice remote NAME --add URL`), or remove the model and import it again"}
	errNoRanges = &fault{cause: "ignores range requests", lasting: true,
		remedy: "use a server that supports them, such as `sluice serve --share`, nginx or Caddy"}
	errTooLarge = &fault{cause: "has a " + ManifestFile + " that is too large for a pack's", remedy: "check the URL", lasting: true}
	errStalled  = &fault{cause: "stalled", remedy: checkServer}
	errShort    = &fault{cause: "sent a short body", remedy: checkServer}
)

func wrongBytes(file string) *fault {
	return &fault{cause: "sent bytes of " + file + " with a wrong checksum", remedy: checkCopy, mismatch: true}
}

// transferFault explains an error of a request or of its body.
func transferFault(err error) *fault {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // the URL may hold credentials
	}
	if known, ok := errors.AsType[*fault](err); ok {
		return known
	}
	switch _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errShort
	case errors.Is(err, http.ErrSchemeMismatch):
		return &fault{cause: "does not speak https", remedy: "give its http URL, if you trust the network", lasting: true}
	case untrusted:
		return &fault{cause: fmt.Sprintf("is not trusted (%v)", err), remedy: "add its certificate to the system's", lasting: true}
	case strings.Contains(err.Error(), "Location header"): // which net/http quotes
		return &fault{cause: "redirects to something that is no URL", remedy: checkServer, lasting: true}
	}
	return &fault{cause: fmt.Sprintf("cannot be reached (%v)", err), remedy: checkServer}
}

// statusFault explains a refusal. It quotes none of the server's words, which could echo the request.
func (e *endpoint) statusFault(response *http.Response, file string) *fault {
	code, region := response.StatusCode, response.Header.Get("X-Amz-Bucket-Region")
	status := strings.TrimSpace(fmt.Sprint(code, " ", http.StatusText(code)))
	switch refused := code == http.StatusUnauthorized || code == http.StatusForbidden; {
	case code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || code >= http.StatusInternalServerError:
		return &fault{cause: "answered " + status, remedy: checkServer}
	case e.IsS3() && regionPattern.MatchString(region) && region != e.s3.Region:
		return &fault{cause: "is in another region", remedy: "set AWS_REGION to " + region, lasting: true}
	case refused && e.IsS3():
		return &fault{cause: fmt.Sprintf("refused to give %s (%s)", file, status), lasting: true,
			remedy: "check the URL, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, to keys that may read it"}
	case refused && e.Access.User != "": // which a key would not replace
		return &fault{cause: fmt.Sprintf("refused to give %s (%s)", file, status), lasting: true,
			remedy: "give the URL again with the right user and password, or with none and the server's key (SLUICE_REMOTE_KEY)"}
	case refused:
		return &fault{cause: fmt.Sprintf("refused to give %s (%s)", file, status), lasting: true,
			remedy: "give the server's key (SLUICE_REMOTE_KEY)"}
	case code == http.StatusNotFound && file == ManifestFile:
		return &fault{cause: "has no " + file, lasting: true,
			remedy: "give the folder of a pack that is being served, or for a mirror of the hub set HF_ENDPOINT"}
	case code == http.StatusNotFound:
		return &fault{cause: "has no " + file, remedy: "serve the whole pack there", lasting: true, mismatch: true}
	case code == http.StatusRequestedRangeNotSatisfiable:
		return &fault{cause: "has " + file + " cut short", remedy: checkCopy, lasting: true, mismatch: true}
	}
	return &fault{cause: "answered " + status, remedy: "check the URL and the server", lasting: true}
}
