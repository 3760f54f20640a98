// What cgo cannot say by itself: callbacks, and calls whose signature depends on the version of mlx-c.
#if !__has_include("binding.h")
#error "MLX is not set up: run build/mlx/setup"
#endif
#include "binding.h"

#include <mlx/c/mlx.h>

// Replaces mlx-c's error handler, which exits, with one that keeps the message for sluice_mlx_last_error.
void sluice_mlx_catch_errors(void);
// Returns the message of this thread's last failure.
const char* sluice_mlx_last_error(void);

// Sets *result to silu(gate) * up, as three operations.
int sluice_mlx_swiglu(mlx_array* result, mlx_array gate, mlx_array up, mlx_stream s);
// Makes a function that does the same in one kernel. The stream must outlive it.
int sluice_mlx_compile_swiglu(mlx_closure* result, mlx_stream s);
// Calls a function of two arrays that returns one.
int sluice_mlx_apply(mlx_array* result, mlx_closure function, mlx_array a, mlx_array b);

// A matrix, or a stack of them, in MLX's affine form.
typedef struct {
    mlx_array codes, scales, biases;
    mlx_optional_int group, bits;
} sluice_mlx_affine;

int sluice_mlx_dequantize(mlx_array* result, sluice_mlx_affine w, mlx_stream s);
int sluice_mlx_quantized_matmul(mlx_array* result, mlx_array x, sluice_mlx_affine w, mlx_stream s);
int sluice_mlx_gather_qmm(mlx_array* result, mlx_array x, sluice_mlx_affine w, mlx_array lhs, mlx_array rhs,
                          bool sorted, mlx_stream s);
int sluice_mlx_attention(mlx_array* result, mlx_array q, mlx_array k, mlx_array v, float scale, bool causal,
                         mlx_stream s);

// Sets *result to the most bytes that Metal advises keeping resident.
int sluice_mlx_working_set(size_t* result);
