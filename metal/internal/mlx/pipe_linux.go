package mlx

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pipe carries the host's data into a CUDA device's own memory. It is a file in memory, in NumPy's format, that MLX
// loads. The other way there is managed memory, whose page faults also slow whatever reuses the buffer.
type pipe struct{ file *os.File }

// numpyTypes spells element types as MLX reads them.
var numpyTypes = map[DType]string{Bool: "|b1", Uint8: "|u1", Uint32: "<u4", Float16: "<f2", BFloat16: "<V2", Float32: "<f4"}

// send returns an array that holds a copy of data.
func (p *pipe) send(g *Graph, data []byte, dtype DType, shape []int) Array {
	if err := p.write(data, dtype); err != nil {
		g.Fail(fmt.Errorf("passing %d bytes to the GPU: %w", len(data), err))
		return Array{}
	}
	path := C.CString(fmt.Sprint("/proc/self/fd/", p.file.Fd()))
	defer C.free(unsafe.Pointer(path))
	loaded := g.result(C.mlx_load(g.out, path, g.stream))
	g.Submit(loaded) // which reads the file, so that it can be written again
	return g.Reshape(loaded, shape...)
}

func (p *pipe) write(data []byte, dtype DType) error {
	if p.file == nil {
		fd, err := unix.MemfdCreate("mlx", unix.MFD_CLOEXEC)
		if err != nil {
			return err
		}
		p.file = os.NewFile(uintptr(fd), "mlx")
	}
	text := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%d,), }\n", numpyTypes[dtype], len(data)/dtype.size())
	header := append(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(text))), text...)
	if _, err := p.file.WriteAt(header, 0); err != nil {
		return err
	}
	_, err := p.file.WriteAt(data, int64(len(header)))
	return err
}

// close gives the file's memory back.
func (p *pipe) close(g *Graph) {
	if p.file != nil {
		if err := p.file.Close(); err != nil {
			g.Fail(err)
		}
		p.file = nil
	}
}
