package prefixes

// A transaction stays in memory until it commits, and the log is never synced: it is cut back so often that it need not
// reach the disk at all, so each byte is written there once. A kill is safe. A power cut may damage the file, which the
// checksums and SQLite notice. Fast deletion clears rows but not freed pages, which are reused or cut off by settle.
const writerOptions = `PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0; PRAGMA secure_delete = FAST;
	PRAGMA cache_spill = OFF; PRAGMA cache_size = 10; PRAGMA temp_store = MEMORY`

const (
	// batchBytes of pages in memory end a transaction, at the next point where it may end.
	batchBytes = 12 * pageBytes
	// transactionBytes is a batch and one more step: a piece, or a row that splits a page in each of three trees.
	transactionBytes = 32 * pageBytes
	// flushBytes is as much as is left in the page cache during a run of writes.
	flushBytes = 16 << 20
)

// writer is the connection that changes the database. Its methods are called inside a transaction, and leave one open.
type writer struct {
	connection
	files files

	cap        int64 // this store's, or the last that it has seen set
	capShared  bool  // whether other processes have been given it
	capInForce int64 // for the change under way

	unflushed int64 // bytes moved from the log to the database since it was last synced
	unrested  bool  // whether there are writes that settle has not followed
}

// logShare is the part of the cap that is set aside for the log.
func (w *writer) logShare() int64 { return min(max(w.capInForce/16, transactionBytes), 8<<20) }

// begin starts a transaction, with room for it in the log.
func (w *writer) begin() {
	if w.LogSize() > min(w.logShare()-transactionBytes, w.logShare()/2) {
		w.checkpoint()
	}
	w.Run("BEGIN IMMEDIATE")
}

// pace marks a point where the database is consistent, and commits there if the transaction has grown.
func (w *writer) pace() {
	if w.CachedBytes() > batchBytes {
		w.Run("COMMIT")
		w.begin()
	}
}

func (w *writer) checkpoint() {
	w.unflushed += w.LogSize()
	w.Checkpoint()
	if w.unflushed >= flushBytes {
		w.flush()
	}
}

func (w *writer) flush() {
	w.WithFile(syncAndUncache)
	w.unflushed = 0
}

// shrink fills the free pages with those from the end of the file, and cuts that off.
func (w *writer) shrink() {
	for w.Number("PRAGMA freelist_count") > 0 {
		w.Run("PRAGMA incremental_vacuum(1)")
		w.pace()
	}
}

// settle leaves the database on the disk, with no trace of what was deleted, and none of it in the page cache.
func (w *writer) settle() {
	w.shrink()
	w.Run("COMMIT")
	w.checkpoint()
	w.flush()
	w.begin()
	w.unrested = false
}
