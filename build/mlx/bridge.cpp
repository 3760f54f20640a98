// The functions of include/mlx/c/functions.h over MLX's C++ library, for machines with no matching mlx-c.
//
// A handle owns one heap copy of the C++ value. No exception leaves a function: its message goes to the error handler,
// and the function returns 1 or an empty handle.
#include <mlx/c/mlx.h>
#include <mlx/mlx.h>

#include <cstring>
#include <memory>

namespace mx = mlx::core;

namespace {

using Arrays = std::vector<mx::array>;
using Function = std::function<Arrays(const Arrays&)>;
using DeviceInfo = std::decay_t<decltype(mx::device_info())>;
using Strings = std::vector<std::string>;
using Kernel = mx::fast::CustomKernelFunction;

// Launch is what a custom kernel takes beside its inputs.
struct Launch {
    std::vector<mx::Shape> shapes;
    std::vector<mx::Dtype> dtypes;
    std::vector<std::pair<std::string, mx::fast::TemplateArg>> arguments;
    std::tuple<int, int, int> grid, group;

    void add_output(mx::Shape shape, mx::Dtype dtype) {
        shapes.push_back(std::move(shape));
        dtypes.push_back(dtype);
    }

    Arrays apply(const Kernel& kernel, const Arrays& inputs, mx::Stream stream) const {
        return kernel(inputs, shapes, dtypes, grid, group, arguments, std::nullopt, /*verbose=*/false, stream);
    }
};

// Held<Handle>::Type is what a handle's ctx points to.
template <typename Handle>
struct Held;
// clang-format off
template <> struct Held<mlx_array> { using Type = mx::array; };
template <> struct Held<mlx_vector_array> { using Type = Arrays; };
template <> struct Held<mlx_closure> { using Type = Function; };
template <> struct Held<mlx_device> { using Type = mx::Device; };
template <> struct Held<mlx_device_info> { using Type = DeviceInfo; };
template <> struct Held<mlx_distributed_group> { using Type = mx::distributed::Group; };
template <> struct Held<mlx_stream> { using Type = mx::Stream; };
template <> struct Held<mlx_string> { using Type = std::string; };
template <> struct Held<mlx_vector_string> { using Type = Strings; };
template <> struct Held<mlx_fast_metal_kernel> { using Type = Kernel; };
template <> struct Held<mlx_fast_metal_kernel_config> { using Type = Launch; };
template <> struct Held<mlx_fast_cuda_kernel> { using Type = Kernel; };
template <> struct Held<mlx_fast_cuda_kernel_config> { using Type = Launch; };
// clang-format on

template <typename Handle>
auto& at(Handle handle) {
    if (handle.ctx == nullptr) throw std::invalid_argument("an empty handle was passed to MLX");
    return *static_cast<typename Held<Handle>::Type*>(handle.ctx);
}

template <typename Handle>
int release(Handle handle) {
    delete static_cast<typename Held<Handle>::Type*>(handle.ctx);
    return 0;
}

std::shared_ptr<void> adopt(void* data, void (*drop)(void*)) {
    return {data, [drop](void* owned) {
                if (drop != nullptr) drop(owned);
            }};
}

void (*error_handler)(const char*, void*) = nullptr;
std::shared_ptr<void> error_data;

template <typename Body>
int attempt(Body body) {
    try {
        body();
        return 0;
    } catch (const std::exception& failure) {
        if (error_handler != nullptr) error_handler(failure.what(), error_data.get());
        return 1;
    }
}

// Points *result at the value that body returns, dropping what it held.
template <typename Handle, typename Body>
int store(Handle* result, Body body) {
    return attempt([&] {
        void* value = new typename Held<Handle>::Type(body());
        release(*result);
        result->ctx = value;
    });
}

template <typename Handle, typename Body>
Handle make(Body body) {
    Handle result{};
    store(&result, body);
    return result;
}

std::optional<mx::array> maybe(mlx_array a) { return a.ctx != nullptr ? std::optional(at(a)) : std::nullopt; }

template <typename Optional>
auto maybe(Optional option) {
    return option.has_value ? std::optional(option.value) : std::nullopt;
}

mx::Shape shape_of(const int* sizes, size_t axes) { return mx::Shape(sizes, sizes + axes); }

mx::Device::DeviceType kind_of(mlx_device_type type) { return type == MLX_GPU ? mx::Device::gpu : mx::Device::cpu; }

mx::Dtype dtype_of(mlx_dtype dtype) {
    switch (dtype) {
        case MLX_BOOL:
            return mx::bool_;
        case MLX_UINT8:
            return mx::uint8;
        case MLX_UINT32:
            return mx::uint32;
        case MLX_FLOAT16:
            return mx::float16;
        case MLX_FLOAT32:
            return mx::float32;
        case MLX_BFLOAT16:
            return mx::bfloat16;
        default:
            throw std::invalid_argument("the bridge does not know this element type");
    }
}

}  // namespace

