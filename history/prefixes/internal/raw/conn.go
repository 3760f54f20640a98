// Package raw calls SQLite below database/sql, whose driver copies each blob twice and cannot read one in place.
//
// A connection keeps its first error, after which every call does nothing and returns zero. So a caller runs a sequence
// of statements and checks [Conn.Err] once. Addresses held as uintptr are of SQLite's own heap, which Go does not move.
package raw

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"
	"modernc.org/libc"
	_ "modernc.org/sqlite" // its init patches the library for some processors
	sqlite3 "modernc.org/sqlite/lib"
)

// Error is a failure in SQLite, with its extended code.
type Error struct {
	Code    int
	message string
}

func (e *Error) Error() string { return e.message }

// Conn is a connection, for one goroutine at a time.
type Conn struct {
	tls        *libc.TLS
	db         uintptr
	out        uintptr // room for results that SQLite gives by address
	statements map[string]uintptr
	names      map[string]uintptr // C strings
	err        error
}

const outBytes = 32

// Open opens a database that exists. Closing it will neither checkpoint nor delete the log, whose name may by then be
// another database's. The connection must be closed even if it has failed.
func Open(path string) *Conn {
	c := &Conn{tls: libc.NewTLS(), statements: map[string]uintptr{}, names: map[string]uintptr{}}
	c.out = c.tls.Alloc(outBytes)
	const flags = sqlite3.SQLITE_OPEN_READWRITE | sqlite3.SQLITE_OPEN_NOMUTEX | sqlite3.SQLITE_OPEN_EXRESCODE
	code := sqlite3.Xsqlite3_open_v2(c.tls, c.name(path), c.out, flags, 0)
	if c.db = c.outAddress(); c.check(code) {
		c.check(sqlite3.Xsqlite3_db_config(c.tls, c.db, sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, libc.VaList(c.out, int32(1), uintptr(0))))
	}
	return c
}

// Close rolls back any open transaction.
func (c *Conn) Close() {
	for _, statement := range c.statements {
		sqlite3.Xsqlite3_finalize(c.tls, statement)
	}
	sqlite3.Xsqlite3_close_v2(c.tls, c.db)
	for _, name := range c.names {
		libc.Xfree(c.tls, name)
	}
	c.tls.Free(outBytes)
	c.tls.Close()
}

// Err returns the first failure.
func (c *Conn) Err() error { return c.err }

// Fail records a failure of the caller's, unless there is an earlier one. Nil is none.
func (c *Conn) Fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *Conn) check(code int32) bool {
	if code != sqlite3.SQLITE_OK {
		c.Fail(&Error{int(code), libc.GoString(sqlite3.Xsqlite3_errstr(c.tls, code))})
	}
	return c.err == nil
}

func (c *Conn) name(text string) uintptr {
	if c.names[text] == 0 {
		address, err := libc.CString(text)
		c.names[text] = address
		c.Fail(err)
	}
	return c.names[text]
}

func (c *Conn) outAddress() uintptr {
	return uintptr(binary.NativeEndian.Uint64(libc.GoBytes(c.out, 8)))
}

func int32At(address uintptr) int {
	return int(int32(binary.NativeEndian.Uint32(libc.GoBytes(address, 4))))
}

// Script runs statements that are not worth keeping prepared.
func (c *Conn) Script(statements string) {
	if text := c.name(statements); c.err == nil {
		c.check(sqlite3.Xsqlite3_exec(c.tls, c.db, text, 0, 0, 0))
	}
}

// Row is a query's current row.
type Row struct {
	tls       *libc.TLS
	statement uintptr
}

// Int returns a column as an integer.
func (r Row) Int(column int32) int64 {
	return sqlite3.Xsqlite3_column_int64(r.tls, r.statement, column)
}

// Bytes returns a view of a column, which lasts as long as the row.
func (r Row) Bytes(column int32) []byte {
	address := sqlite3.Xsqlite3_column_blob(r.tls, r.statement, column)
	return libc.GoBytes(address, int(sqlite3.Xsqlite3_column_bytes(r.tls, r.statement, column)))
}

