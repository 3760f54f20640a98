package hub

import (
	"path/filepath"
	"strings"
	"testing"
)

const mirror = "https://mirror.example/hf"

// refs holds the zero Ref for text that is refused.
var refs = map[string]Ref{
	"ibm-granite/granite-3.1-1b":                      {"ibm-granite/granite-3.1-1b", "main"},
	"https://huggingface.co/a/b/":                     {"a/b", "main"},
	"https://huggingface.co/a/b.git":                  {"a/b", "main"},
	"hf.co/a/b?library=mlx#usage":                     {"a/b", "main"},
	"https://huggingface.co/a/b/tree/v1.0":            {"a/b", "v1.0"},
	"https://huggingface.co/a/b/tree/refs%2Fpr%2F3":   {"a/b", "refs/pr/3"},
	"https://huggingface.co/a/b/blob/dev/config.json": {"a/b", "dev"},
	mirror + "/a/b":                                   {"a/b", "main"},
	"https://huggingface.co/a/b/tree/main/4bit":       {},
	"https://huggingface.co/a/b/tree/..%2F..":         {},
	"https://huggingface.co/datasets/a":               {},
	"https://huggingface.co.example/a/b":              {},
	"https://huggingface.co/a":                        {},
	"../b":                                            {},
	"/a/b":                                            {},
	"a/b/c":                                           {},
}

func TestParseRef(t *testing.T) {
	for text, want := range refs {
		if got, err := ParseRef(text, mirror); got != want || (err != nil) != (want == Ref{}) {
			t.Errorf("%s gave %v and %v; want %v", text, got, err, want)
		}
	}
}

func FuzzParseRef(f *testing.F) {
	for text := range refs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := ParseRef(text, mirror)
		path := ref.Repo + "/" + ref.Revision
		if err == nil && (filepath.Clean(path) != path || !filepath.IsLocal(path) ||
			strings.Count(ref.Repo, "/") != 1 || strings.ContainsAny(path, "?#% \n")) {
			t.Errorf("%q gave %v", text, ref)
		}
	})
}
