// Float products: unquantized and mxfp8 weights. See simd.h.

// Tokens that share one load of a panel. Only AVX-512 has the registers for eight.
enum { FLOAT_TOKENS = LANES == 16 ? 8 : 4 };

// A panel [cols][VECTORS] times a few tokens.
INLINE void float_tokens(const sluice_product *p, int row, const vf *panel, int token, const int tokens) {
    vf sums[FLOAT_TOKENS][VECTORS] = {{{0}}};
    const float *x[FLOAT_TOKENS];
    UNROLL for (int t = 0; t < tokens; t++) x[t] = (const float *)p->in[token + t];
    for (int i = 0; i < p->w.cols; i++, panel += VECTORS) {
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < VECTORS; v++) sums[t][v] = fused(splat(x[t][i]), panel[v], sums[t][v]);
        }
    }
    UNROLL for (int t = 0; t < tokens; t++) {
        UNROLL for (int v = 0; v < VECTORS; v++) store_floats(p->out[token + t] + row + v * LANES, sums[t][v]);
    }
}

static void fill_fp8_panel(const sluice_matrix *w, int row, vf *panel, weights_ahead *ahead) {
    vf *scales = panel + w->cols * VECTORS;
    transpose_byte_scales(w, row, scales, ahead);
    for (int v = 0; v < VECTORS; v++) {
        const uint8_t *rows = w->weights + (size_t)(row + v * LANES) * w->cols;
        for (int at = 0; at < w->cols; at += 16) {
            const vf scale = scales[at / 32 * VECTORS + v] * splat(256);
            vu words[4];
            ask_for_bytes(ahead, 16 * LANES);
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

// A tile of plain weights times one token, with no panel between. Rows are a multiple of 16 bytes.
INLINE void stream_floats(const sluice_product *p, int row, weights_ahead *ahead, const int dtype) {
    const size_t stride = row_bytes(&p->w);
    const int each = 16 / dtype_size(dtype);
    const uint8_t *rows = p->w.weights + row * stride;
    const float *x = (const float *)p->in[0];
    vf sums[VECTORS] = {{0}};
    for (size_t at = 0; at < stride; at += 16, x += each) {
        ask_for_bytes(ahead, 16 * TILE);
        UNROLL for (int v = 0; v < VECTORS; v++) {
            vu words[4];
            load_columns(rows + v * LANES * stride + at, stride, words);
            UNROLL for (int i = 0; i < each; i++) {
                vf column = dtype == SLUICE_F32 ? (vf)words[i] : from_pairs(words[i / 2], i % 2, dtype == SLUICE_BF16);
                sums[v] = fused(splat(x[i]), column, sums[v]);
            }
        }
    }
    UNROLL for (int v = 0; v < VECTORS; v++) store_floats(p->out[0] + row + v * LANES, sums[v]);
}

static void float_tile(const sluice_product *p, int row, vf *panel, weights_ahead *ahead) {
    if (p->tokens == 1 && !p->w.bits && row_bytes(&p->w) % 16 == 0) {
        if (p->w.dtype == SLUICE_F32) stream_floats(p, row, ahead, SLUICE_F32);
        else if (p->w.dtype == SLUICE_BF16) stream_floats(p, row, ahead, SLUICE_BF16);
        else stream_floats(p, row, ahead, SLUICE_F16);
        return;
    }
    if (p->w.bits) fill_fp8_panel(&p->w, row, panel, ahead);
    else fill_plain_panel(&p->w, row, panel);
    int token = 0;
    for (; token + FLOAT_TOKENS <= p->tokens; token += FLOAT_TOKENS) float_tokens(p, row, panel, token, FLOAT_TOKENS);
    for (; token + 2 <= p->tokens; token += 2) float_tokens(p, row, panel, token, 2);
    if (token < p->tokens) float_tokens(p, row, panel, token, 1);
}

// Four scalar sums at once, which take no longer than one. Outputs count along each token's rows [first, last), and
// those past the end repeat the last.
INLINE void four_outputs(const sluice_product *p, int first, int last, int output, const int dtype) {
    const float *x[4];
    const uint8_t *rows[4];
    float sums[4] = {0}, *out[4];
    UNROLL for (int k = 0; k < 4; k++) {
        const int count = last - first, index = min_int(output + k, count * p->tokens - 1);
        const int token = index / count, row = first + index % count;
        x[k] = (const float *)p->in[token];
        rows[k] = p->w.weights + row * row_bytes(&p->w);
        out[k] = p->out[token] + row;
    }
    for (int i = 0; i < p->w.cols; i++) {
        UNROLL for (int k = 0; k < 4; k++) sums[k] = fmaf(x[k][i], element(rows[k], i, dtype), sums[k]);
    }
    UNROLL for (int k = 0; k < 4; k++) *out[k] = sums[k];
}

// Unquantized weights with too few rows for a tile, such as a shared expert's gate.
static void few_float_rows(const sluice_product *p, int first, int last) {
    for (int output = 0; output < (last - first) * p->tokens; output += 4) {
        if (p->w.dtype == SLUICE_F32) four_outputs(p, first, last, output, SLUICE_F32);
        else if (p->w.dtype == SLUICE_BF16) four_outputs(p, first, last, output, SLUICE_BF16);
        else four_outputs(p, first, last, output, SLUICE_F16);
    }
}
