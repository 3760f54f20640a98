package prefixes

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	"sluice/history/prefixes/internal/raw"
)

// alter changes the database behind the store's back.
func alter(t *testing.T, path files, statements string) {
	t.Helper()
	c := raw.Open(string(path))
	defer c.Close()
	c.Script(statements)
	c.Checkpoint()
	must(t, c.Err())
}

func TestAChangedPartIsAMiss(t *testing.T) {
	const first, second = "1", "3" // the first pieces of the first entry's two parts
	swap := func(a, b string) string {
		return "UPDATE pieces SET piece = -1 WHERE piece = " + a + "; UPDATE pieces SET piece = " + a + " WHERE piece = " + b +
			"; UPDATE pieces SET piece = " + b + " WHERE piece = -1;"
	}
	for fault, statements := range map[string]string{
		"zeroed":                   "UPDATE pieces SET data = zeroblob(length(data)) WHERE piece = " + first,
		"truncated":                "UPDATE pieces SET data = substr(data, 1, 1000) WHERE piece = " + first,
		"missing a piece":          "DELETE FROM pieces WHERE piece = " + first + " + 1",
		"pieces swapped":           swap(first, first+" + 1"),
		"swapped, with their sums": swap(first, second) + swap(first+" + 1", second+" + 1") + "UPDATE entries SET sums = unhex(hex(substr(sums, 5)) || hex(substr(sums, 1, 4)))",
		"under another id":         "CREATE TEMP TABLE was AS SELECT * FROM entries; DELETE FROM entries; INSERT INTO entries SELECT a.entry, b.id, 1, 0, a.sums FROM was a JOIN was b ON a.entry != b.entry",
	} {
		t.Run(fault, func(t *testing.T) {
			s := open(t, t.TempDir(), 20*megabyte)
			put(t, s, name(1), 1, "", 2*pieceBytes, 2*pieceBytes)
			put(t, s, name(2), 1, "", 2*pieceBytes, 2*pieceBytes)
			alter(t, s.files, "PRAGMA temp_store = MEMORY;"+statements)
			expectListed(t, s, 1, 2)
			if err := s.Read(name(1), 0, make([]byte, 2*pieceBytes)); !errors.Is(err, errMiss) {
				t.Errorf("read: %v", err)
			}
			put(t, s, name(1), 1, "", 2*pieceBytes, 2*pieceBytes)
			expectParts(t, s, name(1), 2*pieceBytes, 2*pieceBytes)
		})
	}
}

func TestABadFileIsReplaced(t *testing.T) {
	for fault, spoil := range map[string]func(*testing.T, files){
		"empty":           func(t *testing.T, f files) { must(t, os.Truncate(string(f), 0)) },
		"truncated":       func(t *testing.T, f files) { must(t, os.Truncate(string(f), 3*pageBytes+5)) },
		"noise":           func(t *testing.T, f files) { must(t, os.WriteFile(string(f), content("", 0, megabyte), 0o600)) },
		"removed":         func(t *testing.T, f files) { must(t, os.Remove(string(f))) },
		"another's":       func(t *testing.T, f files) { alter(t, f, "PRAGMA application_id = 7") },
		"another version": func(t *testing.T, f files) { alter(t, f, "PRAGMA user_version = 2") },
		"without a log": func(t *testing.T, f files) {
			file, err := os.ReadFile(string(f))
			copy(file[18:], "\x01\x01")
			must(t, errors.Join(err, os.WriteFile(string(f), file, 0o600)))
		},
		"other tables": func(t *testing.T, f files) { alter(t, f, "DROP TABLE entries") },
		"a link": func(t *testing.T, f files) {
			must(t, errors.Join(os.Rename(string(f), string(f)+".mine"), os.Symlink(string(f)+".mine", string(f))))
			t.Cleanup(func() {
				if bytes, _ := sizeOf(string(f) + ".mine"); bytes < megabyte {
					t.Error("the link's target was cut")
				}
			})
		},
	} {
		t.Run(fault, func(t *testing.T) {
			home := t.TempDir()
			s := open(t, home, 10*megabyte)
			put(t, s, name(1), 1, "a", megabyte)
			s.Close()
			spoil(t, s.files)
			s = open(t, home, 10*megabyte)
			expectListed(t, s)
			put(t, s, name(2), 1, "a", megabyte)
			expectListed(t, s, 2)
			expectParts(t, s, name(2), megabyte)
		})
	}
}

func TestRandomDamageNeverGivesWrongBytes(t *testing.T) {
	sizes := []int{1 << 10, 200_000}
	s := open(t, t.TempDir(), 10*megabyte)
	for number := range 8 {
		put(t, s, name(number), int64(number), "a", sizes...)
	}
	s.Close()
	whole, err := os.ReadFile(string(s.files))
	must(t, err)
	random, misses := rand.New(rand.NewPCG(3, 4)), 0
	for range 40 {
		damaged := bytes.Clone(whole)
		for range 1 + random.IntN(4) { // the ends of a page are where its structure is
			page := random.IntN([]int{8, len(whole) / pageBytes}[random.IntN(2)])
			damaged[page*pageBytes+[]int{random.IntN(24), pageBytes - 1 - random.IntN(400)}[random.IntN(2)]] ^= byte(1 + random.IntN(255))
		}
		s := open(t, t.TempDir(), 10*megabyte)
		must(t, os.WriteFile(string(s.files), damaged, 0o600))
		listed(t, s)
		for i := range 16 {
			into := make([]byte, sizes[i%2])
			if s.Read(name(i/2), i%2, into) != nil {
				misses++
			} else if !bytes.Equal(into, content(name(i/2), i%2, len(into))) {
				t.Fatal("read wrong bytes")
			}
		}
		must(t, s.Forget("a"))
		put(t, s, name(9), 9, "b", sizes...)
		expectParts(t, s, name(9), sizes...)
		s.Close()
	}
	if misses == 0 {
		t.Error("no damage was met")
	}
}
