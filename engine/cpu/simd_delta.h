// The delta rule. See simd.h.
//
// One pass over a strip writes a token's update, reads the result with its query, and recalls with the next key.

enum { STRIP_VECTORS = STRIP / LANES };

// Fetches a share of the next strip, whose halves are two streams. A first and a last pass each have `dim` steps.
INLINE void fetch_next_strip(const float *state, int dim, int step) {
    const float *next = state + dim * STRIP + step * (STRIP / 4);
    __builtin_prefetch(next);
    __builtin_prefetch(next + dim * (STRIP / 2));
}

INLINE void update_strip(const delta_strip *s, const float *q, float decay, const vf *change, vf *read, vf *recalled,
                         const bool more) {
    const int dim = s->key_dim;
    const float *k = q + dim, *next_k = k + 2 * dim, *state = s->state;
    vf *row = (vf *)s->state;
    _Pragma("GCC unroll 4") for (int i = 0; i < dim; i++, row += STRIP_VECTORS) {
        const vf key = splat(k[i]), query = splat(q[i]), next_key = splat(more ? next_k[i] : 0);
        if (!more) fetch_next_strip(state, dim, dim + i);
        UNROLL for (int v = 0; v < STRIP_VECTORS; v++) {
            const vf cell = fused(key, change[v], row[v] * splat(decay));
            row[v] = cell;
            read[v] = fused(query, cell, read[v]);
            if (more) recalled[v] = fused(next_key, cell, recalled[v]);
        }
    }
}

static void recur(const delta_strip *s) {
    if (s->width < STRIP) {
        sluice_plain.recur(s);
        return;
    }
    const int dim = s->key_dim;
    vf recalled[STRIP_VECTORS] = {{0}};
    for (int i = 0; i < dim; i++) {
        fetch_next_strip(s->state, dim, i);
        UNROLL for (int v = 0; v < STRIP_VECTORS; v++) {
            recalled[v] = fused(splat(s->qk[dim + i]), ((const vf *)s->state)[i * STRIP_VECTORS + v], recalled[v]);
        }
    }
    for (int t = 0; t < s->tokens; t++) {
        const delta_rates rates = s->rates[t];
        const float *value = s->v + t * s->v_stride, *q = s->qk + (size_t)t * 2 * dim;
        float *out = s->out + t * s->out_stride;
        prefetch((const uint8_t *)(value + 2 * s->v_stride), STRIP * sizeof(float));
        prefetch((const uint8_t *)(out + s->out_stride), STRIP * sizeof(float));
        vf change[STRIP_VECTORS], read[STRIP_VECTORS];
        UNROLL for (int v = 0; v < STRIP_VECTORS; v++) {
            change[v] = fused(splat(-rates.decay), recalled[v], load_floats(value + v * LANES)) * splat(rates.strength);
            read[v] = recalled[v] = splat(0);
        }
        if (t + 1 < s->tokens) update_strip(s, q, rates.decay, change, read, recalled, true);
        else update_strip(s, q, rates.decay, change, read, recalled, false);
        UNROLL for (int v = 0; v < STRIP_VECTORS; v++) store_floats(out + v * LANES, read[v]);
    }
}
