package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"sluice/storage/internal/uncached"
)

const (
	// fetchers fill a link that has some latency. Their buffers take at most fetchBytes together, or else there is one.
	fetchers   = 8
	fetchBytes = 128 << 20
)

// change opens a pack for one process alone. Others may go on reading it.
func (l *Library) change(name string, work func(*Pack) error) error {
	if !l.Holds(name) {
		return l.notFound(name)
	}
	lock, err := lockPack(filepath.Join(l.dir, name))
	if err != nil {
		return err
	}
	defer lock.Close()
	pack, err := l.Open(name)
	if err != nil {
		return err
	}
	defer pack.Close()
	return work(pack)
}

// Keep fetches experts of a remote pack until this many percent of each layer's are on this disk. With all of them it is
// an ordinary pack, and its records leave the disk cache. After an error or a kill the pack works as before, and the
// same call goes on from there. progress may be nil.
func (l *Library) Keep(ctx context.Context, name string, percent float64, o RemoteOptions, progress func(Progress)) error {
	if err := checkPercent(percent); err != nil {
		return err
	}
	o.CacheBytes = 0
	err := l.change(name, func(p *Pack) error {
		if err := p.checkKeep(percent); err != nil || p.Remote == nil {
			return err
		}
		if err := p.connect(o, l.downloadPatience); err != nil {
			return err
		}
		if err := p.keep(ctx, percent, startMeter(progress, "downloading", p.bytesToKeep(percent))); err != nil {
			return fmt.Errorf("%w\nWhat is fetched so far is kept for the next attempt", err)
		}
		if local, err := p.endRemote(); !local || o.CacheFolder == "" {
			return err
		}
		_ = p.DropCached(o.CacheFolder) // a loaded model may be adding to it, and what stays is evicted first
		return nil
	})
	if isDiskFull(err) {
		return fmt.Errorf("the disk is full, so free some space and try again: %w", err)
	}
	return err
}

// checkKeep refuses to give experts up, since this disk may have the only copy, and what the disk has no room for.
func (p *Pack) checkKeep(percent float64) error {
	var need, replaced int64
	fewer := false
	for i := range p.Experts {
		layer := &p.Experts[i]
		has, wants := p.kept(i), layer.share(percent)
		if fewer = fewer || wants < has; wants <= has {
			continue
		}
		need, replaced = need+int64(wants-has)*layer.recordSize(), max(replaced, int64(has)*layer.recordSize())
		if begun, err := os.Stat(filepath.Join(p.Dir, fetchingFile(layer.Layer))); err == nil {
			need -= begun.Size() // which is either reused or deleted
		}
	}
	if p.bytesToKeep(percent) == 0 {
		if fewer {
			return fmt.Errorf("model %q has more than %g%% of its experts on this disk already: to keep fewer, "+
				"remove it and import it from a URL with --keep", p.Name, percent)
		}
		return nil
	}
	free, err := p.library.freeBytes(p.Dir)
	if need += replaced + spareDiskBytes; err == nil && int64(free) < need {
		return fmt.Errorf("keeping %g%% of the experts needs %s more of disk space and %s has %s: free %s (--keep with a lower share needs less)",
			percent, humanize.IBytes(uint64(need)), p.library.dir, humanize.IBytes(free), humanize.IBytes(uint64(need)-free))
	}
	return err
}

// kept returns how many experts of an entry of Experts were on this disk when the pack was opened.
func (p *Pack) kept(i int) int {
	if p.Remote == nil {
		return len(p.Experts[i].Checksums)
	}
	return p.Remote.Kept[i]
}

func (p *Pack) bytesToKeep(percent float64) (bytes int64) {
	for i := range p.Experts {
		bytes += int64(max(p.Experts[i].share(percent)-p.kept(i), 0)) * p.Experts[i].recordSize()
	}
	return bytes
}

