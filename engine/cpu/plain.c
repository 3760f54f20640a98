// The plain kernels: the definition of every result, and what runs where no tuned set does.
#include "kernels.h"
#include "rows.h"

static float from_half(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, exponent = half >> 10 & 31, fraction = half & 1023;
    if (exponent == 0) return bits_float(sign | float_bits((float)fraction * 0x1p-24f));
    return bits_float(sign | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
}

static float element(const uint8_t *values, size_t index, int dtype) {
    if (dtype == SLUICE_F32) return ((const float *)values)[index];
    uint16_t bits = ((const uint16_t *)values)[index];
    return dtype == SLUICE_BF16 ? bits_float((uint32_t)bits << 16) : from_half(bits);
}

static int weight_code(const uint8_t *row, int index, int bits) {
    int bit = index * bits, window = row[bit / 8];
    if (bit % 8 + bits > 8) window |= row[bit / 8 + 1] << 8;
    return window >> bit % 8 & ((1 << bits) - 1);
}

void sluice_read_row(sluice_matrix w, int row, float *out) {
    const uint8_t *weights = w.weights + row * row_bytes(&w);
    for (int i = 0; i < w.cols; i++) {
        if (!w.bits) {
            out[i] = element(weights, i, w.dtype);
            continue;
        }
        size_t group = ((size_t)row * w.cols + i) / w.group;
        float code = (float)weight_code(weights, i, w.bits);
        out[i] = element(w.scales, group, w.dtype) * code + element(w.biases, group, w.dtype);
    }
}

static float float_dot(const sluice_matrix *w, int row, const float *x) {
    const uint8_t *weights = w->weights + row * row_bytes(w);
    float sum = 0;
    for (int i = 0; i < w->cols; i++) sum = fmaf(x[i], element(weights, i, w->dtype), sum);
    return sum;
}

static float quantized_dot(const sluice_matrix *w, int row, const uint8_t *x) {
    const uint8_t *weights = w->weights + row * row_bytes(w);
    int groups = w->cols / w->group;
    float sum = 0;
    for (int g = 0; g < groups; g++) {
        int32_t dot = 0;
        for (int i = g * w->group; i < (g + 1) * w->group; i++) {
            dot += weight_code(weights, i, w->bits) * (int8_t)x[code_place(i, w->bits)];
        }
        size_t at = (size_t)row * groups + g;
        group_summary summary = summaries(x, w->cols)[g];
        sum = fmaf((float)dot, element(w->scales, at, w->dtype) * summary.scale, sum);
        sum = fmaf(element(w->biases, at, w->dtype), summary.sum, sum);
    }
    return sum;
}

static void multiply(const sluice_product *p, int first, int last, uint8_t *scratch) {
    (void)scratch;
    for (int row = first; row < last; row++) {
        for (int t = 0; t < p->tokens; t++) {
            const uint8_t *x = p->in[t];
            p->out[t][row] = p->w.bits ? quantized_dot(&p->w, row, x) : float_dot(&p->w, row, (const float *)x);
        }
    }
}

static void attend(const sluice_attention *a, const query_tile *tile) {
    int dtype = a->half ? SLUICE_F16 : SLUICE_F32;
    for (int t = 0; t < tile->count; t++) {
        int length = tile->lengths[t];
        float *scores = tile->scores[t];
        for (int position = 0; position < length; position++) {
            const uint8_t *key = key_at(a, tile->kv_head, position);
            float sum = 0;
            for (int i = 0; i < a->dim; i++) sum = fmaf(tile->q[t][i], element(key, i * SLUICE_KV_BLOCK, dtype), sum);
            scores[position] = sum;
        }
        float inverse = soften(scores, length, (int)round_up(length, SLUICE_KV_BLOCK), a->scale);
        for (int i = 0; i < a->dim; i++) {
            float sum = 0;
            for (int position = 0; position < length; position++) {
                sum = fmaf(scores[position], element(value_at(a, tile->kv_head, position), i, dtype), sum);
            }
            tile->out[t][i] = sum * inverse;
        }
    }
}

const sluice_kernels sluice_plain = {.name = "plain", .multiply = multiply, .attend = attend, ROW_KERNELS};
