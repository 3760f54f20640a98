// One segment of attention: the queries' scores, their weights, and the values that those mix. See simd.h.
//
// Both products go block by block. A few queries read a block where it lies, at the speed of memory; for more, it is
// widened into a panel that stays in the first cache. Either way the next block is fetched a little at each step.

enum {
    BROAD = LANES == 8 ? 2 : 4, // vectors across a tile of sums; AVX2 has only 16 registers
    TALL = 6,                   // and the most queries down it
    FEW = 8,                    // the most queries that go without a panel
};

typedef enum { STORED_HALVES, STORED_FLOATS, PANEL } operand_form;

// out[t][c] = (fresh ? 0 : out[t][c]) + the sum over k below depth of in[t][k] * b[k][c], for c below width.
typedef struct {
    float *out;
    const float *in; // rows of both are BAND apart
    const uint8_t *b;
    size_t stride; // bytes between rows of b
    int depth, width;
    bool fresh;
} band_product;

// Fetches the two halves of a block side by side, since two streams are faster than one.
typedef struct {
    const uint8_t *at;
    size_t step, half;
} block_fetch;

INLINE void fetch_step(block_fetch *f, const int lines) {
    UNROLL for (int i = 0; i < lines; i += 2) {
        __builtin_prefetch(f->at + i / 2 * CACHE_LINE);
        __builtin_prefetch(f->at + i / 2 * CACHE_LINE + f->half);
    }
    f->at += f->step;
}

INLINE int vectors_for(const int rows) { return rows <= 2 ? 4 : BROAD; }

INLINE void add_step(vf sums[TALL][4], const float *in, const uint8_t *b, const int rows, const operand_form form) {
    vf column[4];
    UNROLL for (int v = 0; v < vectors_for(rows); v++) {
        column[v] = form == STORED_HALVES ? load_halves(b + v * LANES * 2) : load_floats(b + v * LANES * 4);
    }
    UNROLL for (int t = 0; t < rows; t++) {
        const vf factor = splat(in[t * BAND]);
        UNROLL for (int v = 0; v < vectors_for(rows); v++) sums[t][v] = fused(factor, column[v], sums[t][v]);
    }
}

// Each turn of its loop takes two steps, and fetches as much as they read where that is stored.
INLINE void multiply_rows(const band_product *p, block_fetch *ahead, const int rows, const operand_form form) {
    const int vectors = vectors_for(rows), size = form == STORED_HALVES ? 2 : 4;
    const size_t stride = form == PANEL ? BAND * sizeof(float) : p->stride;
    block_fetch fetch = *ahead;
    for (int col = 0; col < p->width; col += vectors * LANES) {
        float *out = p->out + col;
        const float *in = p->in, *end = in + p->depth;
        const uint8_t *b = p->b + col * size;
        vf sums[TALL][4];
        UNROLL for (int t = 0; t < rows; t++) {
            UNROLL for (int v = 0; v < vectors; v++) sums[t][v] = splat(0);
        }
        if (!p->fresh) {
            UNROLL for (int t = 0; t < rows; t++) {
                UNROLL for (int v = 0; v < vectors; v++) sums[t][v] = load_floats(out + t * BAND + v * LANES);
            }
        }
        for (; end - in >= 2; in += 2, b += 2 * stride) {
            fetch_step(&fetch, form == PANEL ? 2 : 2 * vectors * LANES * size / CACHE_LINE);
            add_step(sums, in, b, rows, form);
            add_step(sums, in + 1, b + stride, rows, form);
        }
        if (in < end) add_step(sums, in, b, rows, form);
        UNROLL for (int t = 0; t < rows; t++) {
            UNROLL for (int v = 0; v < vectors; v++) store_floats(out + t * BAND + v * LANES, sums[t][v]);
        }
    }
    ahead->at = fetch.at;
}

// How many queries the next call of multiply_band takes. Eight make two fours, since a tile of two is slow.
INLINE int rows_at_once(int left, operand_form form) {
    return form == PANEL && left >= TALL && left != 8 ? TALL : min_int(left, 4);
}

