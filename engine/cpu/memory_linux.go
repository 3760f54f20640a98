package cpu

import "golang.org/x/sys/unix"

// preferHugePages spares a page-table walk every 4 KiB of weights. It is advice: a kernel may decline it.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
