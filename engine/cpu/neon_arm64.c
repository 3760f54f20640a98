// The NEON primitives of simd.h. They use the dot-product extension, which all Apple silicon has.
#include <arm_neon.h>

#include "kernels.h"

enum { LANES = 4, VECTORS = 4, TOKENS = 4, WORD_SUMS = true, BYTE_OFFSET = 128 };
#include "lanes.h"

INLINE vf splat(float x) { return (vf)vdupq_n_f32(x); }
INLINE vu splat_word(const uint8_t *from) { return (vu)vdupq_n_u32(load_word(from)); }
INLINE vf fused(vf a, vf b, vf c) { return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
INLINE vf greater(vf a, vf b) { return (vf)vmaxnmq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE float greatest(vf v) { return vmaxnmvq_f32((float32x4_t)v); }
INLINE vf load_halves(const uint8_t *from) { return (vf)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from))); }
INLINE vf low_halves(vu words) { return (vf)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)words))); }

INLINE void load_columns(const uint8_t *rows, size_t stride, vu words[4]) {
    uint32x4_t r[4];
    UNROLL for (int i = 0; i < 4; i++) r[i] = vreinterpretq_u32_u8(vld1q_u8(rows + i * stride));
    uint64x2_t low01 = (uint64x2_t)vzip1q_u32(r[0], r[1]), high01 = (uint64x2_t)vzip2q_u32(r[0], r[1]);
    uint64x2_t low23 = (uint64x2_t)vzip1q_u32(r[2], r[3]), high23 = (uint64x2_t)vzip2q_u32(r[2], r[3]);
    words[0] = (vu)vzip1q_u64(low01, low23);
    words[1] = (vu)vzip2q_u64(low01, low23);
    words[2] = (vu)vzip1q_u64(high01, high23);
    words[3] = (vu)vzip2q_u64(high01, high23);
}

INLINE vi unzip_words(vi a, vi b, const bool odd) {
    return (vi)(odd ? vuzp2q_s32((int32x4_t)a, (int32x4_t)b) : vuzp1q_s32((int32x4_t)a, (int32x4_t)b));
}

INLINE vi unzip_quads(vi a, vi b, const bool odd) { return odd ? b : a; }
INLINE vi add_pairs(vi a, vi b) { return (vi)vpaddq_s32((int32x4_t)a, (int32x4_t)b); }

INLINE vu look_up(const uint8_t table[16], vu bytes) {
    return (vu)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)bytes);
}

// Where the compiler's baseline lacks the extension, one instruction of assembly asks for it, and nothing else does.
INLINE vi dot_step(vi partial, vu weights, vu x) {
#ifdef __ARM_FEATURE_DOTPROD
    return (vi)vdotq_s32((int32x4_t)partial, (int8x16_t)weights, (int8x16_t)x);
#else
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(partial) : "w"(weights), "w"(x));
    return partial;
#endif
}

INLINE vi dot_pairs(vi a, vi b) { return add_pairs(a, b); }
INLINE vi dot_total(vi total, vi partial) { return total + partial; }

#include "simd.h"

const sluice_kernels sluice_neon = {.name = "neon", SIMD_KERNELS};
