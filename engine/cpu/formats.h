// What stored numbers mean.
#ifndef SLUICE_FORMATS_H
#define SLUICE_FORMATS_H

INLINE int dtype_size(int dtype) { return dtype == SLUICE_F32 ? 4 : 2; }

INLINE size_t row_bytes(const sluice_matrix *w) {
    return w->bits ? (size_t)w->cols * w->bits / 8 : (size_t)w->cols * dtype_size(w->dtype);
}

// A group's size is a power of two.
INLINE int row_groups(const sluice_matrix *w) { return w->cols >> __builtin_ctz(w->group); }

// Of a row's scales, and of its biases if it has any.
INLINE size_t scale_row_bytes(const sluice_matrix *w) {
    return w->bits ? row_groups(w) * (w->mode == SLUICE_AFFINE ? dtype_size(w->dtype) : 1) : 0;
}

INLINE bool is_fp4(const sluice_matrix *w) { return w->mode == SLUICE_MXFP4 || w->mode == SLUICE_NVFP4; }

// E4M3 codes span too much for int8, so they multiply floats, as plain weights do.
INLINE bool takes_floats(const sluice_matrix *w) { return !w->bits || w->mode == SLUICE_MXFP8; }

INLINE float from_half(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, exponent = half >> 10 & 31, fraction = half & 1023;
    if (exponent == 0) return bits_float(sign | float_bits((float)fraction * 0x1p-24f));
    return bits_float(sign | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
}

INLINE float element(const uint8_t *values, size_t index, int dtype) {
    if (dtype == SLUICE_F32) return ((const float *)values)[index];
    uint16_t bits = ((const uint16_t *)values)[index];
    return dtype == SLUICE_BF16 ? bits_float((uint32_t)bits << 16) : from_half(bits);
}

// An E4M3 number's fields, moved to where float16 has them, are a 256th of it.
INLINE float from_e4m3(uint8_t code) { return from_half((uint16_t)((code & 0x80) << 8 | (code & 0x7f) << 7)) * 256; }

// The least E8M0 scale, 2^-127, counts as zero, which keeps products clear of slow subnormals.
INLINE float byte_scale(uint8_t code, int mode) {
    return mode == SLUICE_NVFP4 ? from_e4m3(code) : bits_float((uint32_t)code << 23);
}

// Twice an E2M1 number is an integer. The table adds FP4_OFFSET, because x86 multiplies unsigned bytes by signed ones.
enum { FP4_OFFSET = 12 };
static const uint8_t fp4_table[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

#endif
