// The tuned kernels, written once over a few primitives. An instruction set's file defines these, then includes this:
//
//   LANES         32-bit lanes in a vector; vf, vi and vu are vectors of float, int32_t and uint32_t
//   VECTORS       vectors across a tile of a batched product, and TOKENS the tokens down it
//   BYTE_DOT      whether dot_step takes whole-byte weights; if not, they are split into two planes of nibbles
//   BYTE_OFFSET   what dot_step needs subtracted from whole-byte weights: 128 if it reads them as signed, else 0
//   splat, splat_word, fused, low_halves, load_halves
//   load_columns  takes 16 bytes from each of LANES rows; vector j gets word j of every row
//   look_up       replaces each byte, which is below 16, by its entry in a table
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
INLINE void transpose_floats(const uint8_t *rows, size_t stride, int count, int dtype, vf *out, const int step) {
    size_t bytes = (size_t)count * dtype_size(dtype);
    if (dtype == SLUICE_F32) {
        transpose(rows, stride, bytes, (vu *)out, step);
        return;
    }
    transpose(rows, stride, bytes, (vu *)out, 2 * step);
    for (int i = 0; i < count; i += 2) {
        vu pair = (vu)out[i * step];
        out[i * step] = dtype == SLUICE_BF16 ? (vf)(pair << 16) : low_halves(pair & 0xffff);
        out[(i + 1) * step] = dtype == SLUICE_BF16 ? (vf)(pair & 0xffff0000) : low_halves(pair >> 16);
    }
}

INLINE void prefetch(const uint8_t *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(from + at);
}

// Walks through the memory that is needed next while sums go on, which asking for all of it at once would stall.
typedef struct {
    const uint8_t *at;
    size_t step;
} look_ahead;

INLINE void step_ahead(look_ahead *ahead) {
    __builtin_prefetch(ahead->at);
    ahead->at += ahead->step;
}

// A 256th of the E4M3 number in one byte of each word. The arithmetic shift copies its sign to where float16 has one.
INLINE vf small_e4m3(vu words, const int byte) {
    return low_halves((vu)((vi)(words << (24 - 8 * byte)) >> 17) & 0xbf80);
}

// Writes a tile's one-byte scales as [groups][VECTORS], in sixteens.
static void transpose_byte_scales(const sluice_matrix *w, int row, vf *scales) {
    const int groups = w->cols / w->group, some = min_int(groups, 16);
    const bool e4m3 = w->mode == SLUICE_NVFP4;
    prefetch(w->scales + (size_t)(row + TILE) * groups, TILE * groups);
    for (int v = 0; v < VECTORS; v++) {
        for (int next = 0; next < groups; next += 16) {
            const int first = min_int(next, groups - some); // the last sixteen overlap those before
            vu words[4];
            transpose(w->scales + (size_t)(row + v * LANES) * groups + first, groups, some, words, 1);
            UNROLL for (int g = 0; g < 16; g++) {
                vf *scale = scales + (first + g) * VECTORS + v;
                if (e4m3) *scale = small_e4m3(words[g / 4], g % 4) * splat(256);
                else *scale = (vf)((words[g / 4] >> g % 4 * 8 & 0xff) << 23);
            }
        }
    }
}

#include "simd_floats.h"
#include "simd_quantized.h"

// These build on the two above.
#include "simd_attention.h"
#include "simd_delta.h"
#include "simd_fp4.h"

// And this on simd_attention.h.
#include "simd_sweep.h"

static void attend(const sluice_attention *a, const query_tile *tile) {
    if (value_dim(a) % LANES) sluice_plain.attend(a, tile);
    else if (keys_are_rows(a)) attend_many(a, tile);
    else if (tile->count > SLUICE_QUERIES) attend_swept(a, tile);
    else if (a->half) attend_few(a, tile, true);
    else attend_few(a, tile, false);
}

static void multiply(const sluice_product *p, int first, int last, uint8_t *scratch) {
    if (last - first < TILE) {
        if (p->w.bits) sluice_plain.multiply(p, first, last, scratch);
        else few_float_rows(p, first, last);
        return;
    }
    for (int next = first; next < last; next += TILE) {
        int row = min_int(next, last - TILE); // a short last tile overlaps the one before
        if (takes_floats(&p->w)) float_tile(p, row, (vf *)scratch);
        else if (is_fp4(&p->w)) fp4_tile(p, row, (vf *)scratch);
        else quantized_tile(p, row, scratch);
    }
}

#define SIMD_KERNELS .multiply = multiply, .attend = attend, .recur = recur, ROW_KERNELS
