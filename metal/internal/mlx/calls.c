#include "calls.h"

#include <stdio.h>

// Exported by function.go.
int sluiceTrace(mlx_vector_array* outputs, mlx_vector_array inputs, uintptr_t handle);

static const mlx_array absent = {0};

static _Thread_local char last_error[2048];

static void keep_error(const char* message, void* unused) {
    (void)unused;
    snprintf(last_error, sizeof last_error, "%s", message);
}

void sluice_mlx_catch_errors(void) { mlx_set_error_handler(keep_error, NULL, NULL); }

const char* sluice_mlx_last_error(void) { return last_error; }

static int trace(mlx_vector_array* outputs, mlx_vector_array inputs, void* handle) {
    return sluiceTrace(outputs, inputs, (uintptr_t)handle);
}

int sluice_mlx_compile(mlx_closure* result, uintptr_t handle) {
    mlx_closure plain = mlx_closure_new_func_payload(trace, (void*)handle, NULL);
    int failed = plain.ctx == NULL || mlx_compile(result, plain, /*shapeless=*/true);
    return failed | mlx_closure_free(plain);
}

int sluice_mlx_kernel_new(sluice_mlx_kernel* result, bool metal, const char* name, const char** names, size_t inputs,
                          size_t outputs, const char* source, const char* header) {
    mlx_vector_string in = mlx_vector_string_new_data(names, inputs);
    mlx_vector_string out = mlx_vector_string_new_data(names + inputs, outputs);
    if (metal) {
        result->metal = mlx_fast_metal_kernel_new(name, in, out, source, header, /*row_contiguous=*/true, false);
    } else {
        result->cuda = mlx_fast_cuda_kernel_new(name, in, out, source, header, /*row_contiguous=*/true, 0);
    }
    int failed = result->metal.ctx == NULL && result->cuda.ctx == NULL;
    return failed | mlx_vector_string_free(in) | mlx_vector_string_free(out);
}

// mlx-c has the same functions for each GPU, under two prefixes.
#define APPLY(api, handle)                                                                                            \
    api##_config config = api##_config_new();                                                                         \
    int failed = config.ctx == NULL || api##_config_add_template_arg_dtype(config, "T", launch.element) ||            \
                 api##_config_set_grid(config, launch.grid[0], launch.grid[1], launch.grid[2]) ||                     \
                 api##_config_set_thread_group(config, launch.group[0], launch.group[1], launch.group[2]);            \
    for (size_t i = 0; i < count; i++) {                                                                              \
        failed = failed || api##_config_add_output_arg(config, outputs[i].shape, outputs[i].axes, outputs[i].dtype);  \
    }                                                                                                                 \
    failed = failed || api##_apply(result, handle, inputs, config, s);                                                \
    api##_config_free(config);                                                                                        \
    return failed

int sluice_mlx_kernel_apply(mlx_vector_array* result, sluice_mlx_kernel kernel, mlx_vector_array inputs,
                            const sluice_mlx_output* outputs, size_t count, sluice_mlx_launch launch, mlx_stream s) {
    if (kernel.metal.ctx != NULL) {
        APPLY(mlx_fast_metal_kernel, kernel.metal);
    }
    APPLY(mlx_fast_cuda_kernel, kernel.cuda);
}

void sluice_mlx_kernel_free(sluice_mlx_kernel kernel) {
    mlx_fast_metal_kernel_free(kernel.metal);
    mlx_fast_cuda_kernel_free(kernel.cuda);
}

int sluice_mlx_dequantize(mlx_array* result, sluice_mlx_quantized w, mlx_dtype dtype, mlx_stream s) {
    mlx_optional_dtype as = {dtype, true};
    return mlx_dequantize(result, w.codes, w.scales, w.biases, w.group, w.bits, w.mode, absent, as, s);
}

int sluice_mlx_quantized_matmul(mlx_array* result, mlx_array x, sluice_mlx_quantized w, mlx_stream s) {
    return mlx_quantized_matmul(result, x, w.codes, w.scales, w.biases, /*transpose=*/true, w.group, w.bits, w.mode, s);
}

int sluice_mlx_gather_qmm(mlx_array* result, mlx_array x, sluice_mlx_quantized w, mlx_array lhs, mlx_array rhs,
                          bool sorted, mlx_stream s) {
    return mlx_gather_qmm(result, x, w.codes, w.scales, w.biases, lhs, rhs, /*transpose=*/true, w.group, w.bits, w.mode,
#if MLXC_API >= 8
                          /*global_scale=*/absent,
#endif
                          sorted, s);
}

int sluice_mlx_attention(mlx_array* result, mlx_array q, mlx_array k, mlx_array v, float scale, bool causal,
                         mlx_array mask, mlx_array sinks, mlx_stream s) {
    return mlx_fast_scaled_dot_product_attention(result, q, k, v, scale, causal ? "causal" : "", mask, sinks,
#if MLXC_API >= 7
                                                 /*force_fused=*/false,
#endif
                                                 s);
}

int sluice_mlx_chip(char* text, size_t size, bool gpu) {
    mlx_device device = mlx_device_new_type(gpu ? MLX_GPU : MLX_CPU, 0);
    mlx_device_info info = {0};
    const char *name, *architecture;
    keep_error("the device does not report its name", NULL);  // mlx-c gives no message for a missing key
    int failed = device.ctx == NULL || mlx_device_info_get(&info, device) ||
                 mlx_device_info_get_string(&name, info, "device_name") ||
                 mlx_device_info_get_string(&architecture, info, "architecture");
    if (!failed) snprintf(text, size, "%s, %s", name, architecture);
    return failed | mlx_device_info_free(info) | mlx_device_free(device);
}

int sluice_mlx_working_set(size_t* result) {
    mlx_device gpu = mlx_device_new_type(MLX_GPU, 0);
    mlx_device_info info = {0};
    keep_error("Metal does not report its working set", NULL);
    int failed = gpu.ctx == NULL || mlx_device_info_get(&info, gpu) ||
                 mlx_device_info_get_size(result, info, "max_recommended_working_set_size");
    return failed | mlx_device_info_free(info) | mlx_device_free(gpu);
}
