// What Go calls. No function keeps a pointer that it was given.
#ifndef SLUICE_API_H
#define SLUICE_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SLUICE_BF16, SLUICE_F16, SLUICE_F32 };
enum { SLUICE_AFFINE, SLUICE_MXFP4, SLUICE_MXFP8, SLUICE_NVFP4 };
enum { SLUICE_SILU, SLUICE_SIGMOID, SLUICE_GELU, SLUICE_TANH, SLUICE_SIGNED_ROOT };

enum {
    SLUICE_KV_PAGE = 256, // positions in one allocation of keys and values
    SLUICE_KV_BLOCK = 64, // positions whose keys are stored side by side
};

// Weights [rows, cols] in the pack's layout. With bits zero they are plain, and there are no scales or biases.
// Only affine codes have biases.
typedef struct {
    const uint8_t *weights, *scales, *biases;
    int rows, cols, dtype, bits, group, mode;
} sluice_matrix;

// out[t][r] = in[t] . w[r] + bias[r]. An input is a row from sluice_prepare.
typedef struct {
    sluice_matrix w;
    const uint8_t *bias; // may be NULL
    int bias_dtype, tokens;
    const uint8_t **in;
    float **out;
} sluice_product;

// The structs from here to sluice_delta follow their namesakes in package tensor.
typedef struct {
    int function;
    float limit, slope;
} sluice_gating;

typedef struct {
    int pairs, start; // start is the tables' first position
    bool adjacent;
    float *cos, *sin; // [positions][pairs]
} sluice_rotary;

typedef struct {
    int heads, dim, block, blocks; // block divides SLUICE_KV_PAGE
    float epsilon;
    const float *q, *k, *gain; // [tokens][heads * dim], [tokens][dim] and [dim]
    int *picked;               // working memory: [tokens][(blocks + 1) * block]
} sluice_indexer;

typedef struct {
    uint8_t **pages; // pages.h has their layout
    int dropped;     // pages that are missing after the sink's
    int heads, kv_heads, dim, sink, window, latent;
    bool half; // elements are float16, not float32
    float scale;
    sluice_rotary rotary;      // from the start of the indexer's block
    sluice_rotary sink_rotary; // with a sink, which only tokens past the bound have: of position sink + window - 1
    sluice_indexer indexer;
    int start, tokens;      // the new tokens' first position, and their number
    const float *q, *k, *v; // [tokens][heads * dim], and twice [tokens][kv_heads * dim]
    const float *sinks;     // [heads], or NULL
    float *out;             // [tokens][heads * value dim]
    float *parts;           // working memory for a lone token: sluice_parts_floats
} sluice_attention;

typedef struct {
    int channels, taps, dilation, tokens;
    const float *kernel, *x; // [channels][taps] and [tokens][channels]
    float *history, *out;    // [(taps - 1) * dilation][channels], oldest first, and [tokens][channels]
} sluice_convolution;

typedef struct {
    int key_heads, value_heads, key_dim, value_dim, tokens;
    const float *qkv, *strength, *time, *log_rate, *time_bias;
    float *state;    // sluice_delta_bytes
    float *prepared; // working memory: sluice_delta_floats
    float *out;
} sluice_delta;

typedef struct {
    int rows, experts, top_k;
    bool sigmoid, renormalize;
    const float *logits;        // [rows][experts]
    const float *bias, *scales; // [experts], or NULL
    int32_t *chosen;            // [rows][top_k], best first
    float *weights;             // likewise
} sluice_routing;

typedef struct sluice_kernels sluice_kernels;
typedef struct sluice_threads sluice_threads;

// Kernels, threads, and working memory of `scratch_stride` bytes for each thread.
typedef struct {
    const sluice_kernels *kernels;
    sluice_threads *threads;
    int thread_count;
    uint8_t *scratch;
    size_t scratch_stride;
} sluice_machine;

// The kernel sets that this processor can run, fastest first; NULL after the last, which is the plain one.
const sluice_kernels *sluice_kernels_at(int index);
const char *sluice_kernels_name(const sluice_kernels *kernels);

// The count includes the calling thread. NULL if the system refuses a thread.
sluice_threads *sluice_threads_start(int count);
void sluice_threads_stop(sluice_threads *threads);

size_t sluice_operand_bytes(sluice_matrix w);
size_t sluice_page_bytes(sluice_attention a);
size_t sluice_saved_bytes(sluice_attention a);
size_t sluice_delta_bytes(sluice_delta d);
size_t sluice_delta_floats(sluice_delta d);
size_t sluice_multiply_scratch(int cols);
size_t sluice_attend_scratch(sluice_attention a, int context);
size_t sluice_parts_floats(sluice_attention a, int context, int threads);
size_t sluice_convolve_scratch(int taps);
size_t sluice_route_scratch(int experts);

// Some of w's rows, as a matrix.
sluice_matrix sluice_rows(sluice_matrix w, int first, int count);
// Turns x [tokens][w.cols] into rows of sluice_operand_bytes that suit w's bits, group and mode.
void sluice_prepare(sluice_machine m, sluice_matrix w, const float *x, int tokens, uint8_t *rows);
void sluice_multiply(sluice_machine m, const sluice_product *products, int count);
void sluice_attend(sluice_machine m, sluice_attention a);
// Copies a's tokens, which lie in this page, to or from their sluice_saved_bytes.
void sluice_copy_saved(sluice_attention a, uint8_t *page, uint8_t *saved, bool loading);
void sluice_convolve(sluice_machine m, sluice_convolution c);
void sluice_recur(sluice_machine m, sluice_delta d);

// With up NULL, out is the function of gate alone.
void sluice_gate(sluice_machine m, sluice_gating gating, const float *gate, const float *up, float *out, size_t count);
// gain may be NULL for ones.
void sluice_rms_norm(sluice_machine m, const float *x, const float *gain, float epsilon, float *out, int rows,
                     int cols);
// out[r] = x[r] + vector, and out[r] = x[r] * vector.
void sluice_add_vector(sluice_machine m, const float *x, const float *vector, float *out, int rows, int cols);
void sluice_scale_columns(sluice_machine m, const float *x, const float *vector, float *out, int rows, int cols);
// out[r] = x[r] * factors[r].
void sluice_scale_rows(sluice_machine m, const float *x, const float *factors, float *out, size_t rows, int cols);
// out = x + factor * y, and x may be NULL for zero, or be out itself.
void sluice_add_scaled(sluice_machine m, const float *x, const float *y, float factor, float *out, size_t count);
// out[t] = the sum over j, in order, of weights[t][j] * terms[t][j], each term of `cols` floats.
// weights may be NULL for ones.
void sluice_weighted_sum(sluice_machine m, const float *terms, const float *weights, int k, float *out, int rows,
                         int cols);
void sluice_read_row(sluice_matrix w, int row, float *out);
void sluice_read_rows(sluice_machine m, sluice_matrix w, const int32_t *rows, int count, float *out);
// Strides are floats from one row to the next.
void sluice_copy_rows(sluice_machine m, const float *x, size_t x_stride, float *out, size_t out_stride, size_t rows,
                      int cols);
void sluice_route(sluice_machine m, sluice_routing r);
// Fills [positions][pairs] of both tables. Angles of the first `rounded` positions are rounded to float32.
void sluice_fill_rotary(sluice_machine m, sluice_rotary r, const float *frequencies, float amplitude, int positions,
                        int rounded);

#endif
