package cpu

// preferHugePages does nothing: Apple silicon has 16 KiB pages and no larger ones for programs.
func preferHugePages([]byte) {}

func splitHugePage([]byte) {}
