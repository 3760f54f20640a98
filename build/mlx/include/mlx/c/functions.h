// Every mlx-c function that Sluice calls. Included after an installed mlx-c's own headers, this file compiles only if
// the signatures agree, which is how build/mlx/setup probes. Keep each name on the first line of its declaration.
//
// MLXC_API is the minor version of the API. 0.7 added force_fused to attention and 0.8 added global_scale to
// gather_qmm, both under the old symbol.
#ifndef MLXC_API
#define MLXC_API 8
#endif

#ifdef __cplusplus
extern "C" {
#endif

// The process and its devices.
void mlx_set_error_handler(void (*handler)(const char* message, void* data), void* data, void (*release)(void*));
int mlx_version(mlx_string* result);
const char* mlx_string_data(mlx_string text);
int mlx_string_free(mlx_string text);
int mlx_metal_is_available(bool* result);
int mlx_device_count(int* result, mlx_device_type type);
mlx_device mlx_device_new_type(mlx_device_type type, int index);
int mlx_device_free(mlx_device device);
int mlx_device_info_get(mlx_device_info* result, mlx_device device);
int mlx_device_info_get_size(size_t* result, mlx_device_info info, const char* key);
int mlx_device_info_get_string(const char** result, mlx_device_info info, const char* key);
int mlx_device_info_free(mlx_device_info info);

// The allocator.
int mlx_clear_cache(void);
int mlx_set_cache_limit(size_t* previous, size_t limit);
int mlx_set_wired_limit(size_t* previous, size_t limit);
int mlx_get_active_memory(size_t* result);
int mlx_get_cache_memory(size_t* result);
int mlx_get_peak_memory(size_t* result);
int mlx_reset_peak_memory(void);

// Streams and evaluation.
mlx_stream mlx_default_cpu_stream_new(void);
mlx_stream mlx_default_gpu_stream_new(void);
int mlx_stream_free(mlx_stream stream);
int mlx_synchronize(mlx_stream stream);
int mlx_async_eval(mlx_vector_array outputs);
int mlx_array_eval(mlx_array a);

// Arrays and lists of them.
mlx_array mlx_array_new_data(const void* data, const int* shape, int axes, mlx_dtype dtype);
int mlx_load(mlx_array* result, const char* file, mlx_stream s);
int mlx_array_set(mlx_array* result, mlx_array a);
const uint8_t* mlx_array_data_uint8(mlx_array a);
int mlx_array_free(mlx_array a);
mlx_vector_array mlx_vector_array_new_data(const mlx_array* arrays, size_t count);
size_t mlx_vector_array_size(mlx_vector_array list);
int mlx_vector_array_get(mlx_array* result, mlx_vector_array list, size_t index);
int mlx_vector_array_set_value(mlx_vector_array* result, mlx_array a);
int mlx_vector_array_free(mlx_vector_array list);

// Compiled functions.
mlx_closure mlx_closure_new_func_payload(int (*body)(mlx_vector_array*, mlx_vector_array, void*), void* payload,
                                         void (*release)(void*));
int mlx_compile(mlx_closure* result, mlx_closure function, bool shapeless);
int mlx_closure_apply(mlx_vector_array* result, mlx_closure function, mlx_vector_array inputs);
int mlx_closure_free(mlx_closure function);

// Making and arranging.
int mlx_arange(mlx_array* result, double start, double stop, double step, mlx_dtype dtype, mlx_stream s);
int mlx_full(mlx_array* result, const int* shape, size_t axes, mlx_array values, mlx_dtype dtype, mlx_stream s);
int mlx_zeros(mlx_array* result, const int* shape, size_t axes, mlx_dtype dtype, mlx_stream s);
int mlx_astype(mlx_array* result, mlx_array a, mlx_dtype dtype, mlx_stream s);
int mlx_contiguous(mlx_array* result, mlx_array a, bool allow_col_major, mlx_stream s);
int mlx_reshape(mlx_array* result, mlx_array a, const int* shape, size_t axes, mlx_stream s);
int mlx_swapaxes(mlx_array* result, mlx_array a, int first, int second, mlx_stream s);
int mlx_slice(mlx_array* result, mlx_array a, const int* start, size_t starts, const int* stop, size_t stops,
              const int* step, size_t steps, mlx_stream s);
int mlx_slice_update(mlx_array* result, mlx_array a, mlx_array update, const int* start, size_t starts, const int* stop,
                     size_t stops, const int* step, size_t steps, mlx_stream s);
int mlx_take_axis(mlx_array* result, mlx_array a, mlx_array indices, int axis, mlx_stream s);
int mlx_take_along_axis(mlx_array* result, mlx_array a, mlx_array indices, int axis, mlx_stream s);
int mlx_broadcast_to(mlx_array* result, mlx_array a, const int* shape, size_t axes, mlx_stream s);
int mlx_concatenate_axis(mlx_array* result, mlx_vector_array arrays, int axis, mlx_stream s);
int mlx_put_along_axis(mlx_array* result, mlx_array a, mlx_array indices, mlx_array values, int axis, mlx_stream s);
int mlx_where(mlx_array* result, mlx_array condition, mlx_array a, mlx_array b, mlx_stream s);

// Arithmetic.
int mlx_add(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_multiply(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_floor_divide(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_subtract(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_divide(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_maximum(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_minimum(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_logaddexp(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_less(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_logical_and(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_abs(mlx_array* result, mlx_array a, mlx_stream s);
int mlx_exp(mlx_array* result, mlx_array a, mlx_stream s);
int mlx_sign(mlx_array* result, mlx_array a, mlx_stream s);
int mlx_sqrt(mlx_array* result, mlx_array a, mlx_stream s);
int mlx_tanh(mlx_array* result, mlx_array a, mlx_stream s);
int mlx_negative(mlx_array* result, mlx_array a, mlx_stream s);
int mlx_sigmoid(mlx_array* result, mlx_array a, mlx_stream s);
int mlx_argsort_axis(mlx_array* result, mlx_array a, int axis, mlx_stream s);
int mlx_argmax_axis(mlx_array* result, mlx_array a, int axis, bool keepdims, mlx_stream s);
int mlx_softmax_axis(mlx_array* result, mlx_array a, int axis, bool precise, mlx_stream s);
int mlx_sum_axis(mlx_array* result, mlx_array a, int axis, bool keepdims, mlx_stream s);

// Products.
int mlx_matmul(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s);
int mlx_gather_mm(mlx_array* result, mlx_array a, mlx_array b, mlx_array lhs, mlx_array rhs, bool sorted, mlx_stream s);
int mlx_dequantize(mlx_array* result, mlx_array codes, mlx_array scales, mlx_array biases, mlx_optional_int group,
                   mlx_optional_int bits, const char* mode, mlx_array global_scale, mlx_optional_dtype dtype,
                   mlx_stream s);
int mlx_quantized_matmul(mlx_array* result, mlx_array x, mlx_array codes, mlx_array scales, mlx_array biases,
                         bool transpose, mlx_optional_int group, mlx_optional_int bits, const char* mode, mlx_stream s);
int mlx_gather_qmm(mlx_array* result, mlx_array x, mlx_array codes, mlx_array scales, mlx_array biases, mlx_array lhs,
                   mlx_array rhs, bool transpose, mlx_optional_int group, mlx_optional_int bits, const char* mode,
#if MLXC_API >= 8
                   mlx_array global_scale,
#endif
                   bool sorted, mlx_stream s);

// Fused kernels.
int mlx_fast_rms_norm(mlx_array* result, mlx_array x, mlx_array gain, float epsilon, mlx_stream s);
int mlx_fast_rope(mlx_array* result, mlx_array x, int dims, bool traditional, mlx_optional_float base, float scale,
                  int offset, mlx_array periods, mlx_stream s);
int mlx_fast_scaled_dot_product_attention(mlx_array* result, mlx_array q, mlx_array k, mlx_array v, float scale,
                                          const char* mask_mode, mlx_array mask, mlx_array sinks,
#if MLXC_API >= 7
                                          bool force_fused,
#endif
                                          mlx_stream s);

// Other machines.
bool mlx_distributed_is_available(const char* backend);
int mlx_distributed_init(mlx_distributed_group* result, bool strict, const char* backend);
int mlx_distributed_send(mlx_array* result, mlx_array a, int to, mlx_distributed_group group, mlx_stream s);
int mlx_distributed_recv(mlx_array* result, const int* shape, size_t axes, mlx_dtype dtype, int from,
                         mlx_distributed_group group, mlx_stream s);

// Custom kernels.
mlx_vector_string mlx_vector_string_new_data(const char** texts, size_t count);
int mlx_vector_string_free(mlx_vector_string list);
mlx_fast_metal_kernel mlx_fast_metal_kernel_new(const char* name, mlx_vector_string inputs, mlx_vector_string outputs,
                                                const char* source, const char* header, bool row_contiguous,
                                                bool atomic_outputs);
int mlx_fast_metal_kernel_apply(mlx_vector_array* result, mlx_fast_metal_kernel kernel, mlx_vector_array inputs,
                                mlx_fast_metal_kernel_config config, mlx_stream s);
void mlx_fast_metal_kernel_free(mlx_fast_metal_kernel kernel);
mlx_fast_metal_kernel_config mlx_fast_metal_kernel_config_new(void);
int mlx_fast_metal_kernel_config_add_output_arg(mlx_fast_metal_kernel_config config, const int* shape, size_t axes,
                                                mlx_dtype dtype);
int mlx_fast_metal_kernel_config_add_template_arg_dtype(mlx_fast_metal_kernel_config config, const char* name,
                                                        mlx_dtype dtype);
int mlx_fast_metal_kernel_config_set_grid(mlx_fast_metal_kernel_config config, int x, int y, int z);
int mlx_fast_metal_kernel_config_set_thread_group(mlx_fast_metal_kernel_config config, int x, int y, int z);
void mlx_fast_metal_kernel_config_free(mlx_fast_metal_kernel_config config);
mlx_fast_cuda_kernel mlx_fast_cuda_kernel_new(const char* name, mlx_vector_string inputs, mlx_vector_string outputs,
                                              const char* source, const char* header, bool row_contiguous,
                                              int shared_memory);
int mlx_fast_cuda_kernel_apply(mlx_vector_array* result, mlx_fast_cuda_kernel kernel, mlx_vector_array inputs,
                               mlx_fast_cuda_kernel_config config, mlx_stream s);
void mlx_fast_cuda_kernel_free(mlx_fast_cuda_kernel kernel);
mlx_fast_cuda_kernel_config mlx_fast_cuda_kernel_config_new(void);
int mlx_fast_cuda_kernel_config_add_output_arg(mlx_fast_cuda_kernel_config config, const int* shape, size_t axes,
                                               mlx_dtype dtype);
int mlx_fast_cuda_kernel_config_add_template_arg_dtype(mlx_fast_cuda_kernel_config config, const char* name,
                                                       mlx_dtype dtype);
int mlx_fast_cuda_kernel_config_set_grid(mlx_fast_cuda_kernel_config config, int x, int y, int z);
int mlx_fast_cuda_kernel_config_set_thread_group(mlx_fast_cuda_kernel_config config, int x, int y, int z);
void mlx_fast_cuda_kernel_config_free(mlx_fast_cuda_kernel_config config);

#ifdef __cplusplus
}
#endif
