//go:build cgo

package metal

// shaderCompiler names nothing: CUDA's compiler comes with MLX, and is part of its build.
func shaderCompiler() (string, error) { return "", nil }