INLINE void multiply_up_to_four(const band_product *p, block_fetch *ahead, int rows, const operand_form form) {
    if (rows == 4) multiply_rows(p, ahead, 4, form);
    else if (rows == 3) multiply_rows(p, ahead, 3, form);
    else if (rows == 2) multiply_rows(p, ahead, 2, form);
    else multiply_rows(p, ahead, 1, form);
}

__attribute__((noinline)) static void multiply_band(const band_product *p, block_fetch *ahead, int rows,
                                                    operand_form form) {
    if (rows == TALL) multiply_rows(p, ahead, TALL, PANEL);
    else if (form == STORED_HALVES) multiply_up_to_four(p, ahead, rows, STORED_HALVES);
    else if (form == PANEL) multiply_up_to_four(p, ahead, rows, PANEL);
    else multiply_up_to_four(p, ahead, rows, STORED_FLOATS);
}

// How many times all the queries fetch on their way through a block of this many bands.
static int fetch_turns(const segment *s, int bands, operand_form form) {
    const int rows = rows_at_once(s->count, form);
    return bands * divide_up(s->count, rows) * (BAND / LANES / vectors_for(rows)) * (BAND / 2);
}

// Copies [depth][width] stored elements into a panel, whose other columns become zero.
static void widen(const uint8_t *rows, size_t stride, int depth, int width, bool half, vf *panel) {
    for (int k = 0; k < depth; k++, rows += stride, panel += BAND / LANES) {
        UNROLL for (int v = 0; v < BAND / LANES; v++) {
            if (v * LANES >= width) panel[v] = splat(0);
            else panel[v] = half ? load_halves(rows + v * LANES * 2) : load_floats(rows + v * LANES * 4);
        }
    }
}

INLINE int last_end(const segment *s) { return s->ends[s->count - 1]; }
INLINE int first_block(const segment *s) { return s->begins[0] / BAND * BAND; }

// Where a segment's blocks lie. Picked entries are gathered as they are needed, so all their blocks are one.
typedef struct {
    const uint8_t *keys, *values;
    size_t stride; // bytes from one entry to the next
    int half;      // of a block's bytes
} block_places;

static block_places place_blocks(const sluice_attention *a, const segment *s) {
    const size_t bytes = a->dim * kv_size(a);
    if (s->positions) return (block_places){s->staging, s->staging, 0, 0};
    const uint8_t *keys = key_at(a, s->kv_head, s->first);
    return (block_places){keys, keys + value_offset(a), bytes, (int)bytes * BAND / 2};
}

static void gather_block(const sluice_attention *a, const segment *s, int entry, size_t offset) {
    enum { AHEAD = 8 };
    const size_t bytes = a->dim * kv_size(a);
    const int *positions = s->positions + entry, left = last_end(s) - entry;
    for (int i = 0; i < min_int(BAND, left); i++) {
        if (i + AHEAD < left) prefetch(key_at(a, s->kv_head, positions[i + AHEAD]) + offset, bytes);
        memcpy(s->staging + i * bytes, key_at(a, s->kv_head, positions[i]) + offset, bytes);
    }
}

// The block that is read after the keys, or the values, that start at this entry.
INLINE const uint8_t *after_keys(const segment *s, const block_places *at, int entry) {
    if (entry + BAND < last_end(s)) return at->keys + (entry + BAND) * at->stride;
    return at->values + first_block(s) * at->stride;
}

INLINE const uint8_t *after_values(const segment *s, const block_places *at, int entry) {
    return entry + BAND < last_end(s) ? at->values + (entry + BAND) * at->stride : s->next;
}

INLINE operand_form form_for(const sluice_attention *a, const segment *s, bool usable_as_stored) {
    return s->count > FEW || !usable_as_stored ? PANEL : a->half ? STORED_HALVES : STORED_FLOATS;
}

