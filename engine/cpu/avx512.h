// The primitives of simd.h that both AVX-512 sets have: all but the dot product.
#include "lanes.h"

INLINE vf splat(float x) { return _mm512_set1_ps(x); }
INLINE vu splat_word(const uint8_t *from) { return (vu)_mm512_set1_epi32((int)load_word(from)); }
INLINE vf fused(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf greater(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE float greatest(vf v) { return _mm512_reduce_max_ps(v); }
INLINE vf load_halves(const uint8_t *from) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from)); }
INLINE vf low_halves(vu words) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)words)); }

INLINE void load_columns(const uint8_t *rows, size_t stride, vu words[4]) {
    __m512i r[4];
    UNROLL for (int i = 0; i < 4; i++, rows += stride) {
        r[i] = _mm512_castsi128_si512(_mm_loadu_si128((const __m128i *)rows));
        r[i] = _mm512_inserti32x4(r[i], _mm_loadu_si128((const __m128i *)(rows + 4 * stride)), 1);
        r[i] = _mm512_inserti32x4(r[i], _mm_loadu_si128((const __m128i *)(rows + 8 * stride)), 2);
        r[i] = _mm512_inserti32x4(r[i], _mm_loadu_si128((const __m128i *)(rows + 12 * stride)), 3);
    }
    __m512i low01 = _mm512_unpacklo_epi32(r[0], r[1]), high01 = _mm512_unpackhi_epi32(r[0], r[1]);
    __m512i low23 = _mm512_unpacklo_epi32(r[2], r[3]), high23 = _mm512_unpackhi_epi32(r[2], r[3]);
    words[0] = (vu)_mm512_unpacklo_epi64(low01, low23);
    words[1] = (vu)_mm512_unpackhi_epi64(low01, low23);
    words[2] = (vu)_mm512_unpacklo_epi64(high01, high23);
    words[3] = (vu)_mm512_unpackhi_epi64(high01, high23);
}

INLINE vi unzip_words(vi a, vi b, const bool odd) {
    return (vi)(odd ? _mm512_shuffle_ps((__m512)a, (__m512)b, 0xdd) : _mm512_shuffle_ps((__m512)a, (__m512)b, 0x88));
}

INLINE vi unzip_quads(vi a, vi b, const bool odd) {
    const __m512i x = (__m512i)a, y = (__m512i)b;
    return (vi)(odd ? _mm512_shuffle_i32x4(x, y, 0xdd) : _mm512_shuffle_i32x4(x, y, 0x88));
}

INLINE vi add_pairs(vi a, vi b) { return unzip_words(a, b, false) + unzip_words(a, b, true); }

INLINE vu look_up(const uint8_t table[16], vu bytes) {
    return (vu)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table)), (__m512i)bytes);
}
