package chat

// #include <malloc.h>
import "C"

// releaseFreedMemory returns the C allocator's unused pages to the system.
func releaseFreedMemory() { C.malloc_trim(0) }
