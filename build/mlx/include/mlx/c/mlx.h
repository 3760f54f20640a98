// The part of the mlx-c API that Sluice calls, as the bridge supplies it.
#ifndef SLUICE_MLX_H
#define SLUICE_MLX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Handles. A null ctx is the empty handle, which also stands for an absent optional array.
// clang-format off
typedef struct { void* ctx; } mlx_array;
typedef struct { void* ctx; } mlx_vector_array;
typedef struct { void* ctx; } mlx_closure;
typedef struct { void* ctx; } mlx_device;
typedef struct { void* ctx; } mlx_device_info;
typedef struct { void* ctx; } mlx_distributed_group;
typedef struct { void* ctx; } mlx_stream;
typedef struct { void* ctx; } mlx_string;
typedef struct { void* ctx; } mlx_vector_string;
typedef struct { void* ctx; } mlx_fast_metal_kernel;
typedef struct { void* ctx; } mlx_fast_metal_kernel_config;
typedef struct { void* ctx; } mlx_fast_cuda_kernel;
typedef struct { void* ctx; } mlx_fast_cuda_kernel_config;

typedef enum { MLX_CPU, MLX_GPU } mlx_device_type;
typedef enum { MLX_BOOL, MLX_UINT8, MLX_UINT32 = 3, MLX_FLOAT16 = 9, MLX_FLOAT32 = 10, MLX_BFLOAT16 = 12 } mlx_dtype;

typedef struct { int value; bool has_value; } mlx_optional_int;
typedef struct { float value; bool has_value; } mlx_optional_float;
typedef struct { mlx_dtype value; bool has_value; } mlx_optional_dtype;
// clang-format on

#include "functions.h"

#endif
