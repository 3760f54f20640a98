// Both halves of attention: the queries' scores, and the values that they weight. See simd.h.

enum {
    BROAD = LANES == 8 ? 2 : WIDE, // vectors across a tile of SLUICE_QUERIES rows; AVX2 has only 16 registers
    PANEL_DIMS = 64,               // of the keys that are transposed at once, so that they stay in the first cache
};

// out[t][at ...] += a[t][from + k] * b[k][...], for k below depth.
INLINE void add_products(float *const *out, int at, const float *const *a, int from, const uint8_t *b, size_t stride,
                         int depth, const int rows, const int vectors, const bool half) {
    vf sums[SLUICE_QUERIES][WIDE];
    load_sums(sums, out, at, rows, vectors);
    accumulate(sums, a, from, b, stride, depth, rows, vectors, half);
    store_sums(sums, out, at, rows, vectors);
}

// The same for any number of rows.
INLINE void add_all_products(float *const *out, int at, const float *const *a, int from, const uint8_t *b,
                             size_t stride, int depth, int rows, const int vectors, const bool half) {
    for (; rows >= SLUICE_QUERIES; rows -= SLUICE_QUERIES, out += SLUICE_QUERIES, a += SLUICE_QUERIES) {
        add_products(out, at, a, from, b, stride, depth, SLUICE_QUERIES, vectors, half);
    }
    if (rows == 3) add_products(out, at, a, from, b, stride, depth, 3, vectors, half);
    if (rows == 2) add_products(out, at, a, from, b, stride, depth, 2, vectors, half);
    if (rows == 1) add_products(out, at, a, from, b, stride, depth, 1, vectors, half);
}

// An entry that a query must not see gets the weight zero, which leaves its sums as they are.
static void start_mixing(const sluice_attention *a, const query_tile *tile, float *inverses) {
    for (int t = 0; t < tile->count; t++) {
        inverses[t] = soften(tile, t, a->scale);
        memset(tile->out[t], 0, value_dim(a) * sizeof(float));
    }
}

static void finish_mixing(const sluice_attention *a, const query_tile *tile, const float *inverses) {
    for (int t = 0; t < tile->count; t++) add_scaled(NULL, tile->out[t], inverses[t], tile->out[t], value_dim(a));
}

// A few queries, over keys that are stored side by side.
INLINE void attend_blocks(const sluice_attention *a, const query_tile *tile, const int rows, const bool half) {
    const int vectors = rows <= 2 ? WIDE : BROAD, entries = tile_entries(tile);
    const size_t size = half ? 2 : 4, stride = a->dim * size;
    for (int entry = 0; entry < entries; entry += vectors * LANES) {
        vf sums[SLUICE_QUERIES][WIDE] = {{{0}}};
        const uint8_t *keys = key_at(a, tile->kv_head, position_of(tile, entry));
        accumulate(sums, queries_for(tile, entry), 0, keys, SLUICE_KV_BLOCK * size, a->dim, rows, vectors, half);
        store_sums(sums, tile->scores, entry, rows, vectors);
    }
    float inverses[SLUICE_QUERIES];
    start_mixing(a, tile, inverses);
    const float *const *weights = (const float *const *)tile->scores;
    for (int entry = 0; entry < entries; entry += SLUICE_KV_BLOCK) {
        const uint8_t *values = value_at(a, tile->kv_head, position_of(tile, entry));
        int depth = block_entries(tile, entry), dim = 0;
        for (; dim + vectors * LANES <= a->dim; dim += vectors * LANES) {
            add_products(tile->out, dim, weights, entry, values + dim * size, stride, depth, rows, vectors, half);
        }
        for (; dim < a->dim; dim += LANES) {
            add_products(tile->out, dim, weights, entry, values + dim * size, stride, depth, rows, 1, half);
        }
    }
    finish_mixing(a, tile, inverses);
}

