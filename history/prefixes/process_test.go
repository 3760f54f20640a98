package prefixes

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sluice/history/prefixes/internal/raw"
)

const workerCap = 10 * megabyte

var workerSizes = []int{1 << 10, pieceBytes, megabyte + 1}

// TestMain makes the test binary a worker, which writes until it is killed and prints each entry's number.
func TestMain(m *testing.M) {
	home := os.Getenv("PREFIXES_TEST_WORKER")
	if home == "" {
		os.Exit(m.Run())
	}
	s := New(home, workerCap)
	top, err := s.TopRank()
	for number := int(top) + 1; err == nil; number++ {
		for part, size := range workerSizes {
			stored, failure := s.Write(name(number), part, len(workerSizes), int64(number), strconv.Itoa(number%3), content(name(number), part, size))
			if err = errors.Join(err, failure); !stored {
				err = errors.Join(err, errors.New("not stored"))
			}
		}
		if _, failure := fmt.Println(number); number%5 == 0 {
			err = errors.Join(err, failure, s.Forget("1"), s.Rest())
		}
	}
	fmt.Println(err)
	os.Exit(1)
}

// startWorker returns functions that wait for the worker's next entry, and kill it.
func startWorker(t *testing.T, home string) (await, kill func()) {
	worker := exec.Command(os.Args[0])
	worker.Env = append(os.Environ(), "PREFIXES_TEST_WORKER="+home)
	output, err := worker.StdoutPipe()
	must(t, errors.Join(err, worker.Start()))
	kill = func() { _, _ = worker.Process.Kill(), worker.Wait() }
	t.Cleanup(kill)
	lines := bufio.NewScanner(output)
	return func() {
		t.Helper()
		lines.Scan()
		if _, err := strconv.Atoi(lines.Text()); err != nil {
			t.Fatalf("the worker said %q", lines.Text())
		}
	}, kill
}

func expectSound(t *testing.T, path files) {
	t.Helper()
	c := raw.Open(string(path))
	defer c.Close()
	c.Each("PRAGMA integrity_check", func(row raw.Row) {
		if verdict := string(row.Bytes(0)); verdict != "ok" {
			t.Error(verdict)
		}
	})
	if strays := c.Number(`SELECT (SELECT count(*) FROM places WHERE place >> 28 NOT IN (SELECT entry FROM entries))
		+ (SELECT count(*) FROM pieces WHERE piece NOT IN (SELECT piece FROM places))
		+ (SELECT count(*) FROM entries WHERE entry NOT IN (SELECT entry FROM owners))`); strays != 0 {
		t.Errorf("%d rows could never be forgotten", strays)
	}
	must(t, c.Err())
}

func TestAKillLeavesEveryListedEntryWhole(t *testing.T) {
	home, random := t.TempDir(), rand.New(rand.NewPCG(5, 6))
	defer watchCap(t, open(t, home, 0), workerCap)()
	for range 15 {
		await, kill := startWorker(t, home)
		await()
		time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
		kill()
		s := open(t, home, workerCap)
		ids := listed(t, s)
		if len(ids) == 0 {
			t.Fatal("every entry was lost")
		}
		for _, id := range ids {
			expectParts(t, s, id, workerSizes...)
		}
		expectSound(t, s.files)
		s.Close()
	}
}

func TestAWorkerCarriesOnBesideAnotherProcess(t *testing.T) {
	home, random := t.TempDir(), rand.New(rand.NewPCG(7, 8))
	window := open(t, home, 0)
	defer watchCap(t, window, workerCap)()
	await, kill := startWorker(t, home)
	for range 40 {
		await()
		for _, id := range listed(t, window) {
			into := make([]byte, workerSizes[2])
			if err := window.Read(id, 2, into); err != nil && !errors.Is(err, errMiss) || err == nil && !bytes.Equal(into, content(id, 2, len(into))) {
				t.Fatalf("read beside a writer: %v", err)
			}
		}
		switch random.IntN(4) {
		case 0:
			must(t, window.Clear())
		case 1:
			must(t, window.SetCap(workerCap-int64(random.IntN(4*megabyte))))
		default:
			must(t, window.Forget(strconv.Itoa(random.IntN(3))))
		}
	}
	for before := listed(t, window); len(before) == 0; before = listed(t, window) {
		await()
	}
	kill()
	for _, id := range listed(t, window) {
		expectParts(t, window, id, workerSizes...)
	}
	expectSound(t, window.files)
}

// limitFiles makes this process's writes fail past an offset, as on a full disk, until lift is called.
func limitFiles(t *testing.T, bytes uint64) (lift func()) {
	var was unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &was))
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: was.Max}))
	return func() { must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &was)) }
}

func TestAFailedWriteGivesTheDiskBack(t *testing.T) {
	if os.Getenv("PREFIXES_TEST_ALONE") == "" { // the limit would also stop the log that go test keeps
		alone := exec.Command(os.Args[0], "-test.run", t.Name())
		alone.Env = append(os.Environ(), "PREFIXES_TEST_ALONE=1")
		if output, err := alone.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	for _, limit := range []uint64{100_000, 400_000, 700_000, 2 * megabyte, 5 * megabyte} {
		s := open(t, t.TempDir(), 20*megabyte)
		lift := limitFiles(t, limit)
		stored, err := s.Write(name(1), 0, 1, 1, "a", make([]byte, 8*megabyte))
		lift()
		if stored || err == nil || size(t, s) != 0 {
			t.Errorf("limit %d: %v, %v, and %d bytes are left", limit, stored, err, size(t, s))
		}
		put(t, s, name(2), 1, "a", megabyte)
		expectParts(t, s, name(2), megabyte)

		must(t, s.Rest())
		lift = limitFiles(t, 40_000)
		err = s.Forget("a")
		lift()
		if err != nil || size(t, s) != 0 {
			t.Errorf("forgetting on a full disk: %v, and %d bytes are left", err, size(t, s))
		}
	}
}
