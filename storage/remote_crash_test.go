package storage

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// remoteVictim is the work of a process that TestMain is about to kill.
func remoteVictim(library *Library, work, url string) error {
	library.freeBytes = func(string) (uint64, error) { return 1 << 40, nil }
	options := RemoteOptions{Sources: []Source{{URL: url}}, CacheFolder: filepath.Join(library.dir, ".cache"), CacheBytes: 1 << 30}
	switch work {
	case "import":
		_, err := library.Import(context.Background(), url, ImportOptions{Keep: 100, Describe: describeTiny})
		return err
	case "keep":
		return library.Keep(context.Background(), "tiny", 100, options, nil)
	case "edit":
		return library.EditSources(context.Background(), "tiny", options.Sources, nil)
	}
	pack, err := library.Open("tiny")
	if err == nil {
		err = pack.Connect(options)
	}
	if err == nil {
		_, err = readExpert(pack, 0, 0)
		pack.FlushCache()
	}
	return err
}

func killRemote(t *testing.T, library *Library, s *packServer, work, step string) {
	t.Helper()
	t.Setenv("KILL_REMOTE_WORK", work)
	killImport(t, library, s.source().URL, step)
	s.answer(nil)
}

func TestAKilledRemoteImportIsInvisibleAndResumes(t *testing.T) {
	s := servedPack(t, wide)
	for _, step := range []string{"write request", "create dense.bin", "write weights", "rename layer", "remove remote.json", "rename"} {
		library := remoteLibrary(t)
		killRemote(t, library, s, "import", step)
		wantNames(t, library.List)
		mustImport(t, library, "testdata/mlx", ImportOptions{}) // its sweep must spare the download
		if left, _ := library.Unfinished(); step != "write request" && (len(left) != 1 || left[0].Source != s.source().URL || left[0].Keep != 100) {
			t.Errorf("a kill at %q left %+v", step, left)
		}
		_, err := tryImport(t, library, s.source().URL, ImportOptions{Keep: 100})
		if check(t, err); step == "rename" && s.requests("dense")+s.requests("experts") > 1 {
			t.Errorf("a finished download was fetched again")
		}
		wantOrdinaryCopy(t, library, s.pack)
		wantNames(t, library.Unfinished)
	}
}

func TestARemoteImportSurvivesAFullDiskAtEachStep(t *testing.T) {
	s, library := servedPack(t, small), remoteLibrary(t)
	for step := int64(1); ; step++ {
		library.beforeWrite = failAt(step)
		_, err := tryImport(t, library, s.source().URL, ImportOptions{Keep: 50})
		if err == nil && step > 15 {
			return
		}
		wantError(t, err, "disk is full")
		wantNames(t, library.List)
		library.beforeWrite = failAt(0)
		importRemote(t, library, s, 50)
		pack := connected(t, library, RemoteOptions{}, s)
		check(t, pack.Check(t.Context(), nil))
		wantReads(t, wantSameExperts(t, pack, s.pack), 1, 0, 1)
		check(t, library.Remove("tiny"))
	}
}

// wantKeepToResume follows a Keep that was cut short.
func wantKeepToResume(t *testing.T, library *Library, s *packServer) (requests int) {
	t.Helper()
	pack := connected(t, library, RemoteOptions{}, s)
	check(t, pack.Check(t.Context(), nil))
	if tiers := wantSameExperts(t, pack, s.pack); tiers.Pack.Reads < 6 {
		t.Errorf("experts were lost: %+v", tiers)
	}
	library.beforeWrite = failAt(0)
	s.answer(nil)
	check(t, library.Keep(t.Context(), "tiny", 100, RemoteOptions{Sources: []Source{s.source()}}, nil))
	wantOrdinaryCopy(t, library, s.pack)
	return s.requests("experts")
}

func TestAKilledKeepLeavesAWorkingPackAndResumes(t *testing.T) {
	s := servedPack(t, wide)
	for step, most := range map[string]int{
		"create fetching-000.bin": 6, "sync weights": 3, "rename layer": 3, "sync pack": 3, "write weights": 3, "remove remote.json": 0,
	} {
		library := remoteLibrary(t)
		importRemote(t, library, s, 50)
		killRemote(t, library, s, "keep", step)
		if requests := wantKeepToResume(t, library, s); requests > most {
			t.Errorf("after a kill at %q, %d experts were fetched", step, requests)
		}
	}
}

