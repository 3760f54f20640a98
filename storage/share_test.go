package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"
)

func TestASharedPackGivesItsOwnFilesEvenOnceItIsRemoved(t *testing.T) {
	library, pack := plainPack(t)
	files := readTree(t, pack.Dir)
	check(t, os.WriteFile(filepath.Join(pack.Dir, "notes.txt"), nil, 0o644))
	shared, err := pack.Share()
	check(t, err)
	for _, name := range []string{"notes.txt", "", "../tiny/" + denseFile, expertFile(2)} {
		if _, _, err := shared.Open(name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%q gave %v", name, err)
		}
	}
	check(t, errors.Join(pack.Close(), library.Remove(pack.Name)))
	etags := map[string]bool{}
	for name, want := range files {
		content, etag, err := shared.Open(name)
		check(t, err)
		check(t, errors.Join(iotest.TestReader(content, want), content.Close()))
		etags[etag] = true
	}
	content, _, err := shared.Open(denseFile)
	check(t, errors.Join(err, shared.Close()))
	if _, err := io.ReadAll(content); !errors.Is(err, fs.ErrClosed) || len(etags) != len(files) {
		t.Errorf("a late read gave %v, and the ETags are %v", err, etags)
	}
}
