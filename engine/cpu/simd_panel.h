// Quantized products with many tokens, whose pace arithmetic sets. See simd_quantized.h.
//
// A tile's codes are unpacked once, a panel at a time: [columns / 4][VECTORS], in which each lane has four bytes of one
// row. From one panel to the next the sums wait in the output.

enum {
    PANEL_COLS = (16 << 10) / TILE, // 16 KiB, which stay in the first cache and so are quick to fill
    MANY_TOKENS = 40,               // beyond this, filling matters less than the sums' trips: a panel has whole rows
};

typedef struct {
    vu *codes;
    int first, end; // columns
    tile_factors factors;
    weights_ahead *ahead;
    int pace; // how many bytes are asked for with each group
} code_panel;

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

// Writes LANES rows of any width into one column of a panel, by way of `words`.
static void fill_by_bits(const sluice_matrix *w, const uint8_t *rows, int cols, vu *words, vu *column) {
    transpose(rows, row_bytes(w), cols * w->bits / 8, words, 1);
    for (int step = 0; step < cols / 4; step++, column += VECTORS) {
        if (w->bits == 4) *column = nibble_bytes(words[step / 2], step % 2, FP4); // only nvfp4 has such rows
        else if (w->bits < 4) *column = gather_codes(words, 4 * step, w->bits);
        else *column = whole_bytes(gather_codes(words, 4 * step, w->bits));
    }
}

// The same for rows of 4 or 8 bits a code, and of a multiple of 16 bytes.
INLINE void fill_by_bytes(const uint8_t *rows, size_t stride, size_t bytes, vu *column, const int kind) {
    const int steps = kind == BYTES ? 4 : 8;
    for (size_t at = 0; at < bytes; at += 16) {
        vu words[4];
        load_columns(rows + at, stride, words);
        UNROLL for (int step = 0; step < steps; step++, column += VECTORS) {
            *column = kind == BYTES ? whole_bytes(words[step]) : nibble_bytes(words[step / 2], step % 2, kind);
        }
    }
}

static void fill_panel(const sluice_matrix *w, int row, code_panel panel) {
    const int cols = panel.end - panel.first;
    const size_t stride = row_bytes(w), bytes = cols * w->bits / 8;
    for (int v = 0; v < VECTORS; v++) {
        const uint8_t *rows = w->weights + (row + v * LANES) * stride + panel.first * w->bits / 8;
        vu *column = panel.codes + v;
        if (w->bits == 8) fill_by_bytes(rows, stride, bytes, column, BYTES);
        else if (w->bits != 4 || bytes % 16) fill_by_bits(w, rows, cols, panel.codes + cols / 4 * VECTORS, column);
        else if (is_fp4(w)) fill_by_bytes(rows, stride, bytes, column, FP4);
        else fill_by_bytes(rows, stride, bytes, column, NIBBLES);
    }
}

// Adds the products of `width` columns, from `at` on, to each token's dot products.
INLINE void dot_columns(vi dots[TOKENS][VECTORS], const vu *codes, const uint8_t *const *x, size_t at, const int width,
                        const int tokens, const int kind) {
    const int steps = WORD_SUMS ? width / 4 : partial_steps(kind);
    UNROLL for (int first = 0; first < width / 4; first += steps) {
        vi narrow[TOKENS][VECTORS] = {{{0}}}, (*partial)[VECTORS] = WORD_SUMS ? dots : narrow;
        UNROLL for (int step = first; step < first + steps; step++, codes += VECTORS) {
            UNROLL for (int t = 0; t < tokens; t++) {
                const vu four = splat_word(x[t] + at + 4 * step);
                UNROLL for (int v = 0; v < VECTORS; v++) partial[t][v] = dot_step(partial[t][v], codes[v], four);
            }
        }
        if (WORD_SUMS) continue;
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < VECTORS; v++) dots[t][v] = dot_total(dots[t][v], narrow[t][v]);
        }
    }
}

// A panel times a few tokens. `width` columns, which divide a group, are unrolled.
INLINE void panel_tokens(const sluice_product *p, int row, code_panel panel, int token, const int tokens,
                         const int kind, const int width, const int group) {
    const size_t cols = p->w.cols;
    const uint8_t *x[TOKENS];
    const vu *codes = panel.codes;
    vf sums[TOKENS][VECTORS] = {{{0}}};
    UNROLL for (int t = 0; t < tokens; t++) x[t] = p->in[token + t];
    if (panel.first > 0) {
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < VECTORS; v++) sums[t][v] = load_floats(p->out[token + t] + row + v * LANES);
        }
    }
    for (size_t at = panel.first, g = panel.first >> __builtin_ctz(group); at < (size_t)panel.end; g++) {
        vi dots[TOKENS][VECTORS];
        ask_for_bytes(panel.ahead, panel.pace);
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < VECTORS; v++) dots[t][v] = dot_start(summaries(x[t], cols) + g, kind);
        }
        for (int done = 0; done < group; done += width, at += width, codes += width / 4 * VECTORS) {
            dot_columns(dots, codes, x, at, width, tokens, kind);
        }
        UNROLL for (int t = 0; t < tokens; t++) {
            const group_summary *summary = summaries(x[t], cols) + g;
            UNROLL for (int v = 0; v < VECTORS; v++) {
                sums[t][v] = add_group(sums[t][v], dots[t][v], panel.factors, g * VECTORS + v, summary, kind);
            }
        }
    }
    UNROLL for (int t = 0; t < tokens; t++) {
        UNROLL for (int v = 0; v < VECTORS; v++) store_floats(p->out[token + t] + row + v * LANES, sums[t][v]);
    }
}

INLINE void panel_product(const sluice_product *p, int row, code_panel panel, const int kind, const int width,
                          const int group) {
    _Static_assert(TOKENS == 4, "the tokens left over are taken as two and one");
    int token = 0;
    for (; token + TOKENS <= p->tokens; token += TOKENS) panel_tokens(p, row, panel, token, TOKENS, kind, width, group);
    if (p->tokens & 2) panel_tokens(p, row, panel, token, 2, kind, width, group);
    if (p->tokens & 1) panel_tokens(p, row, panel, p->tokens - 1, 1, kind, width, group);
}

static void panel_tile(const sluice_product *p, int row, tile_factors f, vu *codes, weights_ahead *ahead) {
    const sluice_matrix *w = &p->w;
    const int passes = p->tokens / TOKENS + (p->tokens >> 1 & 1) + (p->tokens & 1);
    const int pace = divide_up(TILE * w->group * w->bits / 8, passes);
    const int cols = p->tokens > MANY_TOKENS ? w->cols : PANEL_COLS;
    for (int first = 0; first < w->cols; first += cols) {
        const code_panel panel = {codes, first, min_int(first + cols, w->cols), f, ahead, pace};
        fill_panel(w, row, panel);
        if (w->mode == SLUICE_MXFP4) panel_product(p, row, panel, FP4, 32, 32);
        else if (w->mode == SLUICE_NVFP4) panel_product(p, row, panel, FP4, 16, 16);
        else if (w->bits > 4) panel_product(p, row, panel, BYTES, 16, w->group);
        else if (w->group == 64) panel_product(p, row, panel, NIBBLES, 64, 64);
        else panel_product(p, row, panel, NIBBLES, 32, w->group);
    }
}