// The process and its devices.

void mlx_set_error_handler(void (*handler)(const char*, void*), void* data, void (*drop)(void*)) {
    error_handler = handler;
    error_data = adopt(data, drop);
}

int mlx_version(mlx_string* result) { return store(result, mx::version); }

const char* mlx_string_data(mlx_string text) {
    const char* data = nullptr;
    attempt([&] { data = at(text).c_str(); });
    return data;
}

int mlx_string_free(mlx_string text) { return release(text); }

int mlx_metal_is_available(bool* result) {
    return attempt([&] { *result = mx::metal::is_available(); });
}

int mlx_device_count(int* result, mlx_device_type type) {
    return attempt([&] { *result = mx::device_count(kind_of(type)); });
}

mlx_device mlx_device_new_type(mlx_device_type type, int index) {
    return make<mlx_device>([&] { return mx::Device(kind_of(type), index); });
}

int mlx_device_free(mlx_device device) { return release(device); }

int mlx_device_info_get(mlx_device_info* result, mlx_device device) {
    return store(result, [&] { return mx::device_info(at(device)); });
}

int mlx_device_info_get_size(size_t* result, mlx_device_info info, const char* key) {
    return attempt([&] { *result = std::get<size_t>(at(info).at(key)); });
}

int mlx_device_info_get_string(const char** result, mlx_device_info info, const char* key) {
    return attempt([&] { *result = std::get<std::string>(at(info).at(key)).c_str(); });
}

int mlx_device_info_free(mlx_device_info info) { return release(info); }

// The allocator.

int mlx_clear_cache(void) { return attempt(mx::clear_cache); }

int mlx_set_cache_limit(size_t* previous, size_t limit) {
    return attempt([&] { *previous = mx::set_cache_limit(limit); });
}

int mlx_set_wired_limit(size_t* previous, size_t limit) {
    return attempt([&] { *previous = mx::set_wired_limit(limit); });
}

int mlx_get_active_memory(size_t* result) {
    return attempt([&] { *result = mx::get_active_memory(); });
}

int mlx_get_cache_memory(size_t* result) {
    return attempt([&] { *result = mx::get_cache_memory(); });
}

int mlx_get_peak_memory(size_t* result) {
    return attempt([&] { *result = mx::get_peak_memory(); });
}

int mlx_reset_peak_memory(void) { return attempt(mx::reset_peak_memory); }

// Streams and evaluation.

mlx_stream mlx_default_cpu_stream_new(void) {
    return make<mlx_stream>([] { return mx::default_stream(mx::Device::cpu); });
}

mlx_stream mlx_default_gpu_stream_new(void) {
    return make<mlx_stream>([] { return mx::default_stream(mx::Device::gpu); });
}

int mlx_stream_free(mlx_stream stream) { return release(stream); }

int mlx_synchronize(mlx_stream stream) {
    return attempt([&] { mx::synchronize(at(stream)); });
}

int mlx_async_eval(mlx_vector_array outputs) {
    return attempt([&] { mx::async_eval(at(outputs)); });
}

int mlx_array_eval(mlx_array a) {
    return attempt([&] { at(a).eval(); });
}

// Arrays and lists of them.

mlx_array mlx_array_new_data(const void* data, const int* shape, int axes, mlx_dtype dtype) {
    return make<mlx_array>([&] {
        mx::Dtype type = dtype_of(dtype);
        size_t bytes = type.size();
        for (int axis = 0; axis < axes; axis++) bytes *= shape[axis];
        mx::array copy(mx::allocator::malloc(bytes), shape_of(shape, axes), type);
        std::memcpy(copy.data<char>(), data, bytes);
        return copy;
    });
}

int mlx_load(mlx_array* result, const char* file, mlx_stream s) {
    return store(result, [&] { return mx::load(std::string(file), at(s)); });
}