// The keys or values of up to `count` entries of one block, as consecutive rows. Picked ones are gathered.
static const uint8_t *entry_rows(const sluice_attention *a, const query_tile *tile, int entry, int count, bool values) {
    enum { AHEAD = 8 };
    const size_t bytes = a->dim * kv_size(a), offset = values ? value_offset(a) : 0;
    if (!tile->positions) return key_at(a, tile->kv_head, position_of(tile, entry)) + offset;
    const int *positions = tile->positions + entry, left = tile_entries(tile) - entry;
    for (int i = 0; i < min_int(count, left); i++) {
        if (i + AHEAD < left) prefetch(key_at(a, tile->kv_head, positions[i + AHEAD]) + offset, bytes);
        memcpy(tile->staging + i * bytes, key_at(a, tile->kv_head, positions[i]) + offset, bytes);
    }
    return tile->staging;
}

// Many queries, over keys that are rows: each key is transposed once for all of them.
INLINE void attend_rows(const sluice_attention *a, const query_tile *tile, const bool half) {
    enum { WIDTH = BROAD * LANES };
    const int entries = tile_entries(tile), count = tile->count;
    const size_t size = half ? 2 : 4, stride = a->dim * size;
    for (int t = 0; t < count; t++) memset(tile->scores[t], 0, round_up(entries, WIDTH) * sizeof(float));
    for (int entry = 0; entry < entries; entry += WIDTH) {
        const uint8_t *keys = entry_rows(a, tile, entry, WIDTH, false), *ahead = keys + WIDTH * stride;
        for (int dim = 0; dim < a->dim; dim += PANEL_DIMS) {
            vf panel[PANEL_DIMS * BROAD];
            const int depth = min_int(PANEL_DIMS, a->dim - dim);
            for (int v = 0; v < BROAD; v++, ahead += LANES * depth * size) {
                if (!tile->positions) prefetch(ahead, LANES * depth * size);
                const uint8_t *rows = keys + v * LANES * stride + dim * size;
                transpose_floats(rows, stride, depth, half ? SLUICE_F16 : SLUICE_F32, panel + v, BROAD);
            }
            add_all_products(tile->scores, entry, queries_for(tile, entry), dim, (const uint8_t *)panel,
                             BROAD * sizeof(vf), depth, count, BROAD, false);
        }
    }
    float inverses[SWEEP_QUERIES];
    start_mixing(a, tile, inverses);
    const float *const *weights = (const float *const *)tile->scores;
    for (int entry = 0; entry < entries; entry += SLUICE_KV_BLOCK) {
        const uint8_t *values = entry_rows(a, tile, entry, SLUICE_KV_BLOCK, true);
        int depth = block_entries(tile, entry), dim = 0;
        for (; dim + WIDTH <= value_dim(a); dim += WIDTH) {
            const uint8_t *ahead = values + SLUICE_KV_BLOCK * (stride + dim * size); // a share of the next block
            if (!tile->positions) prefetch(ahead, SLUICE_KV_BLOCK * WIDTH * size);
            add_all_products(tile->out, dim, weights, entry, values + dim * size, stride, depth, count, BROAD, half);
        }
        for (; dim < value_dim(a); dim += LANES) {
            add_all_products(tile->out, dim, weights, entry, values + dim * size, stride, depth, count, 1, half);
        }
    }
    finish_mixing(a, tile, inverses);
}

INLINE void attend_few(const sluice_attention *a, const query_tile *tile, const bool half) {
    switch (tile->count) {
    case 1: attend_blocks(a, tile, 1, half); break;
    case 2: attend_blocks(a, tile, 2, half); break;
    case 3: attend_blocks(a, tile, 3, half); break;
    default: attend_blocks(a, tile, SLUICE_QUERIES, half);
    }
}

// Not inlined, so that its panel and its registers are not the other kernel's concern.
__attribute__((noinline)) static void attend_many(const sluice_attention *a, const query_tile *tile) {
    if (a->half) attend_rows(a, tile, true);
    else attend_rows(a, tile, false);
}
