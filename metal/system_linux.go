//go:build cgo

package metal

import "os"

// MLX's CUDA build fails once a process has met a few hundred shapes of attention, as any long chat does, unless it is
// told to evict its plans quietly. The environment is safe to change only before other threads read it.
func init() { _ = os.Setenv("MLX_ENABLE_CACHE_THRASHING_CHECK", "0") }

// shaderCompiler names nothing: CUDA's compiler comes with MLX, and is part of its build.
func shaderCompiler() (string, error) { return "", nil }
