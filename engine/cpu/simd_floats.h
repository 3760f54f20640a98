// Float products: unquantized and mxfp8 weights. See simd.h.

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

INLINE void load_sums(vf sums[SLUICE_QUERIES][WIDE], float *const *out, int at, const int rows, const int vectors) {
    UNROLL for (int t = 0; t < rows; t++) {
        UNROLL for (int v = 0; v < vectors; v++) sums[t][v] = load_floats(out[t] + at + v * LANES);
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

static void fill_fp8_panel(const sluice_matrix *w, int row, vf *panel) {
    vf *scales = panel + w->cols * VECTORS;
    transpose_byte_scales(w, row, scales);
    for (int v = 0; v < VECTORS; v++) {
        const uint8_t *rows = w->weights + (size_t)(row + v * LANES) * w->cols;
        for (int at = 0; at < w->cols; at += 16) {
            const vf scale = scales[at / 32 * VECTORS + v] * splat(256);
            vu words[4];
            prefetch(rows + TILE * w->cols + at * LANES, 16 * LANES);
            load_columns(rows + at, w->cols, words);
            UNROLL for (int i = 0; i < 16; i++) panel[(at + i) * VECTORS + v] = small_e4m3(words[i / 4], i % 4) * scale;
        }
    }
}

static void fill_plain_panel(const sluice_matrix *w, int row, vf *panel) {
    for (int v = 0; v < VECTORS; v++) {
        const uint8_t *rows = w->weights + (row + v * LANES) * row_bytes(w);
        prefetch(rows, LANES * row_bytes(w));
        transpose_floats(rows, row_bytes(w), w->cols, w->dtype, panel + v, VECTORS);
    }
}

static void float_tile(const sluice_product *p, int row, vf *panel) {
    if (p->w.bits) fill_fp8_panel(&p->w, row, panel);
    else fill_plain_panel(&p->w, row, panel);
    int token = 0;
    for (; token + SLUICE_QUERIES <= p->tokens; token += SLUICE_QUERIES) {
        float_tokens(p, row, panel, token, SLUICE_QUERIES);
    }
    for (; token < p->tokens; token++) float_tokens(p, row, panel, token, 1);
}

// Four scalar sums at once, which take no longer than one. Rows from `last` on repeat the one before.
INLINE void four_rows(const sluice_product *p, int row, int last, int token, const int dtype) {
    const float *x = (const float *)p->in[token];
    const uint8_t *rows[4];
    float sums[4] = {0};
    UNROLL for (int r = 0; r < 4; r++) rows[r] = p->w.weights + min_int(row + r, last - 1) * row_bytes(&p->w);
    for (int i = 0; i < p->w.cols; i++) {
        UNROLL for (int r = 0; r < 4; r++) sums[r] = fmaf(x[i], element(rows[r], i, dtype), sums[r]);
    }
    UNROLL for (int r = 0; r < 4; r++) p->out[token][min_int(row + r, last - 1)] = sums[r];
}

// Unquantized weights with too few rows for a tile, such as a shared expert's gate.
static void few_float_rows(const sluice_product *p, int first, int last) {
    for (int row = first; row < last; row += 4) {
        for (int token = 0; token < p->tokens; token++) {
            if (p->w.dtype == SLUICE_F32) four_rows(p, row, last, token, SLUICE_F32);
            else if (p->w.dtype == SLUICE_BF16) four_rows(p, row, last, token, SLUICE_BF16);
            else four_rows(p, row, last, token, SLUICE_F16);
        }
    }
}
