//go:build !race

package raw

import (
	"runtime"
	"unsafe"
)

// lend gives SQLite the address of Go's memory. Pinning also keeps data off the stack, which could move.
func (c *Conn) lend(data []byte, _ bool, use func(address uintptr)) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(unsafe.SliceData(data))
	use(uintptr(unsafe.Pointer(unsafe.SliceData(data))))
}