static void score_keys(const sluice_attention *a, const segment *s, const block_places *at, vf *panel) {
    const operand_form form = form_for(a, s, !keys_are_rows(a));
    const size_t size = kv_size(a);
    const int step = divide_up(at->half, fetch_turns(s, divide_up(a->dim, BAND), form));
    for (int entry = first_block(s); entry < last_end(s); entry += BAND) {
        if (s->positions) gather_block(a, s, entry, 0);
        const uint8_t *keys = at->keys + entry * at->stride;
        block_fetch ahead = {after_keys(s, at, entry), step, at->half};
        for (int dim = 0; dim < a->dim; dim += BAND) {
            band_product p = {.b = keys + dim * BAND * size, .stride = BAND * size, .fresh = dim == 0};
            p.depth = min_int(BAND, a->dim - dim);
            if (keys_are_rows(a)) {
                for (int v = 0; v < BAND / LANES; v++) {
                    const uint8_t *rows = keys + (v * LANES * a->dim + dim) * size;
                    if (a->half) transpose_floats(rows, a->dim * size, p.depth, SLUICE_F16, panel + v, BAND / LANES);
                    else transpose_floats(rows, a->dim * size, p.depth, SLUICE_F32, panel + v, BAND / LANES);
                }
            } else if (form == PANEL) {
                widen(p.b, p.stride, p.depth, BAND, a->half, panel);
            }
            if (form == PANEL) p.b = (const uint8_t *)panel;
            for (int t = 0, rows; t < s->count && s->begins[t] < entry + BAND; t += rows) {
                rows = rows_at_once(s->count - t, form);
                p.out = cell(s->scores, t, entry), p.in = cell(s->q, t, dim);
                p.width = min_int(BAND, s->ends[t + rows - 1] - entry);
                if (p.width > 0) multiply_band(&p, &ahead, rows, form);
            }
        }
    }
}

// Of each half of the second block, `fetched` bytes have been asked for.
static void mix_values(const sluice_attention *a, const segment *s, const block_places *at, int fetched, vf *panel) {
    const operand_form form = form_for(a, s, value_dim(a) % BAND == 0);
    const size_t size = kv_size(a);
    const int turns = fetch_turns(s, divide_up(value_dim(a), BAND), form);
    for (int entry = first_block(s); entry < last_end(s); entry += BAND, fetched = 0) {
        if (s->positions) gather_block(a, s, entry, value_offset(a));
        const uint8_t *values = at->values + entry * at->stride;
        block_fetch ahead = {after_values(s, at, entry) + fetched, divide_up(at->half - fetched, turns), at->half};
        for (int dim = 0; dim < value_dim(a); dim += BAND) {
            const uint8_t *block = values + dim * size;
            band_product p = {.stride = a->dim * size, .width = min_int(BAND, value_dim(a) - dim)};
            if (form == PANEL) {
                widen(block, p.stride, min_int(BAND, last_end(s) - entry), p.width, a->half, panel);
                block = (const uint8_t *)panel, p.stride = BAND * sizeof(float);
            }
            for (int t = 0, rows; t < s->count && s->begins[t] < entry + BAND; t += rows) {
                rows = rows_at_once(s->count - t, form);
                const int unseen = max_int(s->begins[t] - entry, 0);
                p.out = cell(s->part.mixed, t, dim), p.in = cell(s->scores, t, entry + unseen);
                p.b = block + unseen * p.stride;
                p.depth = min_int(BAND, s->ends[t + rows - 1] - entry) - unseen;
                p.fresh = s->begins[t] >= entry;
                if (p.depth > 0) multiply_band(&p, &ahead, rows, form);
            }
        }
    }
}

// As power_of_two does.
INLINE vf powers_of_two(vf x) {
    x = greater(x, splat(LEAST_POWER));
    const vf rounded = x + splat(ROUNDER), rest = x - (rounded - splat(ROUNDER));
    vf series = splat(power_series[0]);
    UNROLL for (int i = 1; i < POWER_TERMS; i++) series = fused(series, rest, splat(power_series[i]));
    return (vf)((vu)series + ((vu)rounded << 23));
}

