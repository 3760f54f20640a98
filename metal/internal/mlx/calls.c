#include "calls.h"

#include <stdio.h>

static const mlx_array absent = {0};

static _Thread_local char last_error[2048];

static void keep_error(const char* message, void* unused) {
    (void)unused;
    snprintf(last_error, sizeof last_error, "%s", message);
}

void sluice_mlx_catch_errors(void) { mlx_set_error_handler(keep_error, NULL, NULL); }

const char* sluice_mlx_last_error(void) { return last_error; }

int sluice_mlx_swiglu(mlx_array* result, mlx_array gate, mlx_array up, mlx_stream s) {
    mlx_array sigmoid = {0}, silu = {0};
    int failed =
        mlx_sigmoid(&sigmoid, gate, s) || mlx_multiply(&silu, gate, sigmoid, s) || mlx_multiply(result, silu, up, s);
    return failed | mlx_array_free(sigmoid) | mlx_array_free(silu);
}

static int trace_swiglu(mlx_vector_array* outputs, mlx_vector_array inputs, void* stream) {
    mlx_array gate = {0}, up = {0}, product = {0};
    int failed = mlx_vector_array_get(&gate, inputs, 0) || mlx_vector_array_get(&up, inputs, 1) ||
                 sluice_mlx_swiglu(&product, gate, up, (mlx_stream){stream}) ||
                 mlx_vector_array_set_value(outputs, product);
    return failed | mlx_array_free(gate) | mlx_array_free(up) | mlx_array_free(product);
}

int sluice_mlx_compile_swiglu(mlx_closure* result, mlx_stream s) {
    mlx_closure plain = mlx_closure_new_func_payload(trace_swiglu, s.ctx, NULL);
    int failed = plain.ctx == NULL || mlx_compile(result, plain, /*shapeless=*/true);
    return failed | mlx_closure_free(plain);
}

int sluice_mlx_apply(mlx_array* result, mlx_closure function, mlx_array a, mlx_array b) {
    mlx_vector_array inputs = mlx_vector_array_new_data((mlx_array[]){a, b}, 2), outputs = {0};
    int failed =
        inputs.ctx == NULL || mlx_closure_apply(&outputs, function, inputs) || mlx_vector_array_get(result, outputs, 0);
    return failed | mlx_vector_array_free(inputs) | mlx_vector_array_free(outputs);
}

int sluice_mlx_dequantize(mlx_array* result, sluice_mlx_affine w, mlx_stream s) {
    mlx_optional_dtype as_scales = {0};
    return mlx_dequantize(result, w.codes, w.scales, w.biases, w.group, w.bits, "affine", absent, as_scales, s);
}

int sluice_mlx_quantized_matmul(mlx_array* result, mlx_array x, sluice_mlx_affine w, mlx_stream s) {
    return mlx_quantized_matmul(result, x, w.codes, w.scales, w.biases, /*transpose=*/true, w.group, w.bits, "affine",
                                s);
}

int sluice_mlx_gather_qmm(mlx_array* result, mlx_array x, sluice_mlx_affine w, mlx_array lhs, mlx_array rhs,
                          bool sorted, mlx_stream s) {
    return mlx_gather_qmm(result, x, w.codes, w.scales, w.biases, lhs, rhs, /*transpose=*/true, w.group, w.bits,
                          "affine",
#if MLXC_API >= 8
                          /*global_scale=*/absent,
#endif
                          sorted, s);
}

int sluice_mlx_attention(mlx_array* result, mlx_array q, mlx_array k, mlx_array v, float scale, bool causal,
                         mlx_stream s) {
    return mlx_fast_scaled_dot_product_attention(result, q, k, v, scale, causal ? "causal" : "", absent, absent,
#if MLXC_API >= 7
                                                 /*force_fused=*/false,
#endif
                                                 s);
}

int sluice_mlx_working_set(size_t* result) {
    mlx_device gpu = mlx_device_new_type(MLX_GPU, 0);
    mlx_device_info info = {0};
    keep_error("Metal does not report its working set", NULL);  // mlx-c gives no message for a missing key
    int failed = gpu.ctx == NULL || mlx_device_info_get(&info, gpu) ||
                 mlx_device_info_get_size(result, info, "max_recommended_working_set_size");
    return failed | mlx_device_info_free(info) | mlx_device_free(gpu);
}
