package prefixes

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func expectCapped(t *testing.T, s *Store, capBytes int64) {
	t.Helper()
	if got := size(t, s); got > capBytes {
		t.Fatalf("%d bytes under a cap of %d", got, capBytes)
	}
}

// watchCap measures the files all the time, until stop is called.
func watchCap(t *testing.T, s *Store, capBytes int64) (stop func()) {
	stopping, peak := make(chan struct{}), make(chan int64)
	go func() {
		var most int64
		for {
			select {
			case <-stopping:
				peak <- most
				return
			case <-time.After(100 * time.Microsecond):
				bytes, _ := s.Size()
				most = max(most, bytes)
				if log, _ := sizeOf(s.files.log()); log > transactionBytes {
					t.Errorf("the log took %d bytes", log)
				}
			}
		}
	}()
	return func() {
		close(stopping)
		if most := <-peak; most > capBytes || most < capBytes/2 {
			t.Errorf("the files peaked at %d bytes under a cap of %d", most, capBytes)
		}
	}
}

func TestTheCapHoldsThroughTwoModelsAndARestart(t *testing.T) {
	home := t.TempDir()
	defer watchCap(t, open(t, home, 0), 10*megabyte)()
	rank := 0
	for _, sizes := range [][]int{{pieceBytes, pieceBytes, pieceBytes}, {1 << 10, 3 * megabyte}, {60_000, 70_000, 40_000, 300_000}} {
		s := open(t, home, 10*megabyte)
		for range 20 {
			rank++
			put(t, s, name(rank), int64(rank), "", sizes...)
		}
		if held := len(listed(t, s)); held < 2 {
			t.Errorf("holds %d entries of %v", held, sizes)
		}
		expectParts(t, s, name(rank), sizes...)
		s.Close()
	}
}

func TestALoweredCapHoldsForEveryStore(t *testing.T) {
	home := t.TempDir()
	worker, window := open(t, home, 50*megabyte), open(t, home, 0)
	rank := 0
	fill := func() {
		for range 12 {
			rank++
			put(t, worker, name(rank), int64(rank), "", megabyte)
			put(t, worker, name(-rank), int64(rank), "", megabyte)
		}
	}
	fill()
	must(t, window.Forget("nobody"))
	if held := len(listed(t, window)); held != 24 {
		t.Errorf("a store that only deletes used its cap: %d entries", held)
	}
	must(t, window.SetCap(20*megabyte))
	expectCapped(t, window, 20*megabyte)
	must(t, window.Clear())
	fill()
	expectCapped(t, window, 20*megabyte)

	must(t, window.SetCap(LeastCap-1))
	if stored, err := worker.Write(name(0), 0, 1, 1, "", nil); stored || err != nil || size(t, window) != 0 {
		t.Errorf("under the least cap: %v, %v, %d bytes", stored, err, size(t, window))
	}
	must(t, window.SetCap(20*megabyte))
	fill()
	worker.Close()

	worker = open(t, home, LeastCap)
	put(t, worker, name(0), 1000, "", pieceBytes)
	expectCapped(t, window, LeastCap)
}

func TestTheLastOfTheDiskIsLeftFree(t *testing.T) {
	s, others := open(t, t.TempDir(), 1000*megabyte), int64(89*megabyte)
	free := func() int64 { return 100*megabyte - others - size(t, s) }
	statfs = func(_ string, disk *unix.Statfs_t) error {
		*disk = unix.Statfs_t{Bsize: 1, Blocks: 100 * megabyte, Bavail: uint64(free())}
		return nil
	}
	defer func() { statfs = unix.Statfs }()
	if stored, err := s.Write(name(0), 0, 1, 1, "", nil); stored || err != nil || size(t, s) != 0 {
		t.Errorf("on a nearly full disk: %v, %v, %d bytes", stored, err, size(t, s))
	}
	others = 70 * megabyte
	for number := range 30 {
		if put(t, s, name(number), int64(number), "", megabyte); free() < 10*megabyte {
			t.Fatalf("%d bytes are free", free())
		}
	}
}

// Random changes to many small entries, whose rows split and merge pages, with a map beside them.
func TestRandomChangesKeepTheCapAndLeaveNoTrace(t *testing.T) {
	const capBytes = 12 * megabyte
	random := rand.New(rand.NewPCG(1, 2))
	s := open(t, t.TempDir(), capBytes)
	defer watchCap(t, s, capBytes)()
	marks := func(number, size int) []byte {
		return bytes.Repeat(fmt.Appendf(nil, "<%06d>", number), size/8)
	}
	sizes, owners := map[string]int{}, map[string]map[string]bool{}
	for round := range 12 {
		for range 150 {
			number, owner := random.IntN(1e6), fmt.Sprint(random.IntN(4))
			id := group + string(marks(number, 8+random.IntN(1100)))
			sizes[id], owners[id] = 8*random.IntN([]int{128, 1024, 40_000}[random.IntN(3)]), map[string]bool{owner: true}
			if stored, err := s.Write(id, 0, 1, int64(round*1000+random.IntN(1000)), owner, marks(number, sizes[id])); err != nil {
				t.Fatal(stored, err)
			}
		}
		ranks, toucher := map[string]int64{}, fmt.Sprint(random.IntN(4))
		for _, id := range listed(t, s) {
			if random.IntN(3) == 0 {
				ranks[id], owners[id][toucher] = int64(round*1000+random.IntN(1000)), true
			}
		}
		must(t, s.Touch(toucher, ranks))
		before, forgotten := listed(t, s), fmt.Sprint(random.IntN(4))
		must(t, s.Forget(forgotten))
		kept := map[string]bool{}
		for _, id := range listed(t, s) {
			mark, into := id[len(group):len(group)+8], make([]byte, sizes[id])
			if err := s.Read(id, 0, into); err != nil || string(into) != strings.Repeat(mark, sizes[id]/8) {
				t.Fatalf("%s: %v", mark, err)
			}
			kept[mark] = true
		}
		for _, id := range before {
			if delete(owners[id], forgotten); kept[id[len(group):len(group)+8]] != (len(owners[id]) > 0) {
				t.Fatalf("round %d: %.40s has the owners %v", round, id, owners[id])
			}
		}
		for mark := range marksInFiles(t, s) {
			if !kept[mark] {
				t.Errorf("round %d: %s lingers", round, mark)
			}
		}
	}
}

func marksInFiles(t *testing.T, s *Store) map[string]bool {
	found := map[string]bool{}
	for _, path := range s.files.all()[:2] {
		file, err := os.ReadFile(path)
		must(t, err)
		var last []byte
		for piece := range bytes.SplitSeq(file, []byte("<")) {
			if len(piece) >= 7 && !bytes.Equal(piece, last) && markEnd.Match(piece[:7]) {
				found["<"+string(piece[:7])] = true
			}
			last = piece
		}
	}
	return found
}

var markEnd = regexp.MustCompile(`^\d{6}>$`)
