// What Go calls. No function keeps a pointer that it was given.
#ifndef SLUICE_API_H
#define SLUICE_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SLUICE_BF16, SLUICE_F16, SLUICE_F32 };

enum {
    SLUICE_KV_PAGE = 256, // positions in one allocation of keys and values
    SLUICE_KV_BLOCK = 64, // positions whose keys are stored side by side
    SLUICE_QUERIES = 4,   // query heads that share one sweep over the keys
};

// Weights [rows, cols] in the pack's layout. With bits zero they are plain, and there are no scales or biases.
typedef struct {
    const uint8_t *weights, *scales, *biases;
    int rows, cols, dtype, bits, group;
} sluice_matrix;

// out[t][r] = in[t] . w[r]. An input is a row from sluice_quantize, or floats if w is plain.
typedef struct {
    sluice_matrix w;
    int tokens;
    const uint8_t **in;
    float **out;
} sluice_product;

// A page holds, for each KV head, keys [PAGE / BLOCK][dim][BLOCK] and then values [PAGE][dim].
typedef struct {
    uint8_t **pages;
    int heads, kv_heads, dim;
    bool half; // elements are float16, not float32
    float scale;
    int start, tokens;        // the new tokens' first position, and their number
    const float *q, *k, *v;   // [tokens][heads * dim], and twice [tokens][kv_heads * dim]
    const float *cos, *sin;   // [tokens][dim / 2]
    float *out;               // [tokens][heads * dim]
} sluice_attention;

typedef struct sluice_kernels sluice_kernels;
typedef struct sluice_threads sluice_threads;

// Kernels, threads, and working memory of `scratch_stride` bytes for each thread.
typedef struct {
    const sluice_kernels *kernels;
    sluice_threads *threads;
    uint8_t *scratch;
    size_t scratch_stride;
} sluice_machine;

// The kernel sets that this processor can run, fastest first; NULL after the last, which is the plain one.
const sluice_kernels *sluice_kernels_at(int index);
const char *sluice_kernels_name(const sluice_kernels *kernels);

// The count includes the calling thread. NULL if the system refuses a thread.
sluice_threads *sluice_threads_start(int count);
void sluice_threads_stop(sluice_threads *threads);

size_t sluice_quantized_bytes(int cols, int group);
size_t sluice_multiply_scratch(int cols);
size_t sluice_attend_scratch(int dim, int context);

// Turns x [tokens][w.cols] into rows of sluice_quantized_bytes that suit w's bits and group.
void sluice_quantize(sluice_machine m, sluice_matrix w, const float *x, int tokens, uint8_t *rows);
void sluice_multiply(sluice_machine m, const sluice_product *products, int count);
void sluice_attend(sluice_machine m, sluice_attention a);

void sluice_swiglu(sluice_machine m, const float *gate, const float *up, float *out, size_t count);
void sluice_rms_norm(sluice_machine m, const float *x, const float *gain, float epsilon, float *out, int rows, int cols);
// out = x + factor * y, and x may be NULL for zero, or be out itself.
void sluice_add_scaled(sluice_machine m, const float *x, const float *y, float factor, float *out, size_t count);
// out[t] = the sum over j, in order, of weights[t][j] * terms[t][j], each term of `cols` floats.
void sluice_weighted_sum(sluice_machine m, const float *terms, const float *weights, int k, float *out, int rows,
                         int cols);
void sluice_read_row(sluice_matrix w, int row, float *out);

#endif
