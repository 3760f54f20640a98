package prefixes

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

const megabyte = 1_000_000

var group = strings.Repeat("g", 32)

func open(t testing.TB, home string, capBytes int64) *Store {
	s := New(home, capBytes)
	t.Cleanup(s.Close)
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func name(number int) string { return fmt.Sprintf("%s\x00\xff%06d", group, number) }

// content is bytes that belong to one part alone.
func content(id string, part, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, id, part))).Read(data)
	return data
}

// put writes a whole entry.
func put(t testing.TB, s *Store, id string, rank int64, owner string, sizes ...int) {
	t.Helper()
	for part, size := range sizes {
		if stored, err := s.Write(id, part, len(sizes), rank, owner, content(id, part, size)); !stored || err != nil {
			t.Fatalf("part %d of %q: stored %v, %v", part, id, stored, err)
		}
	}
}

func expectParts(t testing.TB, s *Store, id string, sizes ...int) {
	t.Helper()
	for part, size := range sizes {
		into := make([]byte, size)
		if err := s.Read(id, part, into); err != nil || !bytes.Equal(into, content(id, part, size)) {
			t.Fatalf("part %d of %q is not what was written: %v", part, id, err)
		}
	}
}

func listed(t testing.TB, s *Store) []string {
	t.Helper()
	ids, err := s.List(group)
	must(t, err)
	return ids
}

func expectListed(t testing.TB, s *Store, numbers ...int) {
	t.Helper()
	var want []string
	for _, number := range numbers {
		want = append(want, name(number))
	}
	if got := listed(t, s); !slices.Equal(got, want) {
		t.Fatalf("listed %q, want %q", got, want)
	}
}

func size(t testing.TB, s *Store) int64 {
	t.Helper()
	bytes, err := s.Size()
	must(t, err)
	return bytes
}

func TestPartsOfEverySizeOutlastARestart(t *testing.T) {
	home := t.TempDir() + "/a folder?é#%41"
	sizes := []int{0, 1, 1 << 10, pieceBytes - 1, pieceBytes, pieceBytes + 1, 21 << 20}
	s := open(t, home, 100*megabyte)
	put(t, s, name(1), 7, "", sizes...)
	s.Close()
	s = open(t, home, 100*megabyte)
	expectListed(t, s, 1)
	expectParts(t, s, name(1), sizes...)
	if rank, err := s.TopRank(); rank != 7 || err != nil {
		t.Errorf("top rank %d, %v", rank, err)
	}
	for _, path := range s.files.all()[:3] {
		if file, err := os.Stat(path); err != nil || file.Mode() != 0o600 {
			t.Errorf("%s: %v, %v", path, file, err)
		}
	}
}

func TestOwnersShareEntries(t *testing.T) {
	s := open(t, t.TempDir(), 100*megabyte)
	put(t, s, name(1), 1, "a", megabyte)
	put(t, s, name(2), 2, "a", 5*megabyte)
	put(t, s, name(3), 3, "", megabyte)
	must(t, s.Touch("b", map[string]int64{name(1): 9, name(3): 8, name(4): 99}))
	if rank, _ := s.TopRank(); rank != 9 {
		t.Errorf("top rank %d", rank)
	}
	must(t, s.Forget("a"))
	expectListed(t, s, 1, 3)
	if got := size(t, s); got > 3*megabyte {
		t.Errorf("%d bytes are left", got)
	}
	expectParts(t, s, name(1), megabyte)
	must(t, s.Forget("b"))
	expectListed(t, s, 3)
	must(t, s.Drop(name(3)))
	expectListed(t, s)
}

func TestLowerRanksMakeRoom(t *testing.T) {
	s := open(t, t.TempDir(), 10*megabyte)
	for number, rank := range []int64{20, 10, 30, 40} {
		put(t, s, name(number), rank, "", megabyte, megabyte)
	}
	expectListed(t, s, 0, 2, 3)
	if stored, err := s.Write(name(4), 0, 1, 20, "", make([]byte, 2*megabyte)); stored || err != nil {
		t.Errorf("with none of lower rank: %v, %v", stored, err)
	}
	if stored, err := s.Write(name(5), 0, 1, 99, "", make([]byte, 10*megabyte)); stored || err != nil {
		t.Errorf("larger than the cap: %v, %v", stored, err)
	}
	expectListed(t, s, 0, 2, 3)
	must(t, s.SetCap(6*megabyte))
	expectListed(t, s, 3)
	must(t, s.Clear())
	if got := size(t, s); got != 0 {
		t.Errorf("%d bytes are left", got)
	}
}

