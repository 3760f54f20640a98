// Chooses one row's experts and weighs them, in loops that vectorise. See rows.h.

// Floats compare as these integers do, and both zeros alike. None is INT32_MIN, which marks an expert that is taken.
INLINE int32_t rank_of(float score) {
    const int32_t bits = (int32_t)float_bits(score + 0.0f), rank = bits ^ (bits >> 31 & 0x7fffffff);
    return rank > INT32_MIN ? rank : INT32_MIN + 1;
}

// A tie goes to the lower index.
INLINE int first_highest(const int32_t *ranks, int count) {
    int32_t top = INT32_MIN;
    uint32_t first = UINT32_MAX;
    for (int i = 0; i < count; i++) top = ranks[i] > top ? ranks[i] : top;
    for (int i = 0; i < count; i++) {
        const uint32_t index = (uint32_t)i | -(uint32_t)(ranks[i] != top);
        first = index < first ? index : first;
    }
    return (int)first;
}

INLINE void softmax(const float *logits, float top, float *restrict scores, int count) {
    for (int i = 0; i < count; i++) scores[i] = either(logits[i] != logits[i], logits[i], exponential(logits[i] - top));
    float chains[SUM_LANES] = {0};
    int at = 0;
    for (; at + SUM_LANES <= count; at += SUM_LANES) {
        for (int lane = 0; lane < SUM_LANES; lane++) chains[lane] += scores[at + lane];
    }
    for (int lane = 0; at + lane < count; lane++) chains[lane] += scores[at + lane];
    const float sum = total(chains);
    for (int i = 0; i < count; i++) scores[i] /= sum;
}

static void route(const sluice_routing *r, int row, float *scratch) {
    const int count = r->experts, k = r->top_k;
    const float *logits = r->logits + (size_t)row * count;
    float *restrict scores = scratch, *restrict weights = r->weights + (size_t)row * k;
    int32_t *restrict ranks = (int32_t *)(scratch + count), *restrict chosen = r->chosen + (size_t)row * k;
    if (r->sigmoid) {
        for (int i = 0; i < count; i++) scores[i] = evaluate(logits[i], SLUICE_SIGMOID), ranks[i] = rank_of(scores[i]);
    } else {
        for (int i = 0; i < count; i++) ranks[i] = rank_of(logits[i]);
        softmax(logits, logits[first_highest(ranks, count)], scores, count);
    }
    if (r->bias) {
        for (int i = 0; i < count; i++) ranks[i] = rank_of(scores[i] + r->bias[i]);
    }
    float sum = 1e-20f; // as in transformers, for scores that are all zero
    for (int j = 0; j < k; j++) {
        chosen[j] = first_highest(ranks, count);
        ranks[chosen[j]] = INT32_MIN;
        sum += scores[chosen[j]];
    }
    for (int j = 0; j < k; j++) {
        weights[j] = scores[chosen[j]] / (r->renormalize ? sum : 1) * (r->scales ? r->scales[chosen[j]] : 1);
    }
}
