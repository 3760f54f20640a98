// Functions of one number, without branches or library calls, so that loops over them vectorise. See rows.h.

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

INLINE float either(bool first, float a, float b) {
    uint32_t mask = -(uint32_t)first;
    return bits_float((float_bits(a) & mask) | (float_bits(b) & ~mask));
}

#define LEAST_POWER -48.0f

// The polynomial nearest to 2^x within a half of zero that is exact at zero, from its highest term.
enum { POWER_TERMS = 6 };
static const float power_series[POWER_TERMS] = {
    0.001326475f, 0.00967152065f, 0.0555073376f, 0.24022242f, 0.693146978f, 1,
};

// 2^x to about 2e-7, for x up to zero. It is flat below LEAST_POWER, so that no product of two is a slow subnormal.
INLINE float power_of_two(float x) {
    x = either(x > LEAST_POWER, x, LEAST_POWER);
    const float rounded = x + ROUNDER, rest = x - (rounded - ROUNDER);
    float series = power_series[0];
    UNROLL for (int i = 1; i < POWER_TERMS; i++) series = fmaf(series, rest, power_series[i]);
    return bits_float(float_bits(series) + (float_bits(rounded) << 23));
}

// x * sigmoid(z)
INLINE float times_sigmoid(float x, float z) { return x / (1.0f + exponential(-z)); }

// Each function passes a NaN on, which exponential does not.
INLINE float evaluate(float x, const int function) {
    switch (function) {
    case SLUICE_SILU: return times_sigmoid(x, x);
    case SLUICE_SIGMOID: return times_sigmoid(either(x != x, x, 1.0f), x);
    case SLUICE_GELU: return times_sigmoid(x, 1.59576912f * fmaf(0.044715f * x * x, x, x));
    case SLUICE_TANH: { // near zero the quotient would cancel, so a series takes over
        float square = x * x;
        float series = fmaf(fmaf(fmaf(-17.0f / 315, square, 2.0f / 15), square, -1.0f / 3), square, 1.0f);
        return either(square > 0.04f, 1.0f - times_sigmoid(2.0f, -2.0f * x), x * series);
    }
    default: return x == 0 ? 0 : copysignf(sqrtf(fabsf(x) < 1e-6f ? 1e-6f : fabsf(x)), x);
    }
}

INLINE float clamped_swiglu(float gate, float up, float limit, float slope) {
    gate = either(gate > limit, limit, gate);
    up = either(fabsf(up) > limit, copysignf(limit, up), up);
    return times_sigmoid(gate, slope * gate) * (up + 1.0f);
}

// The cosine and sine, times the amplitude. They are right to 1e-11 before they are rounded, for any angle below 2^40.
INLINE void cos_and_sin(double angle, float amplitude, float *cos, float *sin) {
    const double rounder = 0x1.8p52, rounded = fma(angle, 0x1.45f306dc9c883p-1, rounder), quarters = rounded - rounder;
    const double r = fma(quarters, -0x1.1a62633145c07p-54, fma(quarters, -0x1.921fb54442d18p0, angle)), square = r * r;
    double even = 1, odd = 1; // both Taylor series, from the inside out
    UNROLL for (int n = 12; n > 0; n -= 2) {
        even = fma(even * square, -1.0 / (n * (n - 1)), 1);
        odd = fma(odd * square, -1.0 / (n * (n + 1)), 1);
    }
    uint64_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    const uint32_t quarter = (uint32_t)bits;
    const uint32_t x = float_bits((float)even * amplitude), y = float_bits((float)(odd * r) * amplitude);
    const uint32_t swap = (x ^ y) & -(quarter & 1);
    *cos = bits_float(x ^ swap ^ ((quarter + 1) & 2) << 30);
    *sin = bits_float(y ^ swap ^ (quarter & 2) << 30);
}
