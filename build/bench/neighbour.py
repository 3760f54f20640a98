"""Another program that wants memory. Each line of input is a number of bytes to take at once; the input's end frees all."""

import mmap
import sys

held = [mmap.mmap(-1, int(line), mmap.MAP_PRIVATE | mmap.MAP_POPULATE) for line in sys.stdin]
