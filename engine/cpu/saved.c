// Copies some tokens out of a page, or back into it. Their saved form is the page's own (pages.h) with every other
// token's lanes and rows left out, and with the keys of the indexer's blocks that they complete.
#include "kernels.h"

typedef struct {
    uint8_t *saved; // the next byte
    bool loading;
} cursor;

static void copy_run(cursor *c, void *held, size_t bytes) {
    if (c->loading) memcpy(held, c->saved, bytes);
    else memcpy(c->saved, held, bytes);
    c->saved += bytes;
}

// Some neighbouring lanes of a [dim][SLUICE_KV_BLOCK] of elements of this size.
static void copy_lanes(cursor *c, void *first, int lanes, int dim, size_t size) {
    if (lanes == SLUICE_KV_BLOCK) copy_run(c, first, dim * lanes * size);
    else for (int i = 0; i < dim; i++) copy_run(c, (uint8_t *)first + i * SLUICE_KV_BLOCK * size, lanes * size);
}

static int lanes_from(int index, int left) { return min_int(SLUICE_KV_BLOCK - index % SLUICE_KV_BLOCK, left); }

static void copy_head(cursor *c, const sluice_attention *a, int head) {
    const int end = a->start + a->tokens;
    const size_t rows = (size_t)a->tokens * a->dim * kv_size(a);
    if (keys_are_rows(a)) {
        copy_run(c, key_at(a, head, a->start), rows);
    } else {
        for (int position = a->start, lanes; position < end; position += lanes) {
            lanes = lanes_from(position, end - position);
            copy_lanes(c, key_at(a, head, position), lanes, a->dim, kv_size(a));
        }
    }
    if (!a->latent) copy_run(c, value_at(a, head, a->start), rows);
}

static void copy_index(cursor *c, const sluice_attention *a) {
    const sluice_indexer *x = &a->indexer;
    for (int block = a->start / x->block, end = (a->start + a->tokens) / x->block, lanes; block < end; block += lanes) {
        lanes = lanes_from(block % (SLUICE_KV_PAGE / x->block), end - block);
        copy_lanes(c, block_key_at(a, block), lanes, x->dim, sizeof(float));
    }
    copy_run(c, index_key_at(a, a->start), (size_t)a->tokens * x->dim * kv_size(a));
}

size_t sluice_saved_bytes(sluice_attention a) {
    const sluice_indexer *x = &a.indexer;
    const size_t bytes = a.kv_heads * head_bytes(&a) / SLUICE_KV_PAGE * a.tokens;
    if (!x->heads) return bytes;
    const size_t blocks = (a.start + a.tokens) / x->block - a.start / x->block;
    return bytes + (blocks * sizeof(float) + a.tokens * kv_size(&a)) * x->dim;
}

void sluice_copy_saved(sluice_attention a, uint8_t *page, uint8_t *saved, bool loading) {
    cursor c = {saved, loading};
    a.pages = &page;
    a.start %= SLUICE_KV_PAGE;
    if (sluice_saved_bytes(a) == sluice_page_bytes(a)) {
        copy_run(&c, page, sluice_page_bytes(a));
        return;
    }
    for (int head = 0; head < a.kv_heads; head++) copy_head(&c, &a, head);
    if (a.indexer.heads) copy_index(&c, &a);
}
