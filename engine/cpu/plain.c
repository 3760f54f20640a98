// The plain kernels: the definition of every result, and what runs where no tuned set does.
#include "kernels.h"
#include "rows.h"

static int weight_code(const uint8_t *row, int index, int bits) {
    int bit = index * bits, window = row[bit / 8];
    if (bit % 8 + bits > 8) window |= row[bit / 8 + 1] << 8;
    return window >> bit % 8 & ((1 << bits) - 1);
}

static int doubled_fp4(int code) { return fp4_table[code] - FP4_OFFSET; }

static float weight(const sluice_matrix *w, int row, int col) {
    const uint8_t *weights = w->weights + row * row_bytes(w);
    if (!w->bits) return element(weights, col, w->dtype);
    size_t group = (size_t)row * (w->cols / w->group) + col / w->group;
    int code = weight_code(weights, col, w->bits);
    if (w->mode == SLUICE_AFFINE) {
        return element(w->scales, group, w->dtype) * (float)code + element(w->biases, group, w->dtype);
    }
    float value = is_fp4(w) ? (float)doubled_fp4(code) / 2 : from_e4m3((uint8_t)code);
    return value * byte_scale(w->scales[group], w->mode);
}

void sluice_read_row(sluice_matrix w, int row, float *out) {
    if (w.bits != 8 || w.mode != SLUICE_AFFINE) {
        for (int i = 0; i < w.cols; i++) out[i] = weight(&w, row, i);
        return;
    }
    // The default pack's embeddings, in loops that vectorise.
    for (size_t first = (size_t)row * w.cols, end = first + w.cols; first < end; first += w.group, out += w.group) {
        const float scale = element(w.scales, first / w.group, w.dtype);
        const float bias = element(w.biases, first / w.group, w.dtype);
        for (int i = 0; i < w.group; i++) out[i] = scale * (float)w.weights[first + i] + bias;
    }
}

static float float_dot(const sluice_matrix *w, int row, const float *x) {
    float sum = 0;
    for (int i = 0; i < w->cols; i++) sum = fmaf(x[i], weight(w, row, i), sum);
    return sum;
}

static float quantized_dot(const sluice_matrix *w, int row, const uint8_t *x) {
    const uint8_t *weights = w->weights + row * row_bytes(w);
    int groups = w->cols / w->group;
    float sum = 0;
    for (int g = 0; g < groups; g++) {
        int32_t dot = 0;
        for (int i = g * w->group; i < (g + 1) * w->group; i++) {
            int code = weight_code(weights, i, w->bits);
            dot += (is_fp4(w) ? doubled_fp4(code) : code) * (int8_t)x[code_place(i, w->bits)];
        }
        size_t at = (size_t)row * groups + g;
        group_summary summary = summaries(x, w->cols)[g];
        if (is_fp4(w)) {
            sum = fmaf((float)dot, byte_scale(w->scales[at], w->mode) * summary.scale, sum);
            continue;
        }
        sum = fmaf((float)dot, element(w->scales, at, w->dtype) * summary.scale, sum);
        sum = fmaf(element(w->biases, at, w->dtype), summary.sum, sum);
    }
    return sum;
}

static void multiply(const sluice_product *p, int first, int last, const sluice_matrix *following, uint8_t *scratch) {
    (void)following, (void)scratch;
    for (int row = first; row < last; row++) {
        for (int t = 0; t < p->tokens; t++) {
            const uint8_t *x = p->in[t];
            if (takes_floats(&p->w)) p->out[t][row] = float_dot(&p->w, row, (const float *)x);
            else p->out[t][row] = quantized_dot(&p->w, row, x);
        }
    }
}

static void attend(const sluice_attention *a, const segment *s) {
    for (int t = 0; t < s->count; t++) {
        float scores[SEGMENT], top = -INFINITY, *totals = s->part.totals + t * SUM_LANES;
        for (int entry = s->begins[t]; entry < s->ends[t]; entry++) {
            const uint8_t *key = key_at(a, s->kv_head, position_of(s, entry));
            float sum = 0;
            for (int i = 0; i < a->dim; i++) {
                sum = fmaf(*cell(s->q, t, i), element(key, i * key_step(a), kv_dtype(a)), sum);
            }
            scores[entry] = sum;
            top = sum > top ? sum : top;
        }
        s->part.tops[t] = top;
        memset(totals, 0, SUM_LANES * sizeof(float));
        for (int i = 0; i < value_dim(a); i++) *cell(s->part.mixed, t, i) = 0;
        for (int entry = s->begins[t]; entry < s->ends[t]; entry++) {
            const uint8_t *value = value_at(a, s->kv_head, position_of(s, entry));
            const float weight = power_of_two(scores[entry] - top);
            totals[entry % SUM_LANES] += weight;
            for (int i = 0; i < value_dim(a); i++) {
                float *sum = cell(s->part.mixed, t, i);
                *sum = fmaf(weight, element(value, i, kv_dtype(a)), *sum);
            }
        }
    }
}

static void recur(const delta_strip *s) {
    for (int t = 0; t < s->tokens; t++) {
        const float *q = s->qk + (size_t)t * 2 * s->key_dim, *k = q + s->key_dim, decay = s->rates[t].decay;
        for (int j = 0; j < s->width; j++) {
            float *column = s->state + j, recalled = 0, read = 0;
            for (int i = 0; i < s->key_dim; i++) recalled = fmaf(k[i], column[i * STRIP], recalled);
            float change = fmaf(-decay, recalled, s->v[t * s->v_stride + j]) * s->rates[t].strength;
            for (int i = 0; i < s->key_dim; i++) {
                column[i * STRIP] = fmaf(k[i], change, column[i * STRIP] * decay);
                read = fmaf(q[i], column[i * STRIP], read);
            }
            s->out[t * s->out_stride + j] = read;
        }
    }
}

const sluice_kernels sluice_plain = {
    .name = "plain", .multiply = multiply, .attend = attend, .recur = recur, ROW_KERNELS,
};
