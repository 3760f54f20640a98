// What a kernel set provides, and the arithmetic that all of them share.
//
// Every set gives the same bits, whatever the batch or the thread count. Integers may be added in any order, but
// each output is the same chain of float roundings that plain.c spells out.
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
    SUM_LANES = 16, // a long sum is this many interleaved chains, which total() adds up at the end
    CACHE_LINE = 64,
    CHANNEL_TILE = 512, // channels in one task of a convolution
    STRIP = 32,         // columns of a delta rule's matrix that are stored together: 16 KiB at a key size of 128
};

// A quantized activation row is `cols` int8 codes and then one of these for each group of the weights.
typedef struct {
    float scale;        // halved for E2M1 weights, which are doubled
    float sum;          // scale * the sum of the codes, which the weights' bias multiplies
    int32_t correction; // undoes an offset on the weights in a dot product: +FP4_OFFSET on E2M1, else -128
} group_summary;

#include "segment.h"

typedef struct {
    float decay, strength;
} delta_rates;

// Up to STRIP columns of one value head's matrix, and the tokens that pass through them.
typedef struct {
    int tokens, key_dim, width;
    float *state;             // [key_dim][STRIP]
    const float *qk;          // [tokens][2][key_dim], normalised
    const delta_rates *rates; // [tokens]
    const float *v;
    float *out;
    size_t v_stride, out_stride; // floats from one token to the next
} delta_strip;

struct sluice_kernels {
    const char *name;
    // Computes the outputs of rows [first, last), and writes no others. Meanwhile it may fetch `following`.
    void (*multiply)(const sluice_product *p, int first, int last, const sluice_matrix *following, uint8_t *scratch);
    void (*attend)(const sluice_attention *a, const segment *s);
    void (*recur)(const delta_strip *strip);

    // From rows.h.
    void (*quantize)(const float *x, const sluice_matrix *w, uint8_t *row);
    void (*rotate)(const sluice_rotary *rotary, int position, const float *x, int dim, float *out);
    void (*fill_rotary)(const sluice_rotary *r, int position, bool rounded, const float *frequencies, float amplitude);
    void (*route)(const sluice_routing *r, int row, float *scratch);
    void (*store)(const float *x, int count, bool half, uint8_t *out, size_t step);
    void (*score_blocks)(const float *queries, int heads, int dim, const float *keys, float *scores);
    void (*merge)(attention_part whole, attention_part part, int queries, int cols);
    void (*convolve)(const sluice_convolution *c, int first, int count, float *scratch);
    void (*gate)(sluice_gating gating, const float *gate, const float *up, float *out, size_t count);
    void (*multiply_each)(const float *x, const float *y, float *out, size_t count);
    void (*rms_norm)(const float *x, const float *gain, float epsilon, float *out, int cols);
    void (*add_scaled)(const float *x, const float *y, float factor, float *out, size_t count);
};

extern const sluice_kernels sluice_plain, sluice_avx2, sluice_avx512, sluice_avx512_vnni, sluice_neon;

// Runs task(context, index, thread) for each index below count, and returns when all are done.
typedef void (*sluice_task)(const void *context, int index, int thread);
void sluice_parallel(sluice_threads *threads, int count, sluice_task task, const void *context);
// The task that a thread will probably run after this one, or this one if there is no telling.
int sluice_likely_next(const sluice_threads *threads, int count, int task, int thread);

// From indexer.c: the scratch that the other two need, storing the new tokens' keys, and filling indexer.picked.
size_t sluice_index_floats(const sluice_indexer *x, int context);
void sluice_store_index(sluice_machine m, const sluice_attention *a);
void sluice_pick(sluice_machine m, const sluice_attention *a);

INLINE int min_int(int a, int b) { return a < b ? a : b; }
INLINE int max_int(int a, int b) { return a > b ? a : b; }
INLINE int divide_up(int n, int by) { return (n + by - 1) / by; }
INLINE size_t round_up(size_t n, size_t step) { return (n + step - 1) / step * step; }
INLINE float *thread_floats(const sluice_machine *m, int thread) {
    return (float *)(m->scratch + thread * m->scratch_stride);
}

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

#include "formats.h"
#include "pages.h"

// Where activation i stands in a quantized row. One word of 4-bit weights splits into its even and its odd codes, so
// each eight activations are stored evens first.
INLINE int code_place(int i, int bits) { return bits == 4 ? (i & ~7) | (i & 1) << 2 | (i & 7) >> 1 : i; }

INLINE const group_summary *summaries(const uint8_t *row, int cols) { return (const group_summary *)(row + cols); }

INLINE float total(const float *chains) {
    float fours[4];
    for (int i = 0; i < 4; i++) fours[i] = (chains[i] + chains[i + 8]) + (chains[i + 4] + chains[i + 12]);
    return (fours[0] + fours[2]) + (fours[1] + fours[3]);
}

INLINE int picked_room(const sluice_indexer *x) { return (x->blocks + 1) * x->block; }
INLINE int *picked_by(const sluice_indexer *x, int token) { return x->picked + (size_t)token * picked_room(x); }

// How many positions the last of `seen` tokens attends to.
INLINE int picked_count(const sluice_indexer *x, int seen) {
    return min_int(seen / x->block, x->blocks) * x->block + seen % x->block;
}

INLINE int remembered(const sluice_convolution *c) { return (c->taps - 1) * c->dilation; }

// A token's row, counted from the first new one, so that the history's are negative.
INLINE const float *convolution_input(const sluice_convolution *c, int token) {
    return token >= 0 ? c->x + (size_t)token * c->channels : c->history + (size_t)(remembered(c) + token) * c->channels;
}

#endif
