//go:build cgo

package metal

import "sluice/engine/tensor"

// Holdings returns a backend's references to arrays, and the bytes of MLX's buffers, once its work is done.
func Holdings(opened tensor.Backend) (arrays int, bytes int64) {
	b := opened.(*backend)
	b.ReleaseScratch()
	bytes, _ = b.g.Memory()
	return b.g.Live(), bytes
}
