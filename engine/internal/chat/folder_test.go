package chat

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/engine/generate"
)

var tokenizerFolders = map[string]string{
	"bytelevel": "../../testdata/models/qwen3",
	"metaspace": "testdata/metaspace",
	"prepend":   "testdata/prepend",
	"words":     "testdata/words",
}

// Ids in the byte-level tokenizer.
const (
	endOfText int32 = 296 + iota
	turnStart
	turnEnd
	thinkStart
)

// folder is a model's files by name.
type folder map[string]string

func readFolder(t testing.TB, tokenizer string) folder {
	t.Helper()
	return readFiles(t, tokenizerFolders[tokenizer])
}

func readFiles(t testing.TB, directory string) folder {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(directory, "*.json"))
	check(t, err)
	files := folder{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		check(t, err)
		files[filepath.Base(path)] = string(data)
	}
	return files
}

// with returns a copy of f with changes, in which an empty file is a missing one.
func (f folder) with(changes folder) folder {
	changed := maps.Clone(f)
	maps.Copy(changed, changes)
	return changed
}

// editTokenizer returns a copy of f whose tokenizer.json has been through edit.
func (f folder) editTokenizer(t testing.TB, edit func(file, model map[string]any)) folder {
	t.Helper()
	var file map[string]any
	check(t, json.Unmarshal([]byte(f["tokenizer.json"]), &file))
	edit(file, file["model"].(map[string]any))
	data, err := json.Marshal(file)
	check(t, err)
	return f.with(folder{"tokenizer.json": string(data)})
}

func (f folder) read(name string) ([]byte, error) {
	if f[name] == "" {
		return nil, fs.ErrNotExist
	}
	return []byte(f[name]), nil
}

func (f folder) open(t testing.TB) *Codec {
	t.Helper()
	codec, err := Open(f.read)
	check(t, err)
	t.Cleanup(codec.Close)
	return codec
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// streamed is what a reply gave.
type streamed struct {
	deltas    []string
	reasoning string
	calls     []generate.ToolCall
	stopped   bool
}

func (s *streamed) text() string { return strings.Join(s.deltas, "") }

// stream pushes ids as the reply to a request, which had the given prompt.
func stream(codec *Codec, request *generate.Request, prompt, ids []int32) *streamed {
	s := &streamed{}
	reply := codec.NewReply(request, prompt, generate.Observer{
		Text:      func(delta string) { s.deltas = append(s.deltas, delta) },
		Reasoning: func(delta string) { s.reasoning += delta },
		ToolCall:  func(call generate.ToolCall) { s.calls = append(s.calls, call) },
	})
	for _, id := range ids {
		s.stopped = reply.Push(id)
	}
	reply.Flush()
	return s
}

// decode returns the text of ids, unparsed.
func decode(codec *Codec, ids []int32) string {
	text := stream(codec, &generate.Request{}, nil, ids).text()
	if codec.pieces.dummySpace {
		return strings.TrimPrefix(text, " ")
	}
	return text
}

func from(role, content string) *generate.Request {
	return &generate.Request{Messages: []generate.Message{{Role: role, Content: content}}}
}

func user(content string) *generate.Request { return from("user", content) }