// keep writes new files for a connected pack, layer by layer. The pack reads no layer afterwards that it has replaced.
func (p *Pack) keep(ctx context.Context, percent float64, meter *meter) error {
	for i := range p.Experts {
		layer := &p.Experts[i]
		wants, fetching, kept := layer.share(percent), filepath.Join(p.Dir, fetchingFile(layer.Layer)), filepath.Join(p.Dir, keptFile(layer.Layer))
		whole, finished := max(wants, p.kept(i)) == len(layer.Checksums), kept
		if whole {
			finished = filepath.Join(p.Dir, expertFile(layer.Layer))
		}
		if wants > p.kept(i) {
			if err := p.fetchLayer(ctx, layer, keptOrder(wants, len(layer.Checksums)), fetching, meter); err != nil {
				return err
			}
			if err := p.library.step("rename layer", func() error { return os.Rename(fetching, finished) }); err != nil {
				return err
			}
			if err := p.library.step("sync pack", func() error { return syncDir(p.Dir) }); err != nil {
				return err
			}
			p.letGo(1 + i)
		}
		if whole {
			if err := errors.Join(removeIfThere(kept), removeIfThere(fetching)); err != nil {
				return err
			}
		}
	}
	return nil
}

// letGo closes a file that has been replaced, whose disk space is not free until then.
func (p *Pack) letGo(file int) {
	p.closing.Lock()
	defer p.closing.Unlock()
	if p.files[file] != nil {
		p.files[file].Close()
		p.files[file] = nil
	}
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// fetchLayer writes and syncs a file of these experts. Records that an earlier attempt left there whole are not fetched.
func (p *Pack) fetchLayer(ctx context.Context, layer *ExpertLayer, experts []int, path string, meter *meter) error {
	size, sizes := layer.recordSize(), layer.PartSizes()
	file, resumed, err := p.library.openToFill(path, int64(len(experts))*size)
	if err != nil {
		return err
	}
	defer file.Close()
	err = inParallel(ctx, len(experts), size, func(ctx context.Context, place int, record []byte) error {
		expert, offset := experts[place], int64(place)*size
		var parts [][]byte
		rest := record
		for _, size := range sizes {
			parts, rest = append(parts, rest[:size:Align(size)]), rest[Align(size):]
		}
		if !resumed || p.reader.Read(file, offset, parts) != nil || checksum(parts...) != layer.Checksums[expert] {
			if err := p.ReadExpertContext(ctx, layer.Layer, expert, parts); err != nil {
				return err
			}
			for _, part := range parts {
				clear(part[len(part):cap(part)])
			}
			if err := p.library.step("write weights", func() error { return file.WriteAt(record, offset) }); err != nil {
				return err
			}
		}
		if _, had := p.experts[layer.Layer].record(expert); !had {
			meter.add(size)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return p.library.step("sync weights", file.Sync)
}

// openToFill opens a file of this size: the one that an earlier attempt left, or else one of zeros.
func (l *Library) openToFill(path string, size int64) (file *uncached.File, resumed bool, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() == size {
		file, err = uncached.Open(path, os.O_RDWR)
		return file, true, err
	}
	if file, err = uncached.Open(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC); err != nil {
		return nil, false, err
	}
	if err := l.step("create "+filepath.Base(path), func() error { return file.Reserve(size) }); err != nil {
		file.Close()
		return nil, false, errors.Join(err, os.Remove(path)) // it may have taken the disk's last blocks
	}
	return file, false, nil
}

// inParallel runs numbered tasks, each with aligned memory of a size to itself, until one fails.
func inParallel(ctx context.Context, tasks int, memory int64, run func(ctx context.Context, task int, buffer []byte) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(int64(tasks), fetchers, max(fetchBytes/memory, 1)) {
		group.Go(func() error {
			buffer, free, err := uncached.Alloc(int(memory))
			if err != nil {
				return err
			}
			defer free()
			for task := int(next.Add(1) - 1); task < tasks && err == nil; task = int(next.Add(1) - 1) {
				if err = groupCtx.Err(); err == nil {
					err = run(groupCtx, task, buffer)
				}
			}
			return err
		})
	}
	err := group.Wait()
	return cmp.Or(ctx.Err(), err)
}

// endRemote makes the pack an ordinary one if it now has every expert, and reports whether it did.
func (p *Pack) endRemote() (bool, error) {
	if now, err := inspectRemote(p.Dir, &p.Manifest); err != nil || now.absentBytes() > 0 {
		return false, err
	}
	if err := p.library.step("remove "+remoteFile, func() error { return removeIfThere(filepath.Join(p.Dir, remoteFile)) }); err != nil {
		return false, err
	}
	return true, syncDir(p.Dir)
}
