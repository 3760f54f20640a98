// Products of E2M1 codes with int8 activations. See simd.h, and simd_quantized.h for the two paths.
//
// A table turns each code into a byte of up to 24, so a partial sum that is not of int32 lanes holds only four steps.

INLINE vu fp4_bytes(vu words, const int nibble) { return look_up(fp4_table, words >> 4 * nibble & NIBBLES); }

// The dot product that a group starts from, which takes the table's offset out again.
INLINE vi fp4_start(const group_summary *x) { return (vi)splat_word((const uint8_t *)&x->correction); }

INLINE vf add_fp4_group(vf sum, vi dot, vf scale, const group_summary *x) {
    return fused(__builtin_convertvector(dot, vf), scale * splat(x->scale), sum);
}

// LANES rows times one token.
INLINE vf stream_fp4(const sluice_matrix *w, int row, const vf *scales, const uint8_t *x, const int group) {
    const size_t stride = (size_t)w->cols / 2;
    const uint8_t *rows = w->weights + row * stride, *ahead = rows + TILE * stride;
    const group_summary *summary = summaries(x, w->cols);
    vf sum = {0};
    for (const uint8_t *end = rows + stride; rows < end; rows += 16, x += 32, ahead += 16 * LANES) {
        vu words[4];
        prefetch(ahead, 16 * LANES);
        load_columns(rows, stride, words);
        UNROLL for (int first = 0; first < 4; first += group / 8, summary++, scales += VECTORS) {
            vi low = {0}, high = {0};
            UNROLL for (int j = first; j < first + group / 8; j++) {
                low = dot_step(low, fp4_bytes(words[j], 0), splat_word(x + 8 * j));
                high = dot_step(high, fp4_bytes(words[j], 1), splat_word(x + 8 * j + 4));
            }
            sum = add_fp4_group(sum, fp4_start(summary) + dot_total(low) + dot_total(high), *scales, summary);
        }
    }
    return sum;
}

// A panel [cols / 4][VECTORS] times a few tokens.
INLINE void fp4_tokens(const sluice_product *p, int row, const vu *panel, const vf *scales, int token, const int tokens,
                       const int group) {
    const int cols = p->w.cols, span = BYTE_DOT ? group : 16;
    const uint8_t *x[TOKENS];
    vf sums[TOKENS][VECTORS] = {{{0}}};
    UNROLL for (int t = 0; t < tokens; t++) x[t] = p->in[token + t];
    for (int at = 0, g = 0; at < cols; g++, scales += VECTORS) {
        vi dots[TOKENS][VECTORS];
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < VECTORS; v++) dots[t][v] = fp4_start(summaries(x[t], cols) + g);
        }
        UNROLL for (int done = 0; done < group; done += span, at += span) {
            vi narrow[TOKENS][VECTORS] = {{{0}}}, (*partial)[VECTORS] = BYTE_DOT ? dots : narrow;
            UNROLL for (int step = 0; step < span; step += 4, panel += VECTORS) {
                UNROLL for (int t = 0; t < tokens; t++) {
                    vu codes = splat_word(x[t] + at + step);
                    UNROLL for (int v = 0; v < VECTORS; v++) partial[t][v] = dot_step(partial[t][v], panel[v], codes);
                }
            }
            UNROLL for (int t = 0; t < (BYTE_DOT ? 0 : tokens); t++) {
                UNROLL for (int v = 0; v < VECTORS; v++) dots[t][v] += dot_total(narrow[t][v]);
            }
        }
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < VECTORS; v++) {
                sums[t][v] = add_fp4_group(sums[t][v], dots[t][v], scales[v], summaries(x[t], cols) + g);
            }
        }
    }
    UNROLL for (int t = 0; t < tokens; t++) {
        UNROLL for (int v = 0; v < VECTORS; v++) store_floats(p->out[token + t] + row + v * LANES, sums[t][v]);
    }
}

INLINE void fp4_product(const sluice_product *p, int row, vf *scales, const int group) {
    const sluice_matrix *w = &p->w;
    if (p->tokens <= FEW_TOKENS && w->cols % 32 == 0) {
        for (int v = 0; v < VECTORS; v++, row += LANES) {
            for (int t = 0; t < p->tokens; t++) {
                store_floats(p->out[t] + row, stream_fp4(w, row, scales + v, p->in[t], group));
            }
        }
        return;
    }
    const size_t stride = row_bytes(w);
    vu *panel = (vu *)scales + round_up(w->cols / group, 16) * VECTORS, *words = panel + w->cols / 4 * VECTORS;
    for (int v = 0; v < VECTORS; v++) {
        transpose(w->weights + (row + v * LANES) * stride, stride, stride, words, 1);
        for (int j = 0; j < w->cols / 8; j++) {
            panel[2 * j * VECTORS + v] = fp4_bytes(words[j], 0);
            panel[(2 * j + 1) * VECTORS + v] = fp4_bytes(words[j], 1);
        }
    }
    prefetch(w->weights + (row + TILE) * stride, TILE * stride);
    int token = 0;
    for (; token + TOKENS <= p->tokens; token += TOKENS) fp4_tokens(p, row, panel, scales, token, TOKENS, group);
    for (; token < p->tokens; token++) fp4_tokens(p, row, panel, scales, token, 1, group);
}

static void fp4_tile(const sluice_product *p, int row, vf *scratch) {
    transpose_byte_scales(&p->w, row, scratch);
    if (p->w.group == 32) fp4_product(p, row, scratch, 32);
    else fp4_product(p, row, scratch, 16);
}
