//go:build race

package raw

import "modernc.org/libc"

// lend gives SQLite a copy, because the race detector's pointer checks refuse an integer address of Go's memory.
func (c *Conn) lend(data []byte, filled bool, use func(address uintptr)) {
	address := c.tls.Alloc(len(data))
	defer c.tls.Free(len(data))
	copy(libc.GoBytes(address, len(data)), data)
	use(address)
	if filled {
		copy(data, libc.GoBytes(address, len(data)))
	}
}
