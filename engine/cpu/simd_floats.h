// Float products: unquantized weights, and both halves of attention. See simd.h.

enum {
    WIDE = 4,        // vectors across a tile that has few rows, so that enough sums are in flight
    KV_AHEAD = 4096, // bytes; far enough to hide memory latency at decode speed
};

// sums[t][v] += a[t][from + k] * b[k][v], for k below depth, in order. Rows of b are `stride` bytes apart.
INLINE void accumulate(vf sums[SLUICE_QUERIES][WIDE], const float *const *a, int from, const uint8_t *b, size_t stride,
                       int depth, const int rows, const int vectors, const bool half) {
    for (int k = 0; k < depth; k++, b += stride) {
        vf column[WIDE];
        if (rows <= 2) prefetch(b + KV_AHEAD, vectors * LANES * (half ? 2 : 4));
        UNROLL for (int v = 0; v < vectors; v++) {
            column[v] = half ? load_halves(b + v * LANES * 2) : load_floats(b + v * LANES * 4);
        }
        UNROLL for (int t = 0; t < rows; t++) {
            vf factor = splat(a[t][from + k]);
            UNROLL for (int v = 0; v < vectors; v++) sums[t][v] = fused(factor, column[v], sums[t][v]);
        }
    }
}

INLINE void store_sums(vf sums[SLUICE_QUERIES][WIDE], float *const *out, int at, const int rows, const int vectors) {
    UNROLL for (int t = 0; t < rows; t++) {
        UNROLL for (int v = 0; v < vectors; v++) store_floats(out[t] + at + v * LANES, sums[t][v]);
    }
}

INLINE void float_tokens(const sluice_product *p, int row, const vf *panel, int token, const int tokens) {
    vf sums[SLUICE_QUERIES][WIDE] = {{{0}}};
    const float *in[SLUICE_QUERIES];
    UNROLL for (int t = 0; t < tokens; t++) in[t] = (const float *)p->in[token + t];
    accumulate(sums, in, 0, (const uint8_t *)panel, VECTORS * sizeof(vf), p->w.cols, tokens, VECTORS, false);
    store_sums(sums, p->out + token, row, tokens, VECTORS);
}

static void float_tile(const sluice_product *p, int row, vf *panel) {
    for (int v = 0; v < VECTORS; v++) {
        const uint8_t *rows = p->w.weights + (row + v * LANES) * row_bytes(&p->w);
        prefetch(rows, LANES * row_bytes(&p->w));
        transpose_floats(rows, p->w.cols, p->w.dtype, panel + v, VECTORS);
    }
    int token = 0;
    for (; token + SLUICE_QUERIES <= p->tokens; token += SLUICE_QUERIES) {
        float_tokens(p, row, panel, token, SLUICE_QUERIES);
    }
    for (; token < p->tokens; token++) float_tokens(p, row, panel, token, 1);
}

// Adds positions [first, last) of one page, weighted, to output dimensions that start at `dim`.
INLINE void mix_values(const sluice_attention *a, const query_tile *tile, int first, int last, int dim, const int rows,
                       const int vectors, const bool half) {
    const size_t size = half ? 2 : 4;
    vf sums[SLUICE_QUERIES][WIDE];
    UNROLL for (int t = 0; t < rows; t++) {
        UNROLL for (int v = 0; v < vectors; v++) sums[t][v] = load_floats(tile->out[t] + dim + v * LANES);
    }
    accumulate(sums, (const float *const *)tile->scores, first, value_at(a, tile->kv_head, first) + dim * size,
               a->dim * size, last - first, rows, vectors, half);
    store_sums(sums, tile->out, dim, rows, vectors);
}

INLINE void attend_rows(const sluice_attention *a, const query_tile *tile, const int rows, const bool half) {
    const int vectors = rows <= 2 || LANES != 8 ? WIDE : 2; // AVX2 has only 16 registers
    const int length = tile->lengths[rows - 1], padded = (int)round_up(length, SLUICE_KV_BLOCK);
    for (int position = 0; position < length; position += vectors * LANES) {
        vf sums[SLUICE_QUERIES][WIDE] = {{{0}}};
        accumulate(sums, tile->q, 0, key_at(a, tile->kv_head, position), SLUICE_KV_BLOCK * (half ? 2 : 4), a->dim, rows,
                   vectors, half);
        store_sums(sums, tile->scores, position, rows, vectors);
    }
    // A position that a query must not see gets the weight zero, which leaves its sums as they are.
    float inverses[SLUICE_QUERIES];
    for (int t = 0; t < rows; t++) {
        inverses[t] = soften(tile->scores[t], tile->lengths[t], padded, a->scale);
        memset(tile->out[t], 0, a->dim * sizeof(float));
    }
    for (int first = 0; first < length; first += SLUICE_KV_BLOCK) {
        int last = min_int(first + SLUICE_KV_BLOCK, length), dim = 0;
        for (; dim + vectors * LANES <= a->dim; dim += vectors * LANES) {
            mix_values(a, tile, first, last, dim, rows, vectors, half);
        }
        for (; dim < a->dim; dim += LANES) mix_values(a, tile, first, last, dim, rows, 1, half);
    }
    for (int t = 0; t < rows; t++) add_scaled(NULL, tile->out[t], inverses[t], tile->out[t], a->dim);
}

INLINE void attend_typed(const sluice_attention *a, const query_tile *tile, const bool half) {
    switch (tile->count) {
    case 1: attend_rows(a, tile, 1, half); break;
    case 2: attend_rows(a, tile, 2, half); break;
    case 3: attend_rows(a, tile, 3, half); break;
    default: attend_rows(a, tile, SLUICE_QUERIES, half);
    }
}

static void attend(const sluice_attention *a, const query_tile *tile) {
    if (a->dim % LANES) sluice_plain.attend(a, tile);
    else if (a->half) attend_typed(a, tile, true);
    else attend_typed(a, tile, false);
}
