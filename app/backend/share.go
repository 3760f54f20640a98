package backend

import "sluice/storage"

// Shared is a model's files, open for other machines to read.
type Shared = storage.Shared

// Share opens a model's pack, read-only, until it is closed. The model must be wholly on this machine.
func (b *Backend) Share(name string) (*Shared, error) {
	pack, _, err := b.openPack(name)
	if err != nil {
		return nil, err
	}
	defer pack.Close()
	return pack.Share()
}