int mlx_array_set(mlx_array* result, mlx_array a) {
    return store(result, [&] { return at(a); });
}

const uint8_t* mlx_array_data_uint8(mlx_array a) {
    const uint8_t* data = nullptr;
    attempt([&] { data = at(a).data<uint8_t>(); });
    return data;
}

int mlx_array_free(mlx_array a) { return release(a); }

mlx_vector_array mlx_vector_array_new_data(const mlx_array* arrays, size_t count) {
    return make<mlx_vector_array>([&] {
        Arrays list;
        for (size_t i = 0; i < count; i++) list.push_back(at(arrays[i]));
        return list;
    });
}

size_t mlx_vector_array_size(mlx_vector_array list) {
    size_t size = 0;
    attempt([&] { size = at(list).size(); });
    return size;
}

int mlx_vector_array_get(mlx_array* result, mlx_vector_array list, size_t index) {
    return store(result, [&] { return at(list).at(index); });
}

int mlx_vector_array_set_value(mlx_vector_array* result, mlx_array a) {
    return store(result, [&] { return Arrays{at(a)}; });
}

int mlx_vector_array_free(mlx_vector_array list) { return release(list); }

// Compiled functions.

mlx_closure mlx_closure_new_func_payload(int (*body)(mlx_vector_array*, mlx_vector_array, void*), void* payload,
                                         void (*drop)(void*)) {
    return make<mlx_closure>([&] {
        return [body, owned = adopt(payload, drop)](Arrays inputs) {
            mlx_vector_array outputs{};
            int status = body(&outputs, mlx_vector_array{&inputs}, owned.get());
            std::unique_ptr<Arrays> held(static_cast<Arrays*>(outputs.ctx));
            if (status != 0) throw std::runtime_error("a compiled function could not be traced");
            return at(outputs);
        };
    });
}

int mlx_compile(mlx_closure* result, mlx_closure function, bool shapeless) {
    return store(result, [&] { return mx::compile(at(function), shapeless); });
}

int mlx_closure_apply(mlx_vector_array* result, mlx_closure function, mlx_vector_array inputs) {
    return store(result, [&] { return at(function)(at(inputs)); });
}

int mlx_closure_free(mlx_closure function) { return release(function); }

// Making and arranging.

int mlx_arange(mlx_array* result, double start, double stop, double step, mlx_dtype dtype, mlx_stream s) {
    return store(result, [&] { return mx::arange(start, stop, step, dtype_of(dtype), at(s)); });
}

int mlx_full(mlx_array* result, const int* shape, size_t axes, mlx_array values, mlx_dtype dtype, mlx_stream s) {
    return store(result, [&] { return mx::full(shape_of(shape, axes), at(values), dtype_of(dtype), at(s)); });
}

int mlx_zeros(mlx_array* result, const int* shape, size_t axes, mlx_dtype dtype, mlx_stream s) {
    return store(result, [&] { return mx::zeros(shape_of(shape, axes), dtype_of(dtype), at(s)); });
}

int mlx_astype(mlx_array* result, mlx_array a, mlx_dtype dtype, mlx_stream s) {
    return store(result, [&] { return mx::astype(at(a), dtype_of(dtype), at(s)); });
}

int mlx_contiguous(mlx_array* result, mlx_array a, bool allow_col_major, mlx_stream s) {
    return store(result, [&] { return mx::contiguous(at(a), allow_col_major, at(s)); });
}

int mlx_reshape(mlx_array* result, mlx_array a, const int* shape, size_t axes, mlx_stream s) {
    return store(result, [&] { return mx::reshape(at(a), shape_of(shape, axes), at(s)); });
}

int mlx_swapaxes(mlx_array* result, mlx_array a, int first, int second, mlx_stream s) {
    return store(result, [&] { return mx::swapaxes(at(a), first, second, at(s)); });
}

int mlx_slice(mlx_array* result, mlx_array a, const int* start, size_t starts, const int* stop, size_t stops,
              const int* step, size_t steps, mlx_stream s) {
    return store(result, [&] {
        return mx::slice(at(a), shape_of(start, starts), shape_of(stop, stops), shape_of(step, steps), at(s));
    });
}

int mlx_slice_update(mlx_array* result, mlx_array a, mlx_array update, const int* start, size_t starts, const int* stop,
                     size_t stops, const int* step, size_t steps, mlx_stream s) {
    return store(result, [&] {
        return mx::slice_update(at(a), at(update), shape_of(start, starts), shape_of(stop, stops),
                                shape_of(step, steps), at(s));
    });
}

