// Quantized products with a few tokens, whose pace memory sets. See simd_quantized.h.
//
// Each row is multiplied as it lies, a vector at a time, and only the sums are transposed. A quad is 16 bytes of a row.

enum {
    FEW_TOKENS = 3, // up to here, reading the rows again for each token beats writing a panel
    QUADS = LANES / 4,
};

INLINE bool streams(const sluice_product *p) {
    const bool whole_codes = (p->w.bits == 4 || p->w.bits == 8) && !takes_floats(&p->w);
    return p->tokens <= FEW_TOKENS && whole_codes && row_bytes(&p->w) >= sizeof(vu);
}

INLINE vu load_words(const uint8_t *from) { return (vu)load_floats(from); }

// Afterwards vector i has quad i of each.
INLINE void transpose_quads(vi vectors[QUADS]) {
    UNROLL for (int span = 1; span < QUADS; span *= 2) {
        vi next[QUADS];
        UNROLL for (int i = 0; i < QUADS; i++) {
            next[i] = unzip_quads(vectors[2 * i % QUADS], vectors[(2 * i + 1) % QUADS], 2 * i >= QUADS);
        }
        UNROLL for (int i = 0; i < QUADS; i++) vectors[i] = next[i];
    }
}

// The activations that a vector of weights multiplies: for 4-bit weights, the even ones and then the odd.
INLINE void load_activations(const uint8_t *x, vu codes[2], const int kind) {
    if (kind == BYTES) {
        codes[0] = load_words(x);
        return;
    }
    const vi a = (vi)load_words(x), b = (vi)load_words(x + sizeof(vu));
    UNROLL for (int odd = 0; odd < 2; odd++) {
        codes[odd] = (vu)unzip_words(unzip_quads(a, b, false), unzip_quads(a, b, true), odd);
    }
}

// The dot products of two rows, by halves of quads. Those of NIBBLES are still a partial sum, with room to double.
INLINE vi dot_two_rows(const uint8_t *rows, size_t stride, const vu codes[2], const int kind) {
    vi partial[2];
    UNROLL for (int r = 0; r < 2; r++) {
        const vu words = load_words(rows + r * stride);
        if (kind == BYTES) {
            partial[r] = dot_total((vi){0}, dot_step((vi){0}, whole_bytes(words), codes[0]));
        } else {
            partial[r] = dot_step((vi){0}, nibble_bytes(words, 0, kind), codes[0]);
            partial[r] = dot_step(partial[r], nibble_bytes(words, 1, kind), codes[1]);
        }
    }
    if (kind == BYTES) return add_pairs(partial[0], partial[1]);
    const vi halves = dot_pairs(partial[0], partial[1]);
    return kind == NIBBLES ? halves : dot_total((vi){0}, halves);
}

// Multiplies a vector of each of LANES rows. dots[part][quad] gets a lane for each row; a quad has one part or two.
INLINE void dot_quads(const uint8_t *rows, size_t stride, const uint8_t *x, weights_ahead *ahead, vi dots[2][QUADS],
                      const int kind, const int parts) {
    vu codes[2];
    load_activations(x, codes, kind);
    UNROLL for (int i = 0; i < QUADS; i++, rows += 4 * stride) {
        ask_ahead(ahead, i, QUADS);
        __asm__("" : "+r"(rows)); // or the compiler keeps a pointer for each row, and runs out of registers
        const vi a = dot_two_rows(rows, stride, codes, kind), b = dot_two_rows(rows + 2 * stride, stride, codes, kind);
        UNROLL for (int part = 0; part < parts; part++) {
            if (kind == NIBBLES) dots[part][i] = dot_total((vi){0}, dot_pairs(a, b));
            else dots[part][i] = parts == 1 ? add_pairs(a, b) : unzip_words(a, b, part);
        }
    }
    UNROLL for (int part = 0; part < parts; part++) transpose_quads(dots[part]);
}

// LANES rows times one token. A step takes a vector of each row, or a group if that is longer.
INLINE vf stream_rows(const sluice_matrix *w, int row, tile_factors f, const uint8_t *x, weights_ahead *ahead,
                      const int kind, const int group) {
    const int per_byte = kind == BYTES ? 1 : 2, group_bytes = group / per_byte;
    const int parts = group_bytes < 16 ? 2 : 1, pieces = parts * QUADS;
    const int step = group_bytes > (int)sizeof(vu) ? group_bytes : sizeof(vu), groups = step / group_bytes;
    const size_t stride = w->cols / per_byte;
    const uint8_t *rows = w->weights + row * stride;
    const group_summary *summary = summaries(x, w->cols);
    weights_ahead cursor = *ahead;
    vf sum = {0};
    for (ptrdiff_t left = stride; left > 0; left -= step) {
        const int overlap = left < step ? step - left : 0; // of a short last step with the one before
        vi totals[2 * QUADS] = {{0}};
        rows -= overlap, x -= overlap * per_byte;
        for (int at = 0; at < step; at += sizeof(vu), rows += sizeof(vu), x += sizeof(vu) * per_byte) {
            vi dots[2][QUADS];
            dot_quads(rows, stride, x, &cursor, dots, kind, parts);
            UNROLL for (int i = 0; i < pieces; i++) totals[i * groups / pieces] += dots[i % parts][i / parts];
        }
        UNROLL for (int g = 0; g < groups; g++) {
            if (g + 1 < groups && __builtin_expect(g * group_bytes < overlap, false)) continue;
            sum = add_group(sum, totals[g] + dot_start(summary, kind), f, 0, summary, kind);
            summary++, f.scales += VECTORS, f.biases += VECTORS;
        }
    }
    *ahead = cursor;
    return sum;
}

INLINE vf stream_affine(const sluice_matrix *w, int row, tile_factors f, const uint8_t *x, weights_ahead *ahead,
                        const int kind) {
    if (w->group == 64) return stream_rows(w, row, f, x, ahead, kind, 64);
    if (w->group == 32) return stream_rows(w, row, f, x, ahead, kind, 32);
    return stream_rows(w, row, f, x, ahead, kind, 128);
}

static void stream_tile(const sluice_product *p, int row, tile_factors f, weights_ahead *ahead) {
    const sluice_matrix *w = &p->w;
    for (int v = 0; v < VECTORS; v++, row += LANES, f.scales++, f.biases++) {
        for (int t = 0; t < p->tokens; t++) {
            vf sum;
            if (w->mode == SLUICE_MXFP4) sum = stream_rows(w, row, f, p->in[t], ahead, FP4, 32);
            else if (w->mode == SLUICE_NVFP4) sum = stream_rows(w, row, f, p->in[t], ahead, FP4, 16);
            else if (w->bits == 4) sum = stream_affine(w, row, f, p->in[t], ahead, NIBBLES);
            else sum = stream_affine(w, row, f, p->in[t], ahead, BYTES);
            store_floats(p->out[t] + row, sum);
        }
    }
}
