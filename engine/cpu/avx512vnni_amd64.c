// The AVX-512 VNNI primitives of simd.h.
#include <immintrin.h>

#include "kernels.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512bw,avx512vl,avx512dq,avx512vnni,fma"))), apply_to = function)
#else
#pragma GCC target("avx512bw,avx512vl,avx512dq,avx512vnni,fma")
#endif

enum { LANES = 16, VECTORS = 2, TOKENS = 4, WORD_SUMS = true, BYTE_OFFSET = 0 };
#include "avx512.h"

INLINE vi dot_step(vi partial, vu weights, vu x) {
    return (vi)_mm512_dpbusd_epi32((__m512i)partial, (__m512i)weights, (__m512i)x);
}

INLINE vi dot_pairs(vi a, vi b) { return add_pairs(a, b); }
INLINE vi dot_total(vi total, vi partial) { return total + partial; }

#include "simd.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const sluice_kernels sluice_avx512_vnni = {.name = "avx512-vnni", SIMD_KERNELS};
