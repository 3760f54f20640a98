// The AVX2 primitives of simd.h.
#include <immintrin.h>

#include "kernels.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

enum { LANES = 8, VECTORS = 2, TOKENS = 4, WORD_SUMS = false, BYTE_OFFSET = 0 };
#include "lanes.h"

INLINE vf splat(float x) { return _mm256_set1_ps(x); }
INLINE vu splat_word(const uint8_t *from) { return (vu)_mm256_set1_epi32((int)load_word(from)); }
INLINE vf fused(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf greater(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf load_halves(const uint8_t *from) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from)); }

INLINE float greatest(vf v) {
    v = greater(v, _mm256_permute2f128_ps(v, v, 1));
    v = greater(v, _mm256_permute_ps(v, 0x4e));
    return greater(v, _mm256_permute_ps(v, 0xb1))[0];
}

INLINE vf low_halves(vu words) {
    __m256i w = (__m256i)words;
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(w), _mm256_extracti128_si256(w, 1)));
}

INLINE void load_columns(const uint8_t *rows, size_t stride, vu words[4]) {
    __m256i r[4];
    UNROLL for (int i = 0; i < 4; i++) {
        r[i] = _mm256_loadu2_m128i((const __m128i *)(rows + (i + 4) * stride), (const __m128i *)(rows + i * stride));
    }
    __m256i low01 = _mm256_unpacklo_epi32(r[0], r[1]), high01 = _mm256_unpackhi_epi32(r[0], r[1]);
    __m256i low23 = _mm256_unpacklo_epi32(r[2], r[3]), high23 = _mm256_unpackhi_epi32(r[2], r[3]);
    words[0] = (vu)_mm256_unpacklo_epi64(low01, low23);
    words[1] = (vu)_mm256_unpackhi_epi64(low01, low23);
    words[2] = (vu)_mm256_unpacklo_epi64(high01, high23);
    words[3] = (vu)_mm256_unpackhi_epi64(high01, high23);
}

INLINE vi unzip_words(vi a, vi b, const bool odd) {
    return (vi)(odd ? _mm256_shuffle_ps((__m256)a, (__m256)b, 0xdd) : _mm256_shuffle_ps((__m256)a, (__m256)b, 0x88));
}

INLINE vi unzip_quads(vi a, vi b, const bool odd) {
    const __m256i x = (__m256i)a, y = (__m256i)b;
    return (vi)(odd ? _mm256_permute2x128_si256(x, y, 0x31) : _mm256_permute2x128_si256(x, y, 0x20));
}

INLINE vi add_pairs(vi a, vi b) { return unzip_words(a, b, false) + unzip_words(a, b, true); }

INLINE vu look_up(const uint8_t table[16], vu bytes) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (vu)_mm256_shuffle_epi8(entries, (__m256i)bytes);
}

// The partial sum is in 16-bit lanes; simd_quantized.h says how many steps they hold.
INLINE vi dot_step(vi partial, vu weights, vu x) {
    __m256i sum = _mm256_add_epi16((__m256i)partial, _mm256_maddubs_epi16((__m256i)weights, (__m256i)x));
    __asm__("" : "+x"(sum)); // or the compiler regroups the additions, and runs out of registers
    return (vi)sum;
}

INLINE vi dot_pairs(vi a, vi b) {
    return (vi)_mm256_add_epi16((__m256i)unzip_words(a, b, false), (__m256i)unzip_words(a, b, true));
}

INLINE vi dot_total(vi total, vi partial) {
    total += (vi)_mm256_madd_epi16((__m256i)partial, _mm256_set1_epi16(1));
    __asm__("" : "+x"(total)); // as in dot_step
    return total;
}

#include "simd.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const sluice_kernels sluice_avx2 = {.name = "avx2", SIMD_KERNELS};
