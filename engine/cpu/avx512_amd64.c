// The primitives of simd.h for AVX-512 without VNNI.
#include <immintrin.h>

#include "kernels.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512bw,avx512vl,avx512dq,fma"))), apply_to = function)
#else
#pragma GCC target("avx512bw,avx512vl,avx512dq,fma")
#endif

enum { LANES = 16, VECTORS = 2, TOKENS = 4, WORD_SUMS = false, BYTE_OFFSET = 0 };
#include "avx512.h"

// The partial sum is in 16-bit lanes; simd_quantized.h says how many steps they hold.
INLINE vi dot_step(vi partial, vu weights, vu x) {
    __m512i sum = _mm512_add_epi16((__m512i)partial, _mm512_maddubs_epi16((__m512i)weights, (__m512i)x));
    __asm__("" : "+v"(sum)); // or the compiler regroups the additions, and runs out of registers
    return (vi)sum;
}

INLINE vi dot_pairs(vi a, vi b) {
    return (vi)_mm512_add_epi16((__m512i)unzip_words(a, b, false), (__m512i)unzip_words(a, b, true));
}

INLINE vi dot_total(vi total, vi partial) {
    total += (vi)_mm512_madd_epi16((__m512i)partial, _mm512_set1_epi16(1));
    __asm__("" : "+v"(total)); // as in dot_step
    return total;
}

#include "simd.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const sluice_kernels sluice_avx512 = {.name = "avx512", SIMD_KERNELS};
