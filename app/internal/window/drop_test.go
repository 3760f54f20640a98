package window

import (
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

// listener is a desktop that only hears events.
type listener struct {
	Desktop
	data string
}

func (l *listener) Emit(_, data string) { l.data = data }

func TestADropTellsModelsFromAttachments(t *testing.T) {
	root := t.TempDir()
	var paths []string
	var want []Dropped
	for _, one := range []Dropped{
		{"checkpoint/config.json", true},
		{"checkpoint/README.md", true},
		{"checkpoint/model.safetensors", true},
		{"project/config.json", false},
		{"project/data.npz", true},
		{"project/100% \"flag\" 🏴󠁧󠁢󠁳󠁣󠁴󠁿.go", false},
		{"downloads/Model.GGUF", true},
		{"downloads/paper.pdf", false},
	} {
		one.Path = filepath.Join(root, one.Path)
		if err := os.MkdirAll(filepath.Dir(one.Path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(one.Path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		paths, want = append(paths, one.Path), append(want, one)
	}
	var page listener
	New(Options{}, &page).Dropped(append(paths, "", "https://example.com/", root))

	var got []Dropped
	text, err := url.PathUnescape(page.data)
	if err == nil {
		err = json.Unmarshal([]byte(text), &got)
	}
	if want = append(want, Dropped{root, true}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the page heard %v (%v), not %v", got, err, want)
	}
}
