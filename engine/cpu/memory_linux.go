package cpu

import "golang.org/x/sys/unix"

// preferHugePages spares a page-table walk every 4 KiB of weights. It is advice: a kernel may decline it.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }

// splitHugePage precedes unmapping the end of a huge page, all of which the kernel would otherwise keep until memory is
// short. Advice about a part of one splits it.
func splitHugePage(end []byte) { _ = unix.Madvise(end, unix.MADV_FREE) }
