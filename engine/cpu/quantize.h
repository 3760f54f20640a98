// Rounds a row of activations to int8 for a quantized product. Plain loops, which the compiler vectorises for each set.

// Compared as bits, so that a NaN is the largest and reaches the output.
INLINE uint32_t larger_size(uint32_t largest, float x) {
    uint32_t size = float_bits(x) & 0x7fffffffu;
    return size > largest ? size : largest;
}

// For 8-bit weights, the sum of each two neighbours is kept in range as well. Their codes then add up to at most 128,
// so their products with two weights fit in the 16 bits that x86 without VNNI has for them.
INLINE float reach(const float *x, const int group, const int bits) {
    uint32_t largest = 0;
    for (int i = 0; i < group; i++) largest = larger_size(largest, x[i]);
    for (int i = 0; bits == 8 && i < group / 2; i++) largest = larger_size(largest, x[2 * i] + x[2 * i + 1]);
    return bits_float(largest);
}

INLINE void quantize_group(const float *restrict x, const int group, const int bits, bool fp4, int8_t *restrict codes,
                           group_summary *summary) {
    const float largest = reach(x, group, bits), inverse = largest > 1e-30f ? 127.0f / largest : 0.0f;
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
    float scale = largest / 127.0f;
    if (fp4) *summary = (group_summary){scale / 2, 0, -FP4_OFFSET * sum};
    else *summary = (group_summary){scale, scale * (float)sum, 128 * sum};
}

// The usual formats have their own copies, since constant sizes make far better code.
static void quantize(const float *x, const sluice_matrix *w, uint8_t *row) {
    const int cols = w->cols, group = w->group, bits = w->bits;
    const bool fp4 = is_fp4(w);
    group_summary *summary = (group_summary *)(row + cols);
    for (int at = 0; at < cols; at += group, summary++) {
        int8_t *codes = (int8_t *)row + at;
        if (bits == 4 && group == 32) quantize_group(x + at, 32, 4, fp4, codes, summary);
        else if (bits == 4 && group == 64) quantize_group(x + at, 64, 4, false, codes, summary);
        else if (bits == 8 && group == 64) quantize_group(x + at, 64, 8, false, codes, summary);
        else if (bits == 4) quantize_group(x + at, group, 4, fp4, codes, summary);
        else if (bits == 8) quantize_group(x + at, group, 8, false, codes, summary);
        else quantize_group(x + at, group, 0, false, codes, summary);
    }
}
