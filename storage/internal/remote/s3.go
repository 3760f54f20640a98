package remote

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/aws/smithy-go/aws-http-auth/credentials"
	"github.com/aws/smithy-go/aws-http-auth/sigv4"
	v4 "github.com/aws/smithy-go/aws-http-auth/v4"
	"gopkg.in/ini.v1"
)

// S3 says where a bucket is and who reads it, as the AWS variables do. Keys come from these and from the shared files
// alone: no program is run for them, and no metadata service is asked.
type S3 struct {
	Endpoint string `json:"endpoint,omitempty"` // "" for Amazon's
	Region   string `json:"region,omitempty"`

	ID     string `json:"id,omitempty"`
	Secret string `json:"secret,omitempty"`
	Token  string `json:"token,omitempty"`

	// Without an ID the keys are looked up here at each use, so that they can be rotated.
	Profile         string `json:"profile,omitempty"`
	CredentialsFile string `json:"credentials_file,omitempty"`
	ConfigFile      string `json:"config_file,omitempty"`
}

// S3FromEnvironment reads the variables that Amazon's own tools use.
func S3FromEnvironment() S3 {
	text := func(name string) string { return strings.TrimSpace(os.Getenv("AWS_" + name)) }
	file := func(name string) (path string) {
		if path = text(name); path != "" {
			path, _ = filepath.Abs(path) // it may be remembered; a file that cannot be placed is not read
		}
		return path
	}
	return S3{
		Endpoint: strings.TrimRight(cmp.Or(text("ENDPOINT_URL_S3"), text("ENDPOINT_URL")), "/"),
		Region:   cmp.Or(text("REGION"), text("DEFAULT_REGION")),
		ID:       text("ACCESS_KEY_ID"), Secret: text("SECRET_ACCESS_KEY"), Token: text("SESSION_TOKEN"),
		Profile: text("PROFILE"), CredentialsFile: file("SHARED_CREDENTIALS_FILE"), ConfigFile: file("CONFIG_FILE"),
	}
}

// or chooses between the present settings and earlier ones, so that neither's keys go to the other's endpoint.
func (s S3) or(earlier S3) S3 {
	namesKeys := s.ID != "" || s.Profile != "" || s.CredentialsFile != ""
	switch {
	case earlier == S3{}, s.Endpoint != earlier.Endpoint && s.Endpoint != "":
		return s
	case s.Endpoint != earlier.Endpoint:
		return earlier
	case namesKeys:
		s.Region = cmp.Or(s.Region, earlier.Region)
		return s
	}
	earlier.Region = cmp.Or(s.Region, earlier.Region)
	return earlier
}

// withProfile completes the settings from the shared files.
func (s S3) withProfile() (S3, error) {
	home, _ := os.UserHomeDir()
	profile := cmp.Or(s.Profile, "default")
	config := readSection(cmp.Or(s.ConfigFile, filepath.Join(home, ".aws", "config")), "profile "+profile, profile)
	s.Region, s.Endpoint = cmp.Or(s.Region, config["region"], "us-east-1"), cmp.Or(s.Endpoint, config["endpoint_url"])
	for _, keys := range []map[string]string{readSection(cmp.Or(s.CredentialsFile, filepath.Join(home, ".aws", "credentials")), profile), config} {
		if s.ID == "" {
			s.ID, s.Secret, s.Token = keys["aws_access_key_id"], keys["aws_secret_access_key"], keys["aws_session_token"]
		}
	}
	switch {
	case s.ID != "" && s.Secret == "":
		return s, errors.New("the access key has no secret: set AWS_SECRET_ACCESS_KEY too")
	case s.ID == "" && s.Profile != "":
		return s, fmt.Errorf("the AWS profile %q has no access key that can be read: put one in the shared credentials file, "+
			"or set the variables that `aws configure export-credentials --format env` prints", s.Profile)
	case !regionPattern.MatchString(s.Region):
		return s, fmt.Errorf("%q is not a region: set AWS_REGION to one such as us-east-1", s.Region)
	}
	return s, nil
}

var regionPattern = regexp.MustCompile(`^[\w-]+$`)

// readSection returns the first of these sections that a file has. A parser's error is dropped: it quotes a line.
func readSection(path string, names ...string) map[string]string {
	file, err := ini.LoadSources(ini.LoadOptions{AllowNestedValues: true, SkipUnrecognizableLines: true, SpaceBeforeInlineComment: true}, path)
	for _, name := range names {
		if err == nil && file.HasSection(name) {
			return file.Section(name).KeysHash()
		}
	}
	return nil
}

// folder returns the web address of a bucket's prefix.
func (s S3) folder(bucket, prefix string) (string, error) {
	// The signature covers the path as S3 spells it, in which only the unreserved characters stand for themselves.
	prefix = strings.NewReplacer("+", "%20", "%2F", "/").Replace(url.QueryEscape(prefix))
	switch u, err := url.Parse(s.Endpoint); {
	case s.Endpoint == "" && !strings.Contains(bucket, "."): // a dot would not match the certificate
		return fmt.Sprintf("https://%s.s3.%s.amazonaws.com%s", bucket, s.Region, prefix), nil
	case s.Endpoint == "":
		return fmt.Sprintf("https://s3.%s.amazonaws.com/%s%s", s.Region, bucket, prefix), nil
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "":
		return "", errors.New("AWS_ENDPOINT_URL is not a server's address: set it to one such as https://HOST:PORT")
	}
	return strings.TrimRight(s.Endpoint, "/") + "/" + bucket + prefix, nil
}

// sign leaves a request as it is if there are no keys, as for a public bucket.
func (s S3) sign(request *http.Request) error {
	if s.ID == "" {
		return nil
	}
	noBody := sha256.Sum256(nil)
	signer := sigv4.New(func(o *v4.SignerOptions) { o.DisableDoublePathEscape, o.AddPayloadHashHeader = true, true })
	return signer.SignRequest(&sigv4.SignRequestInput{
		Request: request, PayloadHash: noBody[:], Service: "s3", Region: s.Region,
		Credentials: credentials.Credentials{AccessKeyID: s.ID, SecretAccessKey: s.Secret, SessionToken: s.Token},
	})
}