int mlx_take_axis(mlx_array* result, mlx_array a, mlx_array indices, int axis, mlx_stream s) {
    return store(result, [&] { return mx::take(at(a), at(indices), axis, at(s)); });
}

int mlx_take_along_axis(mlx_array* result, mlx_array a, mlx_array indices, int axis, mlx_stream s) {
    return store(result, [&] { return mx::take_along_axis(at(a), at(indices), axis, at(s)); });
}

int mlx_broadcast_to(mlx_array* result, mlx_array a, const int* shape, size_t axes, mlx_stream s) {
    return store(result, [&] { return mx::broadcast_to(at(a), shape_of(shape, axes), at(s)); });
}

int mlx_concatenate_axis(mlx_array* result, mlx_vector_array arrays, int axis, mlx_stream s) {
    return store(result, [&] { return mx::concatenate(at(arrays), axis, at(s)); });
}

int mlx_put_along_axis(mlx_array* result, mlx_array a, mlx_array indices, mlx_array values, int axis, mlx_stream s) {
    return store(result, [&] { return mx::put_along_axis(at(a), at(indices), at(values), axis, at(s)); });
}

int mlx_where(mlx_array* result, mlx_array condition, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::where(at(condition), at(a), at(b), at(s)); });
}

// Arithmetic.

int mlx_add(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::add(at(a), at(b), at(s)); });
}

int mlx_multiply(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::multiply(at(a), at(b), at(s)); });
}

int mlx_floor_divide(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::floor_divide(at(a), at(b), at(s)); });
}

int mlx_subtract(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::subtract(at(a), at(b), at(s)); });
}

int mlx_divide(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::divide(at(a), at(b), at(s)); });
}

int mlx_maximum(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::maximum(at(a), at(b), at(s)); });
}

int mlx_minimum(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::minimum(at(a), at(b), at(s)); });
}

int mlx_logaddexp(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::logaddexp(at(a), at(b), at(s)); });
}

int mlx_less(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::less(at(a), at(b), at(s)); });
}

int mlx_logical_and(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::logical_and(at(a), at(b), at(s)); });
}

int mlx_abs(mlx_array* result, mlx_array a, mlx_stream s) {
    return store(result, [&] { return mx::abs(at(a), at(s)); });
}

int mlx_exp(mlx_array* result, mlx_array a, mlx_stream s) {
    return store(result, [&] { return mx::exp(at(a), at(s)); });
}

int mlx_sign(mlx_array* result, mlx_array a, mlx_stream s) {
    return store(result, [&] { return mx::sign(at(a), at(s)); });
}

int mlx_sqrt(mlx_array* result, mlx_array a, mlx_stream s) {
    return store(result, [&] { return mx::sqrt(at(a), at(s)); });
}

int mlx_tanh(mlx_array* result, mlx_array a, mlx_stream s) {
    return store(result, [&] { return mx::tanh(at(a), at(s)); });
}

int mlx_negative(mlx_array* result, mlx_array a, mlx_stream s) {
    return store(result, [&] { return mx::negative(at(a), at(s)); });
}

int mlx_sigmoid(mlx_array* result, mlx_array a, mlx_stream s) {
    return store(result, [&] { return mx::sigmoid(at(a), at(s)); });
}

int mlx_argsort_axis(mlx_array* result, mlx_array a, int axis, mlx_stream s) {
    return store(result, [&] { return mx::argsort(at(a), axis, at(s)); });
}

int mlx_argmax_axis(mlx_array* result, mlx_array a, int axis, bool keepdims, mlx_stream s) {
    return store(result, [&] { return mx::argmax(at(a), axis, keepdims, at(s)); });
}

int mlx_softmax_axis(mlx_array* result, mlx_array a, int axis, bool precise, mlx_stream s) {
    return store(result, [&] { return mx::softmax(at(a), axis, precise, at(s)); });
}

int mlx_sum_axis(mlx_array* result, mlx_array a, int axis, bool keepdims, mlx_stream s) {
    return store(result, [&] { return mx::sum(at(a), axis, keepdims, at(s)); });
}

// Products.

int mlx_matmul(mlx_array* result, mlx_array a, mlx_array b, mlx_stream s) {
    return store(result, [&] { return mx::matmul(at(a), at(b), at(s)); });
}