func TestOnlyWritingCreatesFiles(t *testing.T) {
	home := t.TempDir()
	s := open(t, home, 10*megabyte)
	expectListed(t, s)
	if rank, err := s.TopRank(); rank != 0 || err != nil || size(t, s) != 0 || s.Read(name(1), 0, nil) == nil {
		t.Errorf("an empty store has something: %d, %v", rank, err)
	}
	must(t, errors.Join(s.Touch("a", map[string]int64{name(1): 1}), s.Drop(name(1)), s.Forget("a"), s.Rest(), s.SetCap(megabyte), s.Clear()))
	s.Close()
	if made, _ := os.ReadDir(home); len(made) > 0 {
		t.Errorf("made %v", made)
	}
	if _, err := s.Write(name(1), 0, 1, 1, "", nil); !errors.Is(err, errClosed) {
		t.Errorf("after closing: %v", err)
	}
}

func TestAnEntryIsListedOnceItHasEveryPart(t *testing.T) {
	s := open(t, t.TempDir(), 10*megabyte)
	for _, part := range []int{2, 0, 2, 1} {
		expectListed(t, s)
		_, err := s.Write(name(1), part, 3, 1, "", content(name(1), part, 900_000))
		must(t, err)
	}
	expectListed(t, s, 1)
	put(t, s, name(1), 1, "", 10, 20, 30)
	expectParts(t, s, name(1), 10, 20, 30)
	put(t, s, name(1), 1, "", 2*pieceBytes)
	expectParts(t, s, name(1), 2*pieceBytes)
	for _, wrong := range [][2]int{{0, 0}, {0, pieceBytes}, {0, 2*pieceBytes - 1}, {0, 2*pieceBytes + 1}, {1, 20}, {-1, 20}} {
		if s.Read(name(1), wrong[0], make([]byte, wrong[1])) == nil {
			t.Errorf("read part %d as %d bytes", wrong[0], wrong[1])
		}
	}
}

func TestGroupsAreBytes(t *testing.T) {
	s := open(t, t.TempDir(), 10*megabyte)
	ids := []string{"\x00", "\x00\x00", "a\xfe\xff", "a\xff", "a\xff\xff", "b", strings.Repeat("\xff", maxIDBytes)}
	for _, id := range ids {
		put(t, s, id, 1, "", 1)
	}
	for _, group := range []string{"", "\x00", "a", "a\xfe", "a\xff", "c", "\xff\xff"} {
		want := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !strings.HasPrefix(id, group) })
		if got, err := s.List(group); err != nil || !slices.Equal(got, want) {
			t.Errorf("group %q: %q, %v", group, got, err)
		}
	}
}

func TestInputPastTheLimitsIsRefused(t *testing.T) {
	s := open(t, t.TempDir(), 10*megabyte)
	long := strings.Repeat("x", 2<<10+1)
	write := func(id string, part, parts int, owner string) error {
		_, err := s.Write(id, part, parts, 1, owner, nil)
		return err
	}
	for i, err := range []error{write(long, 0, 1, ""), write("a", 0, 1, long), write("a", 1, 1, ""), write("a", -1, 1, ""),
		write("a", 0, maxParts+1, ""), s.Touch(long, nil), s.SetCap(-1)} {
		if err == nil {
			t.Errorf("case %d was taken", i)
		}
	}
}

func TestIncompleteEntriesAreEvictedAndForgotten(t *testing.T) {
	s := open(t, t.TempDir(), 10*megabyte)
	for number := range 20 {
		if stored, err := s.Write(name(number), 0, 2, int64(number), "a", make([]byte, 2*megabyte)); !stored || err != nil {
			t.Fatal(number, stored, err)
		}
	}
	must(t, s.Forget("a"))
	if got := size(t, s); got > megabyte {
		t.Errorf("%d bytes are left", got)
	}
}

func TestReadersDoNotWaitForAWriter(t *testing.T) {
	home := t.TempDir()
	s := open(t, home, 10*megabyte)
	put(t, s, name(1), 1, "", megabyte)
	must(t, s.change(storing, func(w *writer) {
		w.Run("DELETE FROM entries")
		for _, reader := range []*Store{s, open(t, home, 0)} {
			expectListed(t, reader, 1)
			expectParts(t, reader, name(1), megabyte)
		}
	}))
}
