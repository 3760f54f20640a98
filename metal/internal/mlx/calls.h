// What cgo cannot say by itself: callbacks, and calls whose signature depends on the version of mlx-c.
#pragma once
#if !__has_include("binding.h")
#error "MLX is not set up: run build/mlx/setup"
#endif
#include "binding.h"

#include <mlx/c/mlx.h>

// Replaces mlx-c's error handler, which exits, with one that keeps the message for sluice_mlx_last_error.
void sluice_mlx_catch_errors(void);
// Returns the message of this thread's last failure.
const char* sluice_mlx_last_error(void);

// Compiles the Go function behind a cgo.Handle, for inputs of any size.
int sluice_mlx_compile(mlx_closure* result, uintptr_t handle);

// A custom kernel, for the one of the two GPUs whose handle is not empty.
typedef struct {
    mlx_fast_metal_kernel metal;
    mlx_fast_cuda_kernel cuda;
} sluice_mlx_kernel;

// How to run a kernel whose source calls its element type T.
typedef struct {
    mlx_dtype element;
    int grid[3], group[3];
} sluice_mlx_launch;

typedef struct {
    mlx_dtype dtype;
    int shape[4];
    size_t axes;
} sluice_mlx_output;

// names lists the inputs, and then the outputs.
int sluice_mlx_kernel_new(sluice_mlx_kernel* result, bool metal, const char* name, const char** names, size_t inputs,
                          size_t outputs, const char* source, const char* header);
int sluice_mlx_kernel_apply(mlx_vector_array* result, sluice_mlx_kernel kernel, mlx_vector_array inputs,
                            const sluice_mlx_output* outputs, size_t count, sluice_mlx_launch launch, mlx_stream s);
void sluice_mlx_kernel_free(sluice_mlx_kernel kernel);

// A quantized matrix, or a stack of them. Only the affine mode has biases.
typedef struct {
    mlx_array codes, scales, biases;
    mlx_optional_int group, bits;
    char mode[8];
} sluice_mlx_quantized;

int sluice_mlx_dequantize(mlx_array* result, sluice_mlx_quantized w, mlx_dtype dtype, mlx_stream s);
int sluice_mlx_quantized_matmul(mlx_array* result, mlx_array x, sluice_mlx_quantized w, mlx_stream s);
int sluice_mlx_gather_qmm(mlx_array* result, mlx_array x, sluice_mlx_quantized w, mlx_array lhs, mlx_array rhs,
                          bool sorted, mlx_stream s);
int sluice_mlx_attention(mlx_array* result, mlx_array q, mlx_array k, mlx_array v, float scale, bool causal,
                         mlx_array mask, mlx_array sinks, mlx_stream s);

// Writes the name and architecture of the CPU or the first GPU into text.
int sluice_mlx_chip(char* text, size_t size, bool gpu);

// Sets *result to the most bytes that Metal advises keeping resident.
int sluice_mlx_working_set(size_t* result);