func TestKeepSurvivesAFullDiskAtEachStep(t *testing.T) {
	s := servedPack(t, wide)
	for step := int64(1); ; step++ {
		library := remoteLibrary(t)
		importRemote(t, library, s, 50)
		library.beforeWrite = failAt(step)
		err := library.Keep(t.Context(), "tiny", 100, RemoteOptions{Sources: []Source{s.source()}}, nil)
		if err == nil && step > 20 {
			return
		}
		wantError(t, err, "disk is full")
		wantKeepToResume(t, library, s)
	}
}

func TestKeepChecksTheSpaceFirstHoldsItsModelAndCanBeCancelled(t *testing.T) {
	s, library := servedPack(t, wide), remoteLibrary(t)
	options, plenty := RemoteOptions{Sources: []Source{s.source()}}, library.freeBytes
	importRemote(t, library, s, 50)
	library.freeBytes = func(string) (uint64, error) { return spareDiskBytes + 1, nil }
	if wantError(t, library.Keep(t.Context(), "tiny", 100, options, nil), "of disk space", "--keep with a lower share"); s.requests("") > 0 {
		t.Error("the source was asked all the same")
	}
	library.freeBytes = plenty
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := library.Keep(ctx, "tiny", 100, options, func(p Progress) {
		if p.Done == 0 {
			wantError(t, library.Remove("tiny"), "another Sluice is fetching")
		} else {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("a cancel gave %v", err)
	}
	wantKeepToResume(t, library, s)
}

func TestAKillOrAFullDiskLeavesTheSourcesAsTheyWere(t *testing.T) {
	s, library := servedPack(t, small), remoteLibrary(t)
	mirror := serve(t, s.pack)
	importRemote(t, library, s, 0)
	library.beforeWrite = failAt(1)
	wantError(t, library.EditSources(t.Context(), "tiny", []Source{mirror.source()}, nil), "were not saved")
	killRemote(t, library, mirror, "edit", "rename remote.json")
	if sources := connected(t, library, RemoteOptions{}, s).Remote.Sources; len(sources) != 1 {
		t.Errorf("the sources are %q", sources)
	}
	check(t, library.Remove("tiny"))
	wantNames(t, library.Unfinished)
}

func TestTheDiskCacheSurvivesAKillDamageAndAFullDisk(t *testing.T) {
	s, library := servedPack(t, wide), remoteLibrary(t)
	options := RemoteOptions{CacheFolder: filepath.Join(library.dir, ".cache"), CacheBytes: 1 << 30}
	run := func(cache, network int64) *Pack {
		t.Helper()
		pack := connected(t, library, options, s)
		wantReads(t, wantSameExperts(t, pack, s.pack), 0, cache, network)
		return pack
	}
	importRemote(t, library, s, 0)
	killRemote(t, library, s, "read", "cache a record")

	library.beforeWrite = func(string) error { return syscall.ENOSPC }
	if problem := run(0, 12).CacheProblem(); !errors.Is(problem, syscall.ENOSPC) || CacheBytes(options.CacheFolder) > 0 {
		t.Errorf("a full disk gave %v, and left %d bytes", problem, CacheBytes(options.CacheFolder))
	}
	library.beforeWrite = failAt(0)
	run(0, 12)
	run(12, 0)

	records, _ := filepath.Glob(filepath.Join(options.CacheFolder, "*", "*"))
	flipByte(t, records[0], 0)
	check(t, errors.Join(os.Truncate(records[1], Alignment), os.Rename(records[2], records[3])))
	running := run(8, 4)
	run(12, 0)

	check(t, os.RemoveAll(options.CacheFolder))
	wantReads(t, wantSameExperts(t, running, s.pack), 0, 0, 12)
	wantReads(t, wantSameExperts(t, running, s.pack), 0, 12, 0)
}
