package mlx

/*
#cgo CFLAGS: -I${SRCDIR}/../../../build/native/include
#cgo LDFLAGS: -L${SRCDIR}/../../../build/native/lib -lmlxc
#cgo linux LDFLAGS: -Wl,-rpath,$ORIGIN/../native/lib
#cgo LDFLAGS: -Wl,-rpath,${SRCDIR}/../../../build/native/lib
#include "calls.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
)

// Binding is "system" for an installed mlx-c, or "bridge".
const Binding = C.MLXC_BINDING

// Build tells apart builds of one version of MLX, such as those with and without the kernels for M5.
const Build = C.MLXC_BUILD

// Device is where MLX computes.
type Device string

// The devices, of which a build of MLX has one GPU at most.
const (
	Metal Device = "metal"
	CUDA  Device = "cuda"
	CPU   Device = "cpu"
)

var catchErrors = sync.OnceFunc(func() { C.sluice_mlx_catch_errors() })

// lastError must run on the thread of the call that failed.
func lastError() error {
	return errors.New("MLX: " + C.GoString(C.sluice_mlx_last_error()))
}

// Probe returns the version of MLX and its best device. It refuses any version but the one that build/mlx/setup saw,
// because mlx-c changes signatures under the same symbol, and a mismatch would read the wrong arguments.
func Probe() (version string, device Device, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	catchErrors()

	var text C.mlx_string
	if C.mlx_version(&text) != 0 {
		return "", "", lastError()
	}
	version = C.GoString(C.mlx_string_data(text))
	if C.mlx_string_free(text) != 0 {
		return "", "", lastError()
	}
	if version != C.MLXC_MLX_VERSION {
		return "", "", fmt.Errorf("this Sluice was built for MLX %s but loaded MLX %s; build it again with `make build`",
			C.MLXC_MLX_VERSION, version)
	}

	var metal C.bool
	var gpus C.int
	switch {
	case C.mlx_metal_is_available(&metal) != 0 || C.mlx_device_count(&gpus, C.MLX_GPU) != 0:
		return "", "", lastError()
	case gpus == 0:
		return version, CPU, nil
	case bool(metal):
		return version, Metal, nil
	default:
		return version, CUDA, nil
	}
}

// Chip returns the device's name and architecture, by which MLX picks its kernels.
func (g *Graph) Chip() string {
	var text [256]C.char
	g.check(C.sluice_mlx_chip(&text[0], C.size_t(len(text)), g.device != CPU))
	return C.GoString(&text[0])
}

// The allocator belongs to the process; a graph only takes note of its failures.

// LimitCache sets how many bytes of freed buffers MLX keeps for reuse.
func (g *Graph) LimitCache(bytes int64) {
	var previous C.size_t
	g.check(C.mlx_set_cache_limit(&previous, C.size_t(bytes)))
}

// ClearCache gives those buffers back to the system.
func (g *Graph) ClearCache() {
	g.pipe.close(g)
	g.check(C.mlx_clear_cache())
}

// Wire keeps Metal's buffers resident, as far as Metal advises. It allocates nothing.
func (g *Graph) Wire() {
	var limit, previous C.size_t
	if g.check(C.sluice_mlx_working_set(&limit)) {
		g.check(C.mlx_set_wired_limit(&previous, limit))
	}
}

// Cached returns the bytes of the freed buffers that MLX keeps.
func (g *Graph) Cached() int64 {
	var bytes C.size_t
	g.check(C.mlx_get_cache_memory(&bytes))
	return int64(bytes)
}

// Memory returns the bytes of the buffers in use, and the most that were in use since the last call.
func (g *Graph) Memory() (active, peak int64) {
	var now, most C.size_t
	g.check(C.mlx_get_active_memory(&now))
	g.check(C.mlx_get_peak_memory(&most))
	g.check(C.mlx_reset_peak_memory())
	return int64(now), int64(max(now, most))
}
