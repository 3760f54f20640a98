package chat

// #include <malloc/malloc.h>
import "C"

// releaseFreedMemory returns the C allocator's unused pages to the system: every zone's, and as many as it can.
func releaseFreedMemory() { C.malloc_zone_pressure_relief(nil, 0) }
