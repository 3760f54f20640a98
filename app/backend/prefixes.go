package backend

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"sluice/app/backend/internal/wire"
	"sluice/history/prefixes"
)

// Saved is what saving prefixes has taken.
type Saved = wire.Saved

// SavePrefixes waits until the loaded model has saved its prefixes, and says what that has taken since the last call.
func (b *Backend) SavePrefixes(ctx context.Context) (saved Saved, err error) {
	err = b.inTurn(ctx, "idle", func(ctx context.Context) (err error) {
		if b.model != nil {
			saved, err = b.save(ctx)
		}
		return err
	})
	return saved, err
}

// withPrefixes opens the store for a moment. Only a worker keeps it open.
func (b *Backend) withPrefixes(work func(*prefixes.Store) error) error {
	store := prefixes.New(b.config.Home, b.Settings().PrefixCache)
	defer store.Close()
	return work(store)
}

// PrefixBytes returns what cached prefixes take on disk.
func (b *Backend) PrefixBytes() (bytes int64, err error) {
	err = b.withPrefixes(func(store *prefixes.Store) (err error) {
		bytes, err = store.Size()
		return err
	})
	return bytes, err
}

// ClearPrefixes deletes every cached prefix: on disk, and in the memory of a model that any process has loaded.
func (b *Backend) ClearPrefixes() error {
	b.tellHolder("")
	return b.withPrefixes((*prefixes.Store).Clear)
}

func (b *Backend) capPrefixes(bytes int64) {
	if err := b.withPrefixes(func(store *prefixes.Store) error { return store.SetCap(bytes) }); err != nil {
		b.notify(fmt.Sprintf("Cached prefixes could not be cut down to their new size: %v.", err))
	}
}

func (b *Backend) forgetPrefixes(conversation string) {
	b.tellHolder(conversation)
	if err := b.withPrefixes(func(store *prefixes.Store) error { return store.Forget(conversation) }); err != nil {
		b.notify(fmt.Sprintf("A deleted conversation's cached prefixes could not be deleted: %v.", err))
	}
}

// The process that has a model loaded learns what others have deleted from notes in a folder. A note holds the id of a
// conversation, or nothing for all prefixes, and counts once its name has this suffix.
const noteSuffix = ".note"

func (b *Backend) notesDir() string { return filepath.Join(b.config.Home, "forget") }

// tellHolder has the loaded model forget a conversation, or all of them for "", whichever process it is in.
func (b *Backend) tellHolder(conversation string) {
	b.guarding.Lock()
	defer b.guarding.Unlock()
	if b.forget(conversation); b.ward != nil || wire.Holder(b.lockFile()) == "" {
		return
	}
	if err := writeNote(b.notesDir(), conversation); err != nil {
		b.notify(fmt.Sprintf("The Sluice process that has a model loaded keeps deleted prefixes until it unloads (%v).", err))
	}
}

func writeNote(folder, text string) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(folder, rand.Text()+noteSuffix), []byte(text), 0o600, renameio.WithTempDir(folder))
}

// collectNotes passes on each note, and removes it.
func (b *Backend) collectNotes(forget func(conversation string)) {
	notes, _ := os.ReadDir(b.notesDir()) // there is seldom a folder
	for _, note := range notes {
		name := filepath.Join(b.notesDir(), note.Name())
		if strings.HasPrefix(note.Name(), ".") || !strings.HasSuffix(name, noteSuffix) {
			continue
		}
		if conversation, err := os.ReadFile(name); err == nil && os.Remove(name) == nil {
			forget(string(conversation))
		}
	}
}

// forget needs guarding.
func (b *Backend) forget(conversation string) {
	if conversation != "" {
		b.followed.deleted[conversation] = true
	}
	if b.ward != nil {
		b.ward.order(wire.Order{Forget: conversation, ForgetAll: conversation == ""})
		b.ward.unconfirmed = append(b.ward.unconfirmed, conversation)
	}
}

// forgetLate deletes what a worker that has ended may have written after it was deleted.
func (b *Backend) forgetLate(conversations []string) {
	b.collectNotes(func(conversation string) { conversations = append(conversations, conversation) })
	for _, conversation := range conversations {
		_ = b.withPrefixes(func(store *prefixes.Store) error { // whoever deleted it was told of a store that fails
			if conversation == "" {
				return store.Clear()
			}
			return store.Forget(conversation)
		})
	}
}

// revive is for a conversation that proves to be in the history, as a restored one is.
func (b *Backend) revive(conversation string) {
	b.guarding.Lock()
	defer b.guarding.Unlock()
	if b.ward != nil {
		b.collectNotes(b.forget)
	}
	delete(b.followed.deleted, conversation)
}

// beforeReply does not wait for the next second to follow what other processes have changed.
func (b *Backend) beforeReply() {
	b.steer(nil)
	b.guarding.Lock()
	defer b.guarding.Unlock()
	b.ward.traffic = trafficSeconds // a prefix may be read from the disk
}

// afterReply forgets what a reply has left for a conversation that was deleted meanwhile.
func (b *Backend) afterReply(conversation string) {
	b.guarding.Lock()
	defer b.guarding.Unlock()
	if b.followed.deleted[conversation] {
		b.forget(conversation)
	}
}
