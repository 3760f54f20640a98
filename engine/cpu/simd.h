// The tuned kernels, written once over a few primitives. An instruction set's file defines these, then includes this:
//
//   LANES         32-bit lanes in a vector; vf, vi and vu are vectors of float, int32_t and uint32_t
//   VECTORS       vectors across a tile of a batched product, and TOKENS the tokens down it
//   BYTE_DOT      whether dot_step takes whole-byte weights; if not, they are split into two planes of nibbles
//   BYTE_OFFSET   what dot_step needs subtracted from whole-byte weights: 128 if it reads them as signed, else 0
//   splat, splat_word, fused, low_halves, load_halves
//   load_columns  takes 16 bytes from each of LANES rows; vector j gets word j of every row
//   dot_step      adds each lane's four products of bytes to a partial sum, which holds eight steps of nibbles
//   dot_total     turns a partial sum into int32 lanes
#include "rows.h"

enum { TILE = VECTORS * LANES };

INLINE vf load_floats(const void *from) {
    vf v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store_floats(float *to, vf v) { memcpy(to, &v, sizeof v); }

// Transposes `bytes` from each of LANES rows: words[j * step] gets word j of every row, in fours.
INLINE void transpose(const uint8_t *rows, size_t stride, size_t bytes, vu *words, const int step) {
    vu four[4];
    for (size_t at = 0; at < bytes; at += 16, words += 4 * step) {
        if (at + 16 <= bytes) {
            load_columns(rows + at, stride, four);
        } else {
            uint8_t tails[LANES][16] = {{0}};
            for (int r = 0; r < LANES; r++) memcpy(tails[r], rows + r * stride + at, bytes - at);
            load_columns(tails[0], 16, four);
        }
        UNROLL for (int j = 0; j < 4; j++) words[j * step] = four[j];
    }
}

// Transposes LANES rows of `count` elements into floats: out[i * step] gets element i of every row, in eights.
INLINE void transpose_floats(const uint8_t *rows, int count, int dtype, vf *out, const int step) {
    size_t stride = (size_t)count * dtype_size(dtype);
    if (dtype == SLUICE_F32) {
        transpose(rows, stride, stride, (vu *)out, step);
        return;
    }
    transpose(rows, stride, stride, (vu *)out, 2 * step);
    for (int i = 0; i < count; i += 2) {
        vu pair = (vu)out[i * step];
        out[i * step] = dtype == SLUICE_BF16 ? (vf)(pair << 16) : low_halves(pair & 0xffff);
        out[(i + 1) * step] = dtype == SLUICE_BF16 ? (vf)(pair & 0xffff0000) : low_halves(pair >> 16);
    }
}

INLINE void prefetch(const uint8_t *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(from + at);
}

#include "simd_floats.h"
#include "simd_quantized.h"

static void multiply(const sluice_product *p, int first, int last, uint8_t *scratch) {
    if (last - first < TILE) {
        sluice_plain.multiply(p, first, last, scratch);
        return;
    }
    for (int next = first; next < last; next += TILE) {
        int row = min_int(next, last - TILE); // a short last tile overlaps the one before
        if (p->w.bits) quantized_tile(p, row, scratch);
        else float_tile(p, row, (vf *)scratch);
    }
}

#define SIMD_KERNELS .multiply = multiply, .attend = attend, ROW_KERNELS