int mlx_gather_mm(mlx_array* result, mlx_array a, mlx_array b, mlx_array lhs, mlx_array rhs, bool sorted,
                  mlx_stream s) {
    return store(result, [&] { return mx::gather_mm(at(a), at(b), maybe(lhs), maybe(rhs), sorted, at(s)); });
}

int mlx_dequantize(mlx_array* result, mlx_array codes, mlx_array scales, mlx_array biases, mlx_optional_int group,
                   mlx_optional_int bits, const char* mode, mlx_array global_scale, mlx_optional_dtype dtype,
                   mlx_stream s) {
    return store(result, [&] {
        auto type = dtype.has_value ? std::optional(dtype_of(dtype.value)) : std::nullopt;
        return mx::dequantize(at(codes), at(scales), maybe(biases), maybe(group), maybe(bits), mode,
                              maybe(global_scale), type, at(s));
    });
}

int mlx_quantized_matmul(mlx_array* result, mlx_array x, mlx_array codes, mlx_array scales, mlx_array biases,
                         bool transpose, mlx_optional_int group, mlx_optional_int bits, const char* mode,
                         mlx_stream s) {
    return store(result, [&] {
        return mx::quantized_matmul(at(x), at(codes), at(scales), maybe(biases), transpose, maybe(group), maybe(bits),
                                    mode, at(s));
    });
}

int mlx_gather_qmm(mlx_array* result, mlx_array x, mlx_array codes, mlx_array scales, mlx_array biases, mlx_array lhs,
                   mlx_array rhs, bool transpose, mlx_optional_int group, mlx_optional_int bits, const char* mode,
#if MLXC_API >= 8
                   mlx_array global_scale,
#endif
                   bool sorted, mlx_stream s) {
#if MLXC_API < 8
    mlx_array global_scale{};
#endif
    return store(result, [&] {
        return mx::gather_qmm(at(x), at(codes), at(scales), maybe(biases), maybe(lhs), maybe(rhs), transpose,
                              maybe(group), maybe(bits), mode, maybe(global_scale), sorted, at(s));
    });
}

// Fused kernels.

int mlx_fast_rms_norm(mlx_array* result, mlx_array x, mlx_array gain, float epsilon, mlx_stream s) {
    return store(result, [&] { return mx::fast::rms_norm(at(x), maybe(gain), epsilon, at(s)); });
}

int mlx_fast_rope(mlx_array* result, mlx_array x, int dims, bool traditional, mlx_optional_float base, float scale,
                  int offset, mlx_array periods, mlx_stream s) {
    return store(result, [&] {
        return mx::fast::rope(at(x), dims, traditional, maybe(base), scale, offset, maybe(periods), at(s));
    });
}

int mlx_fast_scaled_dot_product_attention(mlx_array* result, mlx_array q, mlx_array k, mlx_array v, float scale,
                                          const char* mask_mode, mlx_array mask, mlx_array sinks,
#if MLXC_API >= 7
                                          bool force_fused,
#endif
                                          mlx_stream s) {
#if MLXC_API < 7
    bool force_fused = false;
#endif
    return store(result, [&] {
        return mx::fast::scaled_dot_product_attention(at(q), at(k), at(v), scale, mask_mode, maybe(mask), maybe(sinks),
                                                      force_fused, at(s));
    });
}

// Other machines.

bool mlx_distributed_is_available(const char* backend) {
    bool available = false;
    attempt([&] { available = mx::distributed::is_available(backend); });
    return available;
}

int mlx_distributed_init(mlx_distributed_group* result, bool strict, const char* backend) {
    return store(result, [&] { return mx::distributed::init(strict, backend); });
}

int mlx_distributed_send(mlx_array* result, mlx_array a, int to, mlx_distributed_group group, mlx_stream s) {
    return store(result, [&] { return mx::distributed::send(at(a), to, at(group), at(s)); });
}

int mlx_distributed_recv(mlx_array* result, const int* shape, size_t axes, mlx_dtype dtype, int from,
                         mlx_distributed_group group, mlx_stream s) {
    return store(result,
                 [&] { return mx::distributed::recv(shape_of(shape, axes), dtype_of(dtype), from, at(group), at(s)); });
}

// Custom kernels.

mlx_vector_string mlx_vector_string_new_data(const char** texts, size_t count) {
    return make<mlx_vector_string>([&] { return Strings(texts, texts + count); });
}

