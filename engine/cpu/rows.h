// Kernels over one row, as plain loops. Each kernel set includes them, and the compiler vectorises them for it.
#include "functions.h"
#include "quantize.h"
#include "routing.h"

#define ROW_KERNELS                                                                                                    \
    .quantize = quantize, .rotate = rotate, .store = store, .score_blocks = score_blocks, .convolve = convolve,        \
    .gate = gate, .multiply_each = multiply_each, .rms_norm = rms_norm, .add_scaled = add_scaled, .merge = merge,      \
    .fill_rotary = fill_rotary, .route = route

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
    if (dim > 2 * r->pairs) memcpy(out + 2 * r->pairs, x + 2 * r->pairs, (dim - 2 * r->pairs) * sizeof(float));
}

static void fill_rotary(const sluice_rotary *r, int position, bool rounded, const float *frequencies, float amplitude) {
    const int pairs = r->pairs;
    const size_t at = (size_t)(position - r->start) * pairs;
    float *restrict cos = r->cos + at, *restrict sin = r->sin + at;
    if (rounded) {
        for (int i = 0; i < pairs; i++) cos_and_sin((float)position * frequencies[i], amplitude, cos + i, sin + i);
    } else {
        for (int i = 0; i < pairs; i++) cos_and_sin((double)position * frequencies[i], amplitude, cos + i, sin + i);
    }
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
    if (!half) {
        for (int i = 0; i < count; i++) ((float *)out)[i * step] = x[i];
    } else if (step == 1) {
        for (int i = 0; i < count; i++) ((uint16_t *)out)[i] = to_half(x[i]);
    } else { // rounded side by side, which vectorises, and then spread
        for (int at = 0; at < count; at += BAND) {
            uint16_t halves[BAND], *to = (uint16_t *)out + at * step;
            const int some = min_int(BAND, count - at);
            for (int i = 0; i < some; i++) halves[i] = to_half(x[at + i]);
            UNROLL for (int i = 0; i < some; i++) to[i * step] = halves[i];
        }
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

INLINE void blend(float *restrict sums, float kept, const float *restrict more, float added, const int count) {
    _Pragma("GCC unroll 1") for (int i = 0; i < count; i++) sums[i] = fmaf(more[i], added, sums[i] * kept);
}

// Adds a part to the whole, once both are weighted against the higher of their tops.
static void merge(attention_part whole, attention_part part, int queries, int cols) {
    for (int first = 0; first < queries; first += BAND) {
        const int count = min_int(BAND, queries - first);
        float kept[BAND], added[BAND];
        for (int t = 0; t < count; t++) {
            const float rise = part.tops[first + t] - whole.tops[first + t], lower = power_of_two(-fabsf(rise));
            kept[t] = either(rise > 0, lower, 1);
            added[t] = either(rise > 0, 1, lower);
            whole.tops[first + t] = either(rise > 0, part.tops[first + t], whole.tops[first + t]);
        }
        for (int t = 0; t < count; t++) {
            const int query = first + t;
            blend(whole.totals + query * SUM_LANES, kept[t], part.totals + query * SUM_LANES, added[t], SUM_LANES);
            for (int at = 0; at < cols; at += BAND) {
                float *sums = cell(whole.mixed, query, at);
                if (at + BAND <= cols) blend(sums, kept[t], cell(part.mixed, query, at), added[t], BAND);
                else blend(sums, kept[t], cell(part.mixed, query, at), added[t], cols - at);
            }
        }
    }
}
