// Products of affine codes with int8 activations. See simd.h.
//
// Weights stay in the pack's row-major layout, so that an expert is used just as it was read. They are transposed in
// registers until each lane is one row: on the fly for a token or two, and into a panel when more will share them.

enum {
    SPAN = 32,       // weights in one partial sum: the smallest group
    FEW_TOKENS = 2,  // up to here, transposing again for each token beats writing a panel
    NIBBLES = 0x0f0f0f0f,
};

// A tile's scales and biases, [groups][VECTORS].
typedef struct {
    vf *scales, *biases;
} tile_factors;

INLINE vu whole_bytes(vu codes) { return codes ^ (uint32_t)BYTE_OFFSET * 0x01010101u; }

// Adds one group's share to a row's sum, given the integer dot product of its codes.
INLINE vf add_group(vf sum, vi dot, vf scale, vf bias, const group_summary *x, const bool wide) {
    if (wide && BYTE_OFFSET != 0) dot += x->correction;
    sum = fused(__builtin_convertvector(dot, vf), scale * splat(x->scale), sum);
    return fused(bias, splat(x->sum), sum);
}

// The dot products of 16 bytes of each row with the activations that they multiply.
INLINE vi dot_columns(const uint8_t *rows, size_t stride, const uint8_t *x, const int bits) {
    vu words[4];
    vi low = {0}, high = {0};
    load_columns(rows, stride, words);
    UNROLL for (int j = 0; j < 4; j++) {
        if (bits == 4) {
            low = dot_step(low, words[j] & NIBBLES, splat_word(x + 8 * j));
            high = dot_step(high, words[j] >> 4 & NIBBLES, splat_word(x + 8 * j + 4));
        } else if (BYTE_DOT) {
            low = dot_step(low, whole_bytes(words[j]), splat_word(x + 4 * j));
        } else {
            low = dot_step(low, words[j] & NIBBLES, splat_word(x + 4 * j));
            high = dot_step(high, words[j] >> 4 & NIBBLES, splat_word(x + 4 * j));
        }
    }
    return dot_total(low) + (bits == 4 ? dot_total(high) : dot_total(high) << 4);
}

// LANES rows times one token. Memory sets its pace, so it asks for the following rows, in order, as it goes.
INLINE vf stream_rows(const sluice_matrix *w, int row, tile_factors f, const uint8_t *x, const int bits) {
    const size_t stride = (size_t)w->cols * bits / 8;
    const uint8_t *rows = w->weights + row * stride, *ahead = rows + TILE * stride;
    const group_summary *summary = summaries(x, w->cols);
    vf sum = {0};
    for (int g = 0; g < w->cols / w->group; g++) {
        vi dot = {0};
        for (int left = w->group; left > 0; left -= 128 / bits, x += 128 / bits, rows += 16, ahead += 16 * LANES) {
            prefetch(ahead, 16 * LANES);
            dot += dot_columns(rows, stride, x, bits);
        }
        sum = add_group(sum, dot, f.scales[g * VECTORS], f.biases[g * VECTORS], summary + g, bits == 8);
    }
    return sum;
}

// Four codes of every row, one a byte, from words that hold a bit stream.
INLINE vu gather_codes(const vu *words, int first, int bits) {
    vu bytes = {0};
    for (int i = 0; i < 4; i++) {
        int bit = (first + i) * bits, shift = bit % 32;
        vu code = words[bit / 32] >> shift;
        if (shift + bits > 32) code |= words[bit / 32 + 1] << (32 - shift);
        bytes |= (code & ((1u << bits) - 1)) << 8 * i;
    }
    return bytes;
}

// Writes LANES rows into one column of a panel [cols / 4][VECTORS], or into two if they are split into planes.
static void fill_panel(const sluice_matrix *w, int row, vu *words, vu *column) {
    const int bits = w->bits, steps = w->cols / 4;
    transpose(w->weights + row * row_bytes(w), row_bytes(w), row_bytes(w), words, 1);
    for (int step = 0; step < steps; step++, column += VECTORS) {
        if (bits == 4) {
            column[0] = words[step / 2] >> step % 2 * 4 & NIBBLES;
            continue;
        }
        vu codes = bits == 8 ? words[step] : gather_codes(words, 4 * step, bits);
        if (bits < 4) {
            column[0] = codes;
        } else if (BYTE_DOT) {
            column[0] = whole_bytes(codes);
        } else {
            column[0] = codes & NIBBLES;
            column[1] = codes >> 4 & NIBBLES;
        }
    }
}