// All ones in the lanes, from this entry on, that a query sees.
INLINE vi seen_lanes(const segment *s, int query, int entry) {
    static const int32_t counting[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const vi entries = (vi)load_floats(counting) + entry;
    return (entries >= s->begins[query]) & (entries < s->ends[query]);
}

INLINE bool sees_all(const segment *s, int query) { return s->ends[query] - s->begins[query] == SEGMENT; }

INLINE float top_score(const segment *s, int query) {
    const vf least = splat(-INFINITY);
    const banded scores = rows_from(s->scores, query);
    vf tops[4] = {least, least, least, least};
    if (sees_all(s, query)) {
        for (int entry = 0; entry < SEGMENT; entry += BAND) {
            const vf *band = (const vf *)cell(scores, 0, entry);
            UNROLL for (int v = 0; v < BAND / LANES; v++) tops[v % 4] = greater(tops[v % 4], band[v]);
        }
        return greatest(greater(greater(tops[0], tops[1]), greater(tops[2], tops[3])));
    }
    for (int entry = s->begins[query] / LANES * LANES; entry < s->ends[query]; entry += LANES) {
        const vi seen = seen_lanes(s, query, entry), score = *(const vi *)cell(scores, 0, entry);
        tops[0] = greater(tops[0], (vf)((score & seen) | ((vi)least & ~seen)));
    }
    return greatest(tops[0]);
}

// An entry that a query must not see gets the weight zero, which leaves its sums as they are.
INLINE void weigh_scores(const segment *s, int query, float top, block_fetch *ahead, const bool all) {
    enum { CHAINS = SUM_LANES / LANES };
    const banded scores = rows_from(s->scores, query);
    vf totals[CHAINS] = {{0}};
    for (int entry = 0; entry < SEGMENT; entry += BAND) {
        vf *band = (vf *)cell(scores, 0, entry);
        if (!all && (entry >= s->ends[query] || entry + BAND <= s->begins[query])) {
            UNROLL for (int v = 0; v < BAND / LANES; v++) band[v] = splat(0);
            continue;
        }
        UNROLL for (int v = 0; v < BAND / LANES; v++) {
            if (v % CHAINS == 0) fetch_step(ahead, 2);
            vf weights = powers_of_two(band[v] - splat(top));
            if (!all) weights = (vf)((vi)weights & seen_lanes(s, query, entry + v * LANES));
            band[v] = weights;
            totals[v % CHAINS] += weights;
        }
    }
    UNROLL for (int v = 0; v < CHAINS; v++) store_floats(s->part.totals + query * SUM_LANES + v * LANES, totals[v]);
}

// The next query's top is sought first, which hides the wait for it. So that memory is not idle meanwhile, it starts on
// the second block of values, and returns how far it came in each half.
static int soften(const segment *shared, const block_places *at) {
    const segment copy = *shared, *s = &copy; // which no store to a vector can alias
    const uint8_t *block = after_values(s, at, first_block(s));
    block_fetch ahead = {block, min_int(CACHE_LINE, at->half * 3 / 4 / (s->count * SEGMENT / SUM_LANES)), at->half};
    s->part.tops[0] = top_score(s, 0);
    for (int t = 0; t < s->count; t++) {
        if (t + 1 < s->count) s->part.tops[t + 1] = top_score(s, t + 1);
        if (sees_all(s, t)) weigh_scores(s, t, s->part.tops[t], &ahead, true);
        else weigh_scores(s, t, s->part.tops[t], &ahead, false);
    }
    return (int)(ahead.at - block);
}

static void attend(const sluice_attention *a, const segment *s) {
    if (value_dim(a) % LANES) {
        sluice_plain.attend(a, s);
        return;
    }
    vf panel[BAND * BAND / LANES];
    const block_places at = place_blocks(a, s);
    score_keys(a, s, &at, panel);
    const int fetched = soften(s, &at);
    mix_values(a, s, &at, fetched, panel);
}
