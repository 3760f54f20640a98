// The tuned kernels, written once over a few primitives. An instruction set's file defines these, then includes this:
//
//   LANES         32-bit lanes in a vector; vf, vi and vu are vectors of float, int32_t and uint32_t
//   VECTORS       vectors across a tile of a batched product, and TOKENS the tokens down it
//   WORD_SUMS     whether a partial sum is of int32 lanes; if not, it is of 16-bit ones, which hold only a few steps
//   BYTE_OFFSET   what dot_step needs subtracted from whole-byte weights: 128 if it reads them as signed, else 0
//   splat, splat_word, fused, low_halves, load_halves
//   greater, greatest  the higher of each pair of lanes, and the highest lane
//   load_columns  takes 16 bytes from each of LANES rows; vector j gets word j of every row
//   look_up       replaces each byte, which is below 16, by its entry in a table
//   dot_step      adds each lane's four products of bytes to a partial sum
//   dot_total     adds a partial sum to int32 lanes
//   unzip_words   in each 16 bytes, the even or the odd words of one vector and then of another
//   unzip_quads   the same with pieces of 16 bytes, across the whole vectors
//   add_pairs     the even words plus the odd, placed as by unzip_words; dot_pairs is the same for partial sums
#include "rows.h"
#include "simd_ahead.h"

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

// The first or the second of each word's two 16-bit floats, which are bfloat16 or float16.
INLINE vf from_pairs(vu pairs, const bool second, const bool brain) {
    if (second) return brain ? (vf)(pairs & 0xffff0000) : low_halves(pairs >> 16);
    return brain ? (vf)(pairs << 16) : low_halves(pairs & 0xffff);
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
        out[i * step] = from_pairs(pair, false, dtype == SLUICE_BF16);
        out[(i + 1) * step] = from_pairs(pair, true, dtype == SLUICE_BF16);
    }
}

INLINE void prefetch(const uint8_t *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(from + at);
}

// A 256th of the E4M3 number in one byte of each word. The arithmetic shift copies its sign to where float16 has one.
INLINE vf small_e4m3(vu words, const int byte) {
    return low_halves((vu)((vi)(words << (24 - 8 * byte)) >> 17) & 0xbf80);
}

// Writes a tile's one-byte scales as [groups][VECTORS], in sixteens.
static void transpose_byte_scales(const sluice_matrix *w, int row, vf *scales, weights_ahead *ahead) {
    const int groups = row_groups(w), some = min_int(groups, 16);
    const bool e4m3 = w->mode == SLUICE_NVFP4;
    for (int v = 0; v < VECTORS; v++) {
        for (int next = 0; next < groups; next += 16) {
            const int first = min_int(next, groups - some); // the last sixteen overlap those before
            vu words[4];
            ask_ahead(ahead, 0, 1);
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

static void multiply(const sluice_product *p, int first, int last, const sluice_matrix *following, uint8_t *scratch) {
    if (last - first < TILE) {
        if (p->w.bits) sluice_plain.multiply(p, first, last, following, scratch);
        else few_float_rows(p, first, last);
        return;
    }
    // Transposing 16 bytes of scales takes a round too, so that memory is never left idle.
    const int passes = streams(p) ? p->tokens : 1;
    const int rounds = passes * divide_up(row_bytes(&p->w), sizeof(vu)) + divide_up(scale_row_bytes(&p->w), 16);
    weights_ahead ahead = plan_ahead(following, divide_up(last - first, TILE) * VECTORS * rounds);
    for (int next = first; next < last; next += TILE) {
        int row = min_int(next, last - TILE); // a short last tile overlaps the one before
        if (takes_floats(&p->w)) float_tile(p, row, (vf *)scratch, &ahead);
        else quantized_tile(p, row, (vf *)scratch, &ahead);
    }
}

#define SIMD_KERNELS .multiply = multiply, .attend = attend, .recur = recur, ROW_KERNELS