// Argument is the value of a statement's parameter. Unlike an interface, it costs no allocation.
type Argument struct {
	isBlob  bool
	blob    string
	integer int64
}

// Int makes an integer argument.
func Int[T int | int64](value T) Argument { return Argument{integer: int64(value)} }

// Blob makes an argument of a few bytes, which are copied.
func Blob(value string) Argument { return Argument{isBlob: true, blob: value} }

// Each runs a query and visits its rows.
func (c *Conn) Each(query string, visit func(Row), arguments ...Argument) {
	statement := c.prepare(query)
	for i, argument := range arguments {
		c.bind(statement, int32(i+1), argument)
	}
	if c.err != nil {
		return
	}
	for sqlite3.Xsqlite3_step(c.tls, statement) == sqlite3.SQLITE_ROW {
		visit(Row{c.tls, statement})
	}
	c.check(sqlite3.Xsqlite3_reset(c.tls, statement)) // which repeats the error of a step
}

// Run runs a statement, and returns the first column of its last row, if it has rows.
func (c *Conn) Run(query string, arguments ...Argument) (value int64, found bool) {
	c.Each(query, func(row Row) { value, found = row.Int(0), true }, arguments...)
	return value, found && c.err == nil
}

// Number is Run for a query that always has a row.
func (c *Conn) Number(query string, arguments ...Argument) int64 {
	value, _ := c.Run(query, arguments...)
	return value
}

func (c *Conn) prepare(query string) uintptr {
	statement := c.statements[query]
	if statement == 0 {
		if text := c.name(query); c.err == nil && c.check(sqlite3.Xsqlite3_prepare_v2(c.tls, c.db, text, -1, c.out, 0)) {
			statement = c.outAddress()
			c.statements[query] = statement
		}
	}
	return statement
}

func (c *Conn) bind(statement uintptr, index int32, argument Argument) {
	switch size := len(argument.blob); {
	case c.err != nil:
	case argument.isBlob:
		address := c.tls.Alloc(size + 1) // never null, which would bind NULL
		copy(libc.GoBytes(address, size), argument.blob)
		c.check(sqlite3.Xsqlite3_bind_blob(c.tls, statement, index, address, int32(size), sqlite3.SQLITE_TRANSIENT))
		c.tls.Free(size + 1)
	default:
		c.check(sqlite3.Xsqlite3_bind_int64(c.tls, statement, index, argument.integer))
	}
}

// Checkpoint moves the whole log into the database and cuts it to nothing, waiting for readers of it.
func (c *Conn) Checkpoint() {
	if c.err == nil {
		c.check(sqlite3.Xsqlite3_wal_checkpoint_v2(c.tls, c.db, 0, sqlite3.SQLITE_CHECKPOINT_TRUNCATE, 0, 0))
	}
}

// CachedBytes returns the size of the pages in memory, the changed ones among them.
func (c *Conn) CachedBytes() int {
	if c.err != nil || !c.check(sqlite3.Xsqlite3_db_status(c.tls, c.db, sqlite3.SQLITE_DBSTATUS_CACHE_USED, c.out, c.out+4, 0)) {
		return 0
	}
	return int32At(c.out)
}

// WithFile lends work SQLite's own descriptor of the database. Closing a second one would drop the process's locks.
func (c *Conn) WithFile(work func(descriptor int) error) {
	c.withDescriptor(sqlite3.SQLITE_FCNTL_FILE_POINTER, work)
}

// LogSize returns the size of the log of a database that has been read.
func (c *Conn) LogSize() int64 {
	var log unix.Stat_t
	c.withDescriptor(sqlite3.SQLITE_FCNTL_JOURNAL_POINTER, func(descriptor int) error { return unix.Fstat(descriptor, &log) })
	return log.Size
}

func (c *Conn) withDescriptor(which int32, work func(descriptor int) error) {
	if c.err == nil && c.check(sqlite3.Xsqlite3_file_control(c.tls, c.db, 0, which, c.out)) {
		c.Fail(work(int32At(c.outAddress() + unsafe.Offsetof(sqlite3.TunixFile{}.Fh))))
	}
}
