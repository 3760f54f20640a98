package raw

import (
	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"
)

// ReadBlob reads the start of a blob from the file straight into data. It reports false if there is none so long.
func (c *Conn) ReadBlob(table, column string, row int64, data []byte) bool {
	return c.transfer(table, column, row, data, 0, sqlite3.Xsqlite3_blob_read)
}

// WriteBlob is like ReadBlob, and writes to a blob that was inserted as a zeroblob.
func (c *Conn) WriteBlob(table, column string, row int64, data []byte) bool {
	return c.transfer(table, column, row, data, 1, sqlite3.Xsqlite3_blob_write)
}

func (c *Conn) transfer(table, column string, row int64, data []byte, writable int32,
	move func(tls *libc.TLS, blob, address uintptr, size, offset int32) int32) bool {
	schemaName, tableName, columnName := c.name("main"), c.name(table), c.name(column)
	if c.err != nil {
		return false
	}
	code := sqlite3.Xsqlite3_blob_open(c.tls, c.db, schemaName, tableName, columnName, row, writable, c.out)
	if code == sqlite3.SQLITE_ERROR || !c.check(code) { // the plain error is for a missing row
		return false
	}
	blob := c.outAddress()
	fits := int(sqlite3.Xsqlite3_blob_bytes(c.tls, blob)) >= len(data)
	if fits {
		c.lend(data, writable == 0, func(address uintptr) { c.check(move(c.tls, blob, address, int32(len(data)), 0)) })
	}
	return c.check(sqlite3.Xsqlite3_blob_close(c.tls, blob)) && fits
}
