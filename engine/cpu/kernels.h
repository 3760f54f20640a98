// What a kernel set provides, and the arithmetic that all of them share.
//
// Every set gives the same bits, whatever the batch or the thread count. A vector's lanes are always separate
// outputs, never parts of one sum, so each output is the same chain of roundings that plain.c spells out.
#ifndef SLUICE_KERNELS_H
#define SLUICE_KERNELS_H

#include <math.h>
#include <string.h>

#include "api.h"

// A product fuses with a sum only where fmaf says so. GCC behaves so under -std=c11.
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

enum {
    ROW_TILE = 32,  // rows in the widest set's tile, which every other set's divides
    SUM_LANES = 16, // a long sum is this many interleaved chains, added up in order at the end
    CACHE_LINE = 64,
};

// A quantized activation row is `cols` int8 codes and then one of these for each group of the weights.
typedef struct {
    float scale;
    float sum; // scale * code_sum, which the weights' bias multiplies
    int32_t code_sum;
} group_summary;

// Queries that share a KV head. Query i sees the first lengths[i] positions, and the last sees the most.
typedef struct {
    int kv_head, count, lengths[SLUICE_QUERIES];
    const float *q[SLUICE_QUERIES]; // [dim], rotated
    float *scores[SLUICE_QUERIES];  // room for the longest length, rounded up to whole blocks
    float *out[SLUICE_QUERIES];     // [dim]
} query_tile;

struct sluice_kernels {
    const char *name;
    // Computes the outputs of rows [first, last), and writes no others.
    void (*multiply)(const sluice_product *p, int first, int last, uint8_t *scratch);
    void (*attend)(const sluice_attention *a, const query_tile *tile);

    // From rows.h.
    void (*quantize)(const float *x, int cols, int bits, int group, uint8_t *row);
    void (*rotate)(const float *x, const float *cos, const float *sin, int dim, float *out);
    void (*store)(const float *x, int count, bool half, uint8_t *out, size_t step);
    void (*swiglu)(const float *gate, const float *up, float *out, size_t count);
    void (*rms_norm)(const float *x, const float *gain, float epsilon, float *out, int cols);
    void (*add_scaled)(const float *x, const float *y, float factor, float *out, size_t count);
};

extern const sluice_kernels sluice_plain, sluice_avx2, sluice_avx512, sluice_neon;

// Runs task(context, index, thread) for each index below count, and returns when all are done.
typedef void (*sluice_task)(const void *context, int index, int thread);
void sluice_parallel(sluice_threads *threads, int count, sluice_task task, const void *context);

INLINE int min_int(int a, int b) { return a < b ? a : b; }
INLINE size_t round_up(size_t n, size_t step) { return (n + step - 1) / step * step; }
INLINE int dtype_size(int dtype) { return dtype == SLUICE_F32 ? 4 : 2; }

INLINE uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE size_t row_bytes(const sluice_matrix *w) {
    return w->bits ? (size_t)w->cols * w->bits / 8 : (size_t)w->cols * dtype_size(w->dtype);
}

// Where activation i stands in a quantized row. One word of 4-bit weights splits into its even and its odd codes, so
// each eight activations are stored evens first.
INLINE int code_place(int i, int bits) { return bits == 4 ? (i & ~7) | (i & 1) << 2 | (i & 7) >> 1 : i; }

INLINE const group_summary *summaries(const uint8_t *row, int cols) { return (const group_summary *)(row + cols); }

INLINE size_t kv_size(const sluice_attention *a) { return a->half ? 2 : 4; }

// The first element of a position's key; the others follow SLUICE_KV_BLOCK elements apart.
INLINE uint8_t *key_at(const sluice_attention *a, int head, int position) {
    size_t within = position % SLUICE_KV_PAGE, lane = within % SLUICE_KV_BLOCK;
    size_t element = ((size_t)head * 2 * SLUICE_KV_PAGE + within - lane) * a->dim + lane;
    return a->pages[position / SLUICE_KV_PAGE] + element * kv_size(a);
}

INLINE uint8_t *value_at(const sluice_attention *a, int head, int position) {
    size_t element = (((size_t)head * 2 + 1) * SLUICE_KV_PAGE + position % SLUICE_KV_PAGE) * a->dim;
    return a->pages[position / SLUICE_KV_PAGE] + element * kv_size(a);
}

#endif
