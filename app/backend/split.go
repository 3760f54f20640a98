package backend

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"sluice/app/backend/internal/split"
	"sluice/app/backend/internal/wire"
)

// Hosts are the machines that a model is split over, in the order of their layers.
type Hosts = split.Hosts

// ParseHosts reads IPv4 addresses with commas between them, each with an optional port.
func ParseHosts(list string) (Hosts, error) { return split.ParseList(list) }

// ParseHostFile reads one of MLX's host files.
func ParseHostFile(text string) (Hosts, error) { return split.ParseFile([]byte(text)) }

const splitVersion = 1

// storedSplit is a file on the first machine, which has the model load as a split.
type storedSplit struct {
	Version int `json:"version"`
	Hosts
}

// part is a machine's place in a split, in a form that can be compared. The zero value is no split.
type part struct {
	hosts string // as JSON
	rank  int
}

func newPart(hosts Hosts, rank int) part {
	text, _ := json.Marshal(hosts) // they were validated
	return part{string(text), rank}
}

func (b *Backend) splitFile(library, name string) string {
	digest := sha256.Sum256([]byte(filepath.Join(library, name)))
	return filepath.Join(b.config.Home, "splits", fmt.Sprintf("%x.json", digest[:8]))
}

// SetSplit has a model load as a split from now on, with this machine as the first of the hosts. With nil it loads whole.
func (b *Backend) SetSplit(name string, hosts *Hosts) error {
	at, err := b.find(name)
	if err != nil {
		return err
	}
	file := b.splitFile(at.path, at.name)
	if hosts == nil {
		if err = os.Remove(file); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	} else {
		if err := hosts.Validate(); err != nil {
			return err
		}
		text, _ := json.MarshalIndent(storedSplit{splitVersion, *hosts}, "", "  ") // they were validated
		if err = os.MkdirAll(filepath.Dir(file), 0o700); err == nil {
			err = renameio.WriteFile(file, text, 0o600)
		}
	}
	if err != nil {
		return fmt.Errorf("the split was not changed (%w): check the data folder's room and permissions", err)
	}
	return nil
}

// Split returns the hosts that a model loads on, or nil if it loads whole.
func (b *Backend) Split(name string) (*Hosts, error) {
	at, err := b.find(name)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(b.splitFile(at.path, at.name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var stored storedSplit
	if err == nil {
		err = json.Unmarshal(text, &stored)
	}
	if err == nil && stored.Version > splitVersion {
		err = errors.New("a newer Sluice wrote it")
	}
	if err == nil {
		err = stored.Validate()
	}
	if err != nil {
		return nil, fmt.Errorf("the split of %s cannot be read (%w): give its hosts again, or `sluice split %[1]s --off`", name, err)
	}
	return &stored.Hosts, nil
}

// firstPart returns this machine's place in a model's stored split, if it has one.
func (b *Backend) firstPart(name string) (part, error) {
	hosts, err := b.Split(name)
	if hosts == nil {
		return part{}, err
	}
	return newPart(*hosts, 0), nil
}

func (b *Backend) splitTerms(name string, hosts Hosts) (split.Terms, error) {
	pack, _, err := b.openPack(name)
	if err != nil {
		return split.Terms{}, err
	}
	defer pack.Close()
	build, err := split.BuildOf(b.config.Worker)
	if err != nil {
		err = fmt.Errorf("this build cannot be named (%w): keep the sluice command beside this program", err)
	}
	return split.Terms{Hosts: hosts, Pack: pack.Digest(), Build: build}, err
}

// startSplit returns what a worker needs to join a load's split, or nil if there is none. The first machine wakes the others.
func (b *Backend) startSplit(ctx context.Context, asked loadRequest, progress func(Progress)) (*wire.Split, error) {
	if asked.part == (part{}) {
		return nil, nil
	}
	place := &wire.Split{Rank: asked.part.rank}
	if err := json.Unmarshal([]byte(asked.part.hosts), &place.Hosts); err != nil || place.Rank > 0 {
		return place, err
	}
	if holder := wire.Holder(b.lockFile()); holder != "" { // which is better said before the others wait in vain
		return nil, wire.Held(holder)
	}
	terms, err := b.splitTerms(asked.name, place.Hosts)
	if err != nil {
		return nil, err
	}
	if terms.Sink, terms.Window = asked.options.Sink, asked.options.Window; progress != nil {
		progress(Progress{Stage: "waiting for the other machines"})
	}
	return place, split.Wake(ctx, terms)
}

// splitNotes says who runs which layers, counted from 1.
func splitNotes(loaded *Loaded) []string {
	var ranges []string
	for _, r := range loaded.Split {
		if r.FirstLayer+1 == r.EndLayer {
			ranges = append(ranges, fmt.Sprintf("layer %d on %s", r.EndLayer, r.Host))
		} else {
			ranges = append(ranges, fmt.Sprintf("layers %d to %d on %s", r.FirstLayer+1, r.EndLayer, r.Host))
		}
	}
	if len(ranges) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("The model %s is split, with %s.", loaded.Name, strings.Join(ranges, ", "))}
}
