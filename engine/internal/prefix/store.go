package prefix

// Store keeps entries between runs. It is called from several goroutines, and other processes may delete from it at any
// time. An id is opaque bytes, at most 2 KiB.
type Store interface {
	// List returns the ids that start with group, of the entries that have all their parts.
	List(group string) ([]string, error)
	// Read fills into with a part. It fails unless that is exactly what was written under this id.
	Read(id string, part int, into []byte) error
	// Write stores one of an entry's parts, which may come in any order, or again. It makes room by evicting entries of
	// lower rank, and reports false if that is not enough.
	Write(id string, part, parts int, rank int64, owner string, data []byte) (stored bool, err error)
	// Touch gives those of the entries that exist their new ranks, and one more owner.
	Touch(owner string, ranks map[string]int64) error
	// TopRank returns the highest rank of any entry, or 0.
	TopRank() (int64, error)
	// Drop deletes an entry.
	Drop(id string) error
	// Forget takes an owner from every entry, and deletes those that have no other.
	Forget(owner string) error
	// Clear deletes every entry.
	Clear() error
	// Rest follows a run of reads or writes. It gives back the memory and page cache that they took.
	Rest() error
}
