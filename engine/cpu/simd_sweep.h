// Attention for many queries over keys that are stored side by side. Each key and value is fetched once for all,
// and widened into a panel that stays in the first cache. See simd.h.

enum { PANEL_WIDTH = BROAD * LANES };

INLINE void widen(const uint8_t *rows, size_t stride, int depth, vf *panel, const bool half) {
    for (int k = 0; k < depth; k++, rows += stride) {
        UNROLL for (int v = 0; v < BROAD; v++) {
            *panel++ = half ? load_halves(rows + v * LANES * 2) : load_floats(rows + v * LANES * 4);
        }
    }
}

// out[t][at ...] += a[t][from + k] * panel[k][...], for k below depth; or from zero, if fresh.
INLINE void add_panel_rows(float *const *out, int at, const float *const *a, int from, const vf *panel, int depth,
                           bool fresh, look_ahead *ahead, const int rows) {
    vf sums[SLUICE_QUERIES][WIDE] = {{{0}}};
    if (!fresh) load_sums(sums, out, at, rows, BROAD);
    for (int k = 0; k < depth; k++, panel += BROAD) {
        step_ahead(ahead);
        accumulate(sums, a, from + k, (const uint8_t *)panel, 0, 1, rows, BROAD, false);
    }
    store_sums(sums, out, at, rows, BROAD);
}

INLINE void add_panel(float *const *out, int at, const float *const *a, int from, const vf *panel, int depth,
                      bool fresh, look_ahead *ahead, int rows) {
    for (; rows >= SLUICE_QUERIES; rows -= SLUICE_QUERIES, out += SLUICE_QUERIES, a += SLUICE_QUERIES) {
        add_panel_rows(out, at, a, from, panel, depth, fresh, ahead, SLUICE_QUERIES);
    }
    if (rows == 3) add_panel_rows(out, at, a, from, panel, depth, fresh, ahead, 3);
    if (rows == 2) add_panel_rows(out, at, a, from, panel, depth, fresh, ahead, 2);
    if (rows == 1) add_panel_rows(out, at, a, from, panel, depth, fresh, ahead, 1);
}

// The position at which the next block starts, or this one if it is the last.
INLINE int next_block(const query_tile *tile, int entry) {
    return position_of(tile, entry + SLUICE_KV_BLOCK < tile_entries(tile) ? entry + SLUICE_KV_BLOCK : entry);
}

INLINE void sweep_blocks(const sluice_attention *a, const query_tile *tile, const bool half) {
    const int entries = tile_entries(tile), count = tile->count, head = tile->kv_head;
    const size_t size = half ? 2 : 4, stride = a->dim * size, across = SLUICE_KV_BLOCK * size;
    const size_t step = divide_up(PANEL_WIDTH * size, divide_up(count, SLUICE_QUERIES));
    vf panel[PANEL_DIMS * BROAD];
    for (int block = 0; block < entries; block += SLUICE_KV_BLOCK) {
        look_ahead ahead = {key_at(a, head, next_block(tile, block)), step};
        for (int entry = block; entry < block + block_entries(tile, block); entry += PANEL_WIDTH) {
            const uint8_t *keys = key_at(a, head, position_of(tile, entry));
            for (int dim = 0; dim < a->dim; dim += PANEL_DIMS) {
                const int depth = min_int(PANEL_DIMS, a->dim - dim);
                widen(keys + dim * across, across, depth, panel, half);
                add_panel(tile->scores, entry, queries_for(tile, entry), dim, panel, depth, dim == 0, &ahead, count);
            }
        }
    }
    float inverses[SWEEP_QUERIES];
    start_mixing(a, tile, inverses);
    const float *const *weights = (const float *const *)tile->scores;
    for (int block = 0; block < entries; block += SLUICE_KV_BLOCK) {
        look_ahead ahead = {value_at(a, head, next_block(tile, block)), step};
        const uint8_t *values = value_at(a, head, position_of(tile, block));
        int depth = block_entries(tile, block), dim = 0;
        for (; dim + PANEL_WIDTH <= a->dim; dim += PANEL_WIDTH) {
            widen(values + dim * size, stride, depth, panel, half);
            add_panel(tile->out, dim, weights, block, panel, depth, false, &ahead, count);
        }
        for (; dim < a->dim; dim += LANES) {
            add_all_products(tile->out, dim, weights, block, values + dim * size, stride, depth, count, 1, half);
        }
    }
    finish_mixing(a, tile, inverses);
}

__attribute__((noinline)) static void attend_swept(const sluice_attention *a, const query_tile *tile) {
    if (a->half) sweep_blocks(a, tile, true);
    else sweep_blocks(a, tile, false);
}
