// Kernels over one row, as plain loops. Each kernel set includes them, and the compiler vectorises them for it.

#define ROW_KERNELS                                                                                                    \
    .quantize = quantize, .rotate = rotate, .store = store, .swiglu = swiglu, .rms_norm = rms_norm,                    \
    .add_scaled = add_scaled

// Adding 1.5 * 2^23 rounds a small float to the nearest integer, which then stands in the low bits.
#define ROUNDER 12582912.0f

// e^x to about 2e-7. Beyond +-60 it is flat, which keeps later products clear of slow subnormals.
INLINE float exponential(float x) {
    const uint32_t limit = float_bits(60.0f), sign = float_bits(x) & 0x80000000u, size = float_bits(x) ^ sign;
    x = bits_float(sign | (size < limit ? size : limit));
    float rounded = fmaf(x, 1.44269504f, ROUNDER), twos = rounded - ROUNDER;
    float r = fmaf(twos, -1.42860677e-6f, fmaf(twos, -0.693145752f, x)); // x - twos * ln 2, in two parts
    float series = fmaf(r, 1.0f / 720, 1.0f / 120);
    series = fmaf(fmaf(fmaf(series, r, 1.0f / 24), r, 1.0f / 6), r, 0.5f);
    series = fmaf(fmaf(series, r, 1.0f), r, 1.0f);
    return bits_float(float_bits(series) + (float_bits(rounded) << 23));
}

INLINE float total(const float *chains) {
    float sum = 0;
    for (int lane = 0; lane < SUM_LANES; lane++) sum += chains[lane];
    return sum;
}

INLINE void quantize_group(const float *restrict x, const int group, const int bits, int8_t *restrict codes,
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
    *summary = (group_summary){scale, scale * (float)sum, sum};
}

static void quantize(const float *x, int cols, int bits, int group, uint8_t *row) {
    group_summary *summary = (group_summary *)(row + cols);
    for (int at = 0; at < cols; at += group, summary++) {
        if (bits == 4) quantize_group(x + at, group, 4, (int8_t *)row + at, summary);
        else quantize_group(x + at, group, 8, (int8_t *)row + at, summary);
    }
}

static void rotate(const float *restrict x, const float *cos, const float *sin, int dim, float *restrict out) {
    int half = dim / 2;
    for (int i = 0; i < half; i++) {
        out[i] = x[i] * cos[i] - x[half + i] * sin[i];
        out[half + i] = x[half + i] * cos[i] + x[i] * sin[i];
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
    if (half) {
        for (int i = 0; i < count; i++) ((uint16_t *)out)[i * step] = to_half(x[i]);
    } else {
        for (int i = 0; i < count; i++) ((float *)out)[i * step] = x[i];
    }
}

static void swiglu(const float *gate, const float *up, float *out, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = gate[i] / (1.0f + exponential(-gate[i])) * up[i];
}

static void rms_norm(const float *restrict x, const float *gain, float epsilon, float *restrict out, int cols) {
    float chains[SUM_LANES] = {0};
    int at = 0;
    for (; at + SUM_LANES <= cols; at += SUM_LANES) {
        for (int lane = 0; lane < SUM_LANES; lane++) chains[lane] += x[at + lane] * x[at + lane];
    }
    for (int lane = 0; at + lane < cols; lane++) chains[lane] += x[at + lane] * x[at + lane];
    float inverse = 1.0f / sqrtf(total(chains) / (float)cols + epsilon);
    for (int i = 0; i < cols; i++) out[i] = x[i] * inverse * gain[i];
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

// Turns `length` scores into unnormalised weights, zeroes the rest up to `padded`, and returns 1 / their sum.
static float soften(float *scores, int length, int padded, float scale) {
    int32_t top = INT32_MIN;
    for (int i = 0; i < length; i++) {
        int32_t rank = ordered((int32_t)float_bits(scores[i]));
        top = rank > top ? rank : top;
    }
    float largest = bits_float((uint32_t)ordered(top));
    for (int i = 0; i < length; i++) scores[i] = exponential((scores[i] - largest) * scale);
    for (int i = length; i < padded; i++) scores[i] = 0;
    float chains[SUM_LANES] = {0};
    for (int at = 0; at < length; at += SUM_LANES) {
        for (int lane = 0; lane < SUM_LANES; lane++) chains[lane] += scores[at + lane];
    }
    return 1.0f / total(chains);
}