int mlx_vector_string_free(mlx_vector_string list) {
    return release(list);
}

mlx_fast_metal_kernel mlx_fast_metal_kernel_new(const char* name, mlx_vector_string inputs, mlx_vector_string outputs,
                                                const char* source, const char* header, bool row_contiguous,
                                                bool atomic_outputs) {
    return make<mlx_fast_metal_kernel>([&] {
        return mx::fast::metal_kernel(name, at(inputs), at(outputs), source, header, row_contiguous, atomic_outputs);
    });
}

int mlx_fast_metal_kernel_apply(mlx_vector_array* result, mlx_fast_metal_kernel kernel, mlx_vector_array inputs,
                                mlx_fast_metal_kernel_config config, mlx_stream s) {
    return store(result, [&] { return at(config).apply(at(kernel), at(inputs), at(s)); });
}

void mlx_fast_metal_kernel_free(mlx_fast_metal_kernel kernel) {
    release(kernel);
}

mlx_fast_metal_kernel_config mlx_fast_metal_kernel_config_new(void) {
    return make<mlx_fast_metal_kernel_config>([] { return Launch{}; });
}

int mlx_fast_metal_kernel_config_add_output_arg(mlx_fast_metal_kernel_config config, const int* shape, size_t axes,
                                                mlx_dtype dtype) {
    return attempt([&] { at(config).add_output(shape_of(shape, axes), dtype_of(dtype)); });
}

int mlx_fast_metal_kernel_config_add_template_arg_dtype(mlx_fast_metal_kernel_config config, const char* name,
                                                        mlx_dtype dtype) {
    return attempt([&] { at(config).arguments.emplace_back(name, dtype_of(dtype)); });
}

int mlx_fast_metal_kernel_config_set_grid(mlx_fast_metal_kernel_config config, int x, int y, int z) {
    return attempt([&] { at(config).grid = {x, y, z}; });
}

int mlx_fast_metal_kernel_config_set_thread_group(mlx_fast_metal_kernel_config config, int x, int y, int z) {
    return attempt([&] { at(config).group = {x, y, z}; });
}

void mlx_fast_metal_kernel_config_free(mlx_fast_metal_kernel_config config) {
    release(config);
}

mlx_fast_cuda_kernel mlx_fast_cuda_kernel_new(const char* name, mlx_vector_string inputs, mlx_vector_string outputs,
                                              const char* source, const char* header, bool row_contiguous,
                                              int shared_memory) {
    return make<mlx_fast_cuda_kernel>([&] {
        return mx::fast::cuda_kernel(name, at(inputs), at(outputs), source, header, row_contiguous, shared_memory);
    });
}

int mlx_fast_cuda_kernel_apply(mlx_vector_array* result, mlx_fast_cuda_kernel kernel, mlx_vector_array inputs,
                               mlx_fast_cuda_kernel_config config, mlx_stream s) {
    return store(result, [&] { return at(config).apply(at(kernel), at(inputs), at(s)); });
}

void mlx_fast_cuda_kernel_free(mlx_fast_cuda_kernel kernel) {
    release(kernel);
}

mlx_fast_cuda_kernel_config mlx_fast_cuda_kernel_config_new(void) {
    return make<mlx_fast_cuda_kernel_config>([] { return Launch{}; });
}

int mlx_fast_cuda_kernel_config_add_output_arg(mlx_fast_cuda_kernel_config config, const int* shape, size_t axes,
                                               mlx_dtype dtype) {
    return attempt([&] { at(config).add_output(shape_of(shape, axes), dtype_of(dtype)); });
}

int mlx_fast_cuda_kernel_config_add_template_arg_dtype(mlx_fast_cuda_kernel_config config, const char* name,
                                                       mlx_dtype dtype) {
    return attempt([&] { at(config).arguments.emplace_back(name, dtype_of(dtype)); });
}

int mlx_fast_cuda_kernel_config_set_grid(mlx_fast_cuda_kernel_config config, int x, int y, int z) {
    return attempt([&] { at(config).grid = {x, y, z}; });
}

int mlx_fast_cuda_kernel_config_set_thread_group(mlx_fast_cuda_kernel_config config, int x, int y, int z) {
    return attempt([&] { at(config).group = {x, y, z}; });
}

void mlx_fast_cuda_kernel_config_free(mlx_fast_cuda_kernel_config config) {
    release(config);
}
