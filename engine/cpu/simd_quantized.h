// Products of integer or E2M1 codes with int8 activations. See simd.h.
//
// Weights stay in the pack's row-major layout, so that an expert is used just as it was read. A group's dot product is
// an exact integer, which may be added up in any order; a row's groups are then added in order, in one lane.

enum { LOW_NIBBLES = 0x0f0f0f0f };

// What dot_step is given as weights. Each has as many steps as its partial sum can hold in 16 bits.
enum {
    NIBBLES, // affine codes of up to four bits: 8 * 2 * 15 * 127 = 30,480
    FP4,     // entries of fp4_table: 4 * 2 * 24 * 127 = 24,384
    BYTES,   // wider affine codes: 255 * 128 = 32,640, which quantize.h sees to
};

INLINE int partial_steps(const int kind) { return kind == NIBBLES ? 8 : kind == FP4 ? 4 : 1; }

// A tile's scales and biases, [groups][VECTORS].
typedef struct {
    vf *scales, *biases;
} tile_factors;

INLINE vu whole_bytes(vu codes) { return codes ^ (uint32_t)BYTE_OFFSET * 0x01010101u; }

// The even or the odd codes of words of 4-bit weights.
INLINE vu nibble_bytes(vu words, const int odd, const int kind) {
    vu codes = words >> 4 * odd & LOW_NIBBLES;
    return kind == FP4 ? look_up(fp4_table, codes) : codes;
}

// What a group's dot product starts from, which takes an offset on the weights out again.
INLINE vi dot_start(const group_summary *x, const int kind) {
    if (kind == FP4 || (kind == BYTES && BYTE_OFFSET != 0)) return (vi)splat_word((const uint8_t *)&x->correction);
    return (vi){0};
}

// Adds one group's share to the sums of LANES rows. `at` is the place of their factors.
INLINE vf add_group(vf sum, vi dot, tile_factors f, int at, const group_summary *x, const int kind) {
    sum = fused(__builtin_convertvector(dot, vf), f.scales[at] * splat(x->scale), sum);
    return kind == FP4 ? sum : fused(f.biases[at], splat(x->sum), sum);
}

#include "simd_panel.h"
#include "simd_stream.h"

// Transposes scales and biases that are 16-bit floats, in rows of at least eight.
INLINE void transpose_short_factors(const sluice_matrix *w, int row, tile_factors f, weights_ahead *ahead,
                                    const bool brain) {
    const int groups = row_groups(w);
    const size_t stride = 2 * groups;
    for (int v = 0; v < VECTORS; v++, row += LANES) {
        for (int next = 0; next < groups; next += 8) {
            const int first = min_int(next, groups - 8); // the last eight overlap those before
            const size_t from = row * stride + 2 * first;
            vf *scales = f.scales + first * VECTORS + v, *biases = f.biases + first * VECTORS + v;
            vu pairs[4];
            ask_ahead(ahead, 0, 1);
            load_columns(w->scales + from, stride, pairs);
            UNROLL for (int g = 0; g < 8; g++) scales[g * VECTORS] = from_pairs(pairs[g / 2], g % 2, brain);
            load_columns(w->biases + from, stride, pairs);
            UNROLL for (int g = 0; g < 8; g++) biases[g * VECTORS] = from_pairs(pairs[g / 2], g % 2, brain);
        }
    }
}

static void transpose_any_factors(const sluice_matrix *w, int row, tile_factors f, weights_ahead *ahead) {
    const size_t stride = scale_row_bytes(w);
    for (int v = 0; v < VECTORS; v++, row += LANES) {
        for (size_t at = 0; at < stride; at += 16) ask_ahead(ahead, 0, 1);
        transpose_floats(w->scales + row * stride, stride, row_groups(w), w->dtype, f.scales + v, VECTORS);
        transpose_floats(w->biases + row * stride, stride, row_groups(w), w->dtype, f.biases + v, VECTORS);
    }
}

static void transpose_factors(const sluice_matrix *w, int row, tile_factors f, weights_ahead *ahead) {
    if (is_fp4(w)) transpose_byte_scales(w, row, f.scales, ahead);
    else if (row_groups(w) < 8 || w->dtype == SLUICE_F32) transpose_any_factors(w, row, f, ahead);
    else if (w->dtype == SLUICE_BF16) transpose_short_factors(w, row, f, ahead, true);
    else transpose_short_factors(w, row, f, ahead, false);
}

static void quantized_tile(const sluice_product *p, int row, vf *scratch, weights_ahead *ahead) {
    const sluice_matrix *w = &p->w;
    const size_t room = round_up(row_groups(w), 16) * VECTORS;
    const tile_factors f = {scratch, scratch + room};
    transpose_factors(w, row, f, ahead);
    if (streams(p)) stream_tile(p, row, f, ahead);
    else panel_tile(p, row, f, (vu *)(f.biases + room), ahead);
}