// A panel times a few tokens. `wide` codes have more than four bits. It takes `looks` steps ahead for each span.
INLINE void panel_tokens(const sluice_product *p, int row, const vu *panel, tile_factors f, look_ahead *ahead,
                         int looks, int token, const int tokens, const bool wide) {
    const int planes = wide && !BYTE_DOT ? 2 : 1, cols = p->w.cols, group = p->w.group;
    const uint8_t *x[TOKENS];
    vf sums[TOKENS][VECTORS] = {{{0}}};
    UNROLL for (int t = 0; t < tokens; t++) x[t] = p->in[token + t];
    for (int at = 0, g = 0; at < cols; g++) {
        vi dots[TOKENS][VECTORS] = {{{0}}};
        for (int end = at + group; at < end; at += SPAN) {
            for (int look = 0; look < looks; look++) step_ahead(ahead);
            vi partial[TOKENS][VECTORS] = {{{0}}};
            UNROLL for (int step = 0; step < SPAN; step += 4, panel += VECTORS) {
                UNROLL for (int t = 0; t < tokens; t++) {
                    vu codes = splat_word(x[t] + at + step);
                    UNROLL for (int v = 0; v < VECTORS; v++) partial[t][v] = dot_step(partial[t][v], panel[v], codes);
                }
            }
            UNROLL for (int t = 0; t < tokens; t++) {
                UNROLL for (int v = 0; v < VECTORS; v++) dots[t][v / planes] += dot_total(partial[t][v]) << v % planes * 4;
            }
        }
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < VECTORS / planes; v++) {
                sums[t][v] = add_group(sums[t][v], dots[t][v], f.scales[g * VECTORS + v], f.biases[g * VECTORS + v],
                                       summaries(x[t], cols) + g, wide);
            }
        }
    }
    UNROLL for (int t = 0; t < tokens; t++) {
        UNROLL for (int v = 0; v < VECTORS / planes; v++) store_floats(p->out[token + t] + row + v * LANES, sums[t][v]);
    }
}

INLINE void panel_product(const sluice_product *p, int row, tile_factors f, vu *panel, const bool wide) {
    const int planes = wide && !BYTE_DOT ? 2 : 1, vectors = VECTORS / planes;
    const int span_bytes = vectors * LANES * SPAN * p->w.bits / 8, rounds = divide_up(p->tokens, TOKENS);
    const int looks = divide_up(span_bytes, rounds * CACHE_LINE);
    vu *words = panel + p->w.cols / 4 * VECTORS;
    for (int first = 0; first < VECTORS; first += vectors, row += vectors * LANES) {
        for (int v = 0; v < vectors; v++) fill_panel(&p->w, row + v * LANES, words, panel + v * planes);
        const uint8_t *next = p->w.weights + (row + vectors * LANES) * row_bytes(&p->w);
        look_ahead ahead = {next, divide_up(span_bytes, rounds * looks)};
        tile_factors these = {f.scales + first, f.biases + first};
        int token = 0;
        for (; token + TOKENS <= p->tokens; token += TOKENS) {
            panel_tokens(p, row, panel, these, &ahead, looks, token, TOKENS, wide);
        }
        if (p->tokens - token == 3) panel_tokens(p, row, panel, these, &ahead, looks, token, 3, wide);
        if (p->tokens - token == 2) panel_tokens(p, row, panel, these, &ahead, looks, token, 2, wide);
        if (p->tokens - token == 1) panel_tokens(p, row, panel, these, &ahead, looks, token, 1, wide);
    }
}

static void quantized_tile(const sluice_product *p, int row, uint8_t *scratch) {
    const sluice_matrix *w = &p->w;
    const int groups = w->cols / w->group;
    const size_t stride = (size_t)groups * dtype_size(w->dtype), room = round_up(groups, 8) * VECTORS;
    tile_factors f = {(vf *)scratch, (vf *)scratch + room};
    prefetch(w->scales + (row + TILE) * stride, TILE * stride);
    prefetch(w->biases + (row + TILE) * stride, TILE * stride);
    for (int v = 0; v < VECTORS; v++) {
        transpose_floats(w->scales + (row + v * LANES) * stride, stride, groups, w->dtype, f.scales + v, VECTORS);
        transpose_floats(w->biases + (row + v * LANES) * stride, stride, groups, w->dtype, f.biases + v, VECTORS);
    }
    if (p->tokens > FEW_TOKENS || (w->bits != 4 && w->bits != 8)) {
        if (w->bits > 4) panel_product(p, row, f, (vu *)(f.biases + room), true);
        else panel_product(p, row, f, (vu *)(f.biases + room), false);
        return;
    }
    for (int v = 0; v < VECTORS; v++, row += LANES, f.scales++, f.biases++) {
        for (int t = 0; t < p->tokens; t++) {
            vf sum = w->bits == 4 ? stream_rows(w, row, f, p->in[t], 4) : stream_rows(w, row, f, p->in[t], 8);
            store_floats(p->out[t] + row, sum);
        }
    }
}
