// Kernels over one row, as plain loops. Each kernel set includes them, and the compiler vectorises them for it.
#include "functions.h"

#define ROW_KERNELS                                                                                                    \
    .quantize = quantize, .rotate = rotate, .store = store, .score_blocks = score_blocks, .convolve = convolve,        \
    .gate = gate, .multiply_each = multiply_each, .rms_norm = rms_norm, .add_scaled = add_scaled

INLINE float total(const float *chains) {
    float sum = 0;
    for (int lane = 0; lane < SUM_LANES; lane++) sum += chains[lane];
    return sum;
}

INLINE void quantize_group(const float *restrict x, const int group, const int bits, bool fp4, int8_t *restrict codes,
                           group_summary *summary) {
    uint32_t largest = 0; // compared as bits, so that a NaN wins and reaches the output
    for (int i = 0; i < group; i++) {
        uint32_t size = float_bits(x[i]) & 0x7fffffffu;
        largest = size > largest ? size : largest;
    }
    float inverse = bits_float(largest) > 1e-30f ? 127.0f / bits_float(largest) : 0.0f;
    int8_t rounded[128];
    int32_t sum = 0;
    for (int i = 0; i < group; i++) {
        int32_t code = (int32_t)(float_bits(fmaf(x[i], inverse, ROUNDER)) - float_bits(ROUNDER));
        rounded[i] = (int8_t)code;
        sum += code;
    }
    for (int i = 0; i < group; i += 8) {
        UNROLL for (int j = 0; j < 8; j++) codes[i + code_place(j, bits)] = rounded[i + j];
    }
    float scale = bits_float(largest) / 127.0f;
    if (fp4) *summary = (group_summary){scale / 2, 0, -FP4_OFFSET * sum};
    else *summary = (group_summary){scale, scale * (float)sum, 128 * sum};
}

static void quantize(const float *x, const sluice_matrix *w, uint8_t *row) {
    const int cols = w->cols, group = w->group, bits = w->bits;
    const bool fp4 = is_fp4(w);
    group_summary *summary = (group_summary *)(row + cols);
    for (int at = 0; at < cols; at += group, summary++) {
        if (bits == 4 && group == 32) quantize_group(x + at, 32, 4, fp4, (int8_t *)row + at, summary);
        else if (bits == 4) quantize_group(x + at, group, 4, fp4, (int8_t *)row + at, summary);
        else quantize_group(x + at, group, 8, false, (int8_t *)row + at, summary);
    }
}

// Pair i is x[i * step] and the value `apart` after it. The two loops stay apart, or GCC may fuse them into an
// alternating multiply-add, which rounds differently.
INLINE void turn(const float *restrict x, const float *cos, const float *sin, int pairs, const int step, int apart,
                 float *restrict out) {
    for (int i = 0; i < pairs; i++) out[i * step] = x[i * step] * cos[i] - x[i * step + apart] * sin[i];
    for (int i = 0; i < pairs; i++) out[i * step + apart] = x[i * step + apart] * cos[i] + x[i * step] * sin[i];
}

static void rotate(const sluice_rotary *r, int position, const float *x, int dim, float *out) {
    const size_t at = (size_t)(position - r->start) * r->pairs;
    if (r->adjacent) turn(x, r->cos + at, r->sin + at, r->pairs, 2, 1, out);
    else turn(x, r->cos + at, r->sin + at, r->pairs, 1, r->pairs, out);
    memcpy(out + 2 * r->pairs, x + 2 * r->pairs, (dim - 2 * r->pairs) * sizeof(float));
}

// The nearest float16, ties to even; too large a value becomes the largest finite one.
INLINE uint16_t to_half(float value) {
    uint32_t sign = float_bits(value) >> 16 & 0x8000u, size = float_bits(value) & 0x7fffffffu;
    size = size < float_bits(65504.0f) ? size : float_bits(65504.0f);
    uint32_t normal = (size - (112u << 23) + 0xfffu + (size >> 13 & 1)) >> 13;
    uint32_t subnormal = float_bits(bits_float(size) + 0.5f) - float_bits(0.5f);
    uint32_t is_small = -(uint32_t)(size < 113u << 23);
    return (uint16_t)(sign | (subnormal & is_small) | (normal & ~is_small));
}

// Writes floats as KV elements, `step` elements apart.
static void store(const float *restrict x, int count, bool half, uint8_t *restrict out, size_t step) {
    if (half) {
        for (int i = 0; i < count; i++) ((uint16_t *)out)[i * step] = to_half(x[i]);
    } else {
        for (int i = 0; i < count; i++) ((float *)out)[i * step] = x[i];
    }
}

// Scores a bundle of the indexer's block keys, [dim][SLUICE_KV_BLOCK].
static void score_blocks(const float *queries, int heads, int dim, const float *keys, float *restrict scores) {
    memset(scores, 0, SLUICE_KV_BLOCK * sizeof(float));
    for (int head = 0; head < heads; head++, queries += dim) {
        float dots[SLUICE_KV_BLOCK] = {0};
        for (int i = 0; i < dim; i++) {
            const float *row = keys + i * SLUICE_KV_BLOCK;
            for (int b = 0; b < SLUICE_KV_BLOCK; b++) dots[b] = fmaf(queries[i], row[b], dots[b]);
        }
        for (int b = 0; b < SLUICE_KV_BLOCK; b++) scores[b] += either(dots[b] > 0, dots[b], 0);
    }
}

