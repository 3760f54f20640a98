package backend

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"sluice/storage"
)

// credentialsVersion is the version of credentials.json, which only its owner may read.
const credentialsVersion = 1

// keyring holds the credentials with which sources were imported or added, by the source's URL.
type keyring map[string]storage.Access

type storedKeyring struct {
	Version int     `json:"version"`
	Sources keyring `json:"sources"`
}

func (b *Backend) keyringFile() string { return filepath.Join(b.config.Home, "credentials.json") }

// readKeyring takes a damaged file for an empty one. It never quotes it.
func (b *Backend) readKeyring() (keyring, error) {
	data, err := os.ReadFile(b.keyringFile())
	if errors.Is(err, fs.ErrNotExist) {
		return keyring{}, nil
	} else if err != nil {
		return keyring{}, fmt.Errorf("%w; check the file's permissions", err)
	}
	var stored storedKeyring
	if err = json.Unmarshal(data, &stored); stored.Version > credentialsVersion {
		return keyring{}, errors.New("a newer Sluice wrote credentials.json, so update this one")
	}
	if err != nil {
		b.notify("credentials.json is damaged: add each source that needs a key again (`sluice remote NAME --add URL`).")
	}
	if err != nil || stored.Sources == nil {
		return keyring{}, nil
	}
	return stored.Sources, nil
}

// changeKeyring only notifies of a failure: what was imported or edited stands.
func (b *Backend) changeKeyring(change func(keyring)) {
	err := b.withDataLock(func() error {
		before, err := b.readKeyring()
		keys := maps.Clone(before)
		if change(keys); maps.Equal(keys, before) {
			return nil
		} else if err != nil {
			return err
		}
		return saveJSON(b.keyringFile(), storedKeyring{credentialsVersion, keys})
	})
	if err != nil {
		b.notify(fmt.Sprintf("The sources' credentials were not saved: %v.", err))
	}
}

func (b *Backend) rememberAccess(sources ...storage.Source) {
	b.changeKeyring(func(keys keyring) {
		for _, source := range sources {
			if source.Access != (storage.Access{}) {
				keys[source.URL] = source.Access
			}
		}
	})
}

// rememberOnceAdmitted follows an import's progress, which may be nil. Credentials are kept as soon as they have worked,
// so that an import that is killed can be resumed, and a mistyped key replaces no good one.
func (b *Backend) rememberOnceAdmitted(source storage.Source, progress func(Progress)) func(Progress) {
	remember := sync.OnceFunc(func() { b.rememberAccess(source) })
	return func(p Progress) {
		if p.Stage == "downloading" {
			remember()
		}
		if progress != nil {
			progress(p)
		}
	}
}

// forgetAccess drops the credentials of those of these sources that no model or unfinished import has any longer.
func (b *Backend) forgetAccess(urls ...string) {
	if len(urls) == 0 {
		return
	}
	models, err := b.Models()
	if err != nil || slices.ContainsFunc(models, func(m Model) bool { return m.Unavailable && m.RemoteBytes > 0 }) {
		return // there may be one that cannot be seen
	}
	var used []string
	for _, model := range models {
		used = append(used, model.sources...)
	}
	for _, left := range b.leftovers() {
		used = append(used, left.Request.Source)
	}
	b.changeKeyring(func(keys keyring) {
		maps.DeleteFunc(keys, func(url string, _ storage.Access) bool {
			return slices.Contains(urls, url) && !slices.Contains(used, url)
		})
	})
}

// recall returns a source's credentials, or else those of another at its origin, without the query, which is for one URL.
func (k keyring) recall(source storage.Source) storage.Access {
	if access, known := k[source.URL]; known {
		return access
	}
	for _, url := range slices.Sorted(maps.Keys(k)) {
		if access := k[url]; (storage.Source{URL: url}).Origin() == source.Origin() {
			access.Query = ""
			return access
		}
	}
	return storage.Access{}
}

// belongsElsewhere reports whether a key is known as another origin's, and not as this source's.
func (k keyring) belongsElsewhere(key string, source storage.Source) bool {
	return k.recall(source).Key != key && slices.ContainsFunc(slices.Collect(maps.Values(k)), func(a storage.Access) bool { return a.Key == key })
}

// nameSources reads URLs that the user has just given. Each takes the first credentials that there are: its own, the key
// that came with it, the environment's, or those remembered for its origin.
func (b *Backend) nameSources(urls []string, key Secret) (sources []storage.Source, err error) {
	keys, _ := b.readKeyring() // a source that needs what is lost says so
	for _, url := range urls {
		source, err := storage.ParseSource(url)
		if err != nil {
			return nil, err
		}
		if !source.IsS3() {
			source.Access = source.Access.Or(storage.Access{Key: string(key)})
		}
		source.Access = source.Access.Or(storage.AccessFromEnvironment(source)).Or(keys.recall(source))
		sources = append(sources, source)
	}
	return sources, nil
}

// withStored adds a model's stored sources to those that the user has just named.
//
// The environment's key does not say whose it is. So a stored source gets it only where no other host can be meant.
func (b *Backend) withStored(named []storage.Source, stored []string) []storage.Source {
	keys, _ := b.readKeyring()
	var sources []storage.Source
	origins := map[string]bool{}
	for _, source := range named {
		origins[source.Origin()] = true
		if !slices.ContainsFunc(sources, func(s storage.Source) bool { return s.URL == source.URL }) {
			sources = append(sources, source)
		}
	}
	for _, url := range stored {
		origins[storage.Source{URL: url}.Origin()] = true
	}
	for _, url := range stored {
		if slices.ContainsFunc(sources, func(s storage.Source) bool { return s.URL == url }) {
			continue
		}
		source := storage.Source{URL: url}
		source.Access = storage.AccessFromEnvironment(source)
		if len(origins) > 1 || keys.belongsElsewhere(source.Access.Key, source) {
			source.Access.Key = ""
		}
		source.Access = source.Access.Or(keys.recall(source))
		sources = append(sources, source)
	}
	return sources
}
