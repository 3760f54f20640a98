// Which kernel sets this processor can run.
#include "kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

const sluice_kernels *sluice_kernels_at(int index) {
    const sluice_kernels *usable[4] = {NULL};
    int count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq")) {
        if (__builtin_cpu_supports("avx512vnni")) usable[count++] = &sluice_avx512_vnni;
        usable[count++] = &sluice_avx512;
    }
    // Every processor that has these two has F16C as well.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) usable[count++] = &sluice_avx2;
#elif defined(__aarch64__) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) usable[count++] = &sluice_neon;
#elif defined(__aarch64__) && defined(__APPLE__)
    usable[count++] = &sluice_neon;
#endif
    usable[count++] = &sluice_plain;
    return index < count ? usable[index] : NULL;
}

const char *sluice_kernels_name(const sluice_kernels *kernels) { return kernels->name; }