INLINE void convolve_taps(const sluice_convolution *c, int first, int count, float *restrict by_tap, const int taps) {
    const float *restrict kernel = c->kernel + (size_t)first * taps;
    for (int i = 0; i < count; i++) {
        for (int tap = 0; tap < taps; tap++) by_tap[tap * CHANNEL_TILE + i] = kernel[i * taps + tap];
    }
    for (int token = 0; token < c->tokens; token++) {
        const float *in[taps];
        for (int tap = 0; tap < taps; tap++) {
            in[tap] = convolution_input(c, token - (taps - 1 - tap) * c->dilation) + first;
        }
        float *restrict out = c->out + (size_t)token * c->channels + first;
        for (int i = 0; i < count; i++) {
            float sum = 0;
            for (int tap = 0; tap < taps; tap++) sum = fmaf(by_tap[tap * CHANNEL_TILE + i], in[tap][i], sum);
            out[i] = evaluate(sum, SLUICE_SILU);
        }
    }
}

// Qwen's convolutions have four taps, and only a constant number vectorises.
static void convolve(const sluice_convolution *c, int first, int count, float *scratch) {
    if (c->taps == 4) convolve_taps(c, first, count, scratch, 4);
    else convolve_taps(c, first, count, scratch, c->taps);
}

INLINE void gate_by(const int function, const float *x, const float *up, float *restrict out, size_t count) {
    if (up == NULL) {
        for (size_t i = 0; i < count; i++) out[i] = evaluate(x[i], function);
    } else {
        for (size_t i = 0; i < count; i++) out[i] = evaluate(x[i], function) * up[i];
    }
}

static void gate(sluice_gating gating, const float *x, const float *up, float *restrict out, size_t count) {
    if (gating.limit > 0) {
        for (size_t i = 0; i < count; i++) out[i] = clamped_swiglu(x[i], up[i], gating.limit, gating.slope);
        return;
    }
    switch (gating.function) {
    case SLUICE_SILU: gate_by(SLUICE_SILU, x, up, out, count); break;
    case SLUICE_SIGMOID: gate_by(SLUICE_SIGMOID, x, up, out, count); break;
    case SLUICE_GELU: gate_by(SLUICE_GELU, x, up, out, count); break;
    case SLUICE_TANH: gate_by(SLUICE_TANH, x, up, out, count); break;
    default: gate_by(SLUICE_SIGNED_ROOT, x, up, out, count);
    }
}

static void multiply_each(const float *x, const float *y, float *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = x[i] * y[i];
}

static void rms_norm(const float *restrict x, const float *gain, float epsilon, float *restrict out, int cols) {
    float chains[SUM_LANES] = {0};
    int at = 0;
    for (; at + SUM_LANES <= cols; at += SUM_LANES) {
        for (int lane = 0; lane < SUM_LANES; lane++) chains[lane] += x[at + lane] * x[at + lane];
    }
    for (int lane = 0; at + lane < cols; lane++) chains[lane] += x[at + lane] * x[at + lane];
    float inverse = 1.0f / sqrtf(total(chains) / (float)cols + epsilon);
    if (gain == NULL) {
        for (int i = 0; i < cols; i++) out[i] = x[i] * inverse;
    } else {
        for (int i = 0; i < cols; i++) out[i] = x[i] * inverse * gain[i];
    }
}

static void add_scaled(const float *x, const float *y, float factor, float *out, size_t count) {
    if (x == NULL) {
        for (size_t i = 0; i < count; i++) out[i] = factor * y[i];
    } else if (x == out) {
        for (size_t i = 0; i < count; i++) out[i] = fmaf(factor, y[i], out[i]);
    } else {
        for (size_t i = 0; i < count; i++) out[i] = fmaf(factor, y[i], x[i]);
    }
}

// Floats compare as these integers do. The mapping is its own inverse.
INLINE int32_t ordered(int32_t bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

INLINE int32_t highest(const float *scores, int begin, int end, int32_t top) {
    for (int i = begin; i < end; i++) {
        int32_t rank = ordered((int32_t)float_bits(scores[i]));
        top = rank > top ? rank : top;
    }
    return top;
}

// Turns the scores that a query sees into unnormalised weights, zeroes its others, and returns 1 / their sum.
static float soften(const query_tile *tile, int query, float scale) {
    const int sink_end = tile->sink, begin = tile->begins[query], end = tile->ends[query];
    const int padded = (int)round_up(tile_entries(tile), SLUICE_KV_BLOCK);
    float *scores = tile->scores[query];
    const int32_t top = highest(scores, begin, end, highest(scores, 0, sink_end, INT32_MIN));
    float largest = bits_float((uint32_t)ordered(top));
    for (int i = 0; i < sink_end; i++) scores[i] = exponential((scores[i] - largest) * scale);
    for (int i = sink_end; i < begin; i++) scores[i] = 0;
    for (int i = begin; i < end; i++) scores[i] = exponential((scores[i] - largest) * scale);
    for (int i = end; i < padded; i++) scores[i] = 0;
    float chains[SUM_LANES] = {0};
    for (int at = 0; at < end; at += SUM_LANES) {
        for (int lane = 0; lane < SUM_LANES; lane++) chains[lane] += scores[at + lane];
    }
    const float *sink = tile->sinks[query];
    return 1.0f / (total(chains) + (sink ? exponential(*sink - largest * scale) : 0));
}
