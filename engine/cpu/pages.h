// Where things stand in a page of an attention state, which holds SLUICE_KV_PAGE positions.
//
// For each KV head there are keys, and then values [PAGE][dim] unless they are part of the keys. Keys are
// [PAGE / BLOCK][dim][BLOCK], so that a vector loads one dimension of many positions; but they are [PAGE][dim] where
// they are values too, or where a few at a time are picked. An indexer adds float32 keys of its whole blocks, in
// bundles of [dim][BLOCK], and then the tokens' own index keys [PAGE][dim], from which a trimmed block is made again.
#ifndef SLUICE_PAGES_H
#define SLUICE_PAGES_H

INLINE size_t kv_size(const sluice_attention *a) { return a->half ? 2 : 4; }
INLINE int kv_dtype(const sluice_attention *a) { return a->half ? SLUICE_F16 : SLUICE_F32; }
INLINE int value_dim(const sluice_attention *a) { return a->latent ? a->latent : a->dim; }
INLINE bool keys_are_rows(const sluice_attention *a) { return a->latent || a->indexer.heads; }

// Elements from one dimension of a key to the next.
INLINE size_t key_step(const sluice_attention *a) { return keys_are_rows(a) ? 1 : SLUICE_KV_BLOCK; }

INLINE size_t head_bytes(const sluice_attention *a) {
    return (a->latent ? 1 : 2) * SLUICE_KV_PAGE * a->dim * kv_size(a);
}

INLINE uint8_t *head_at(const sluice_attention *a, int head, int position) {
    const int page = position / SLUICE_KV_PAGE;
    return a->pages[page * SLUICE_KV_PAGE < a->sink ? page : page - a->dropped] + head * head_bytes(a);
}

INLINE uint8_t *key_at(const sluice_attention *a, int head, int position) {
    size_t within = position % SLUICE_KV_PAGE, lane = keys_are_rows(a) ? 0 : within % SLUICE_KV_BLOCK;
    return head_at(a, head, position) + ((within - lane) * a->dim + lane) * kv_size(a);
}

// Bytes from a head's first key to its first value.
INLINE size_t value_offset(const sluice_attention *a) {
    return (a->latent ? a->dim - a->latent : SLUICE_KV_PAGE * a->dim) * kv_size(a);
}

// A page's values are `dim` elements apart, even if they are shorter.
INLINE uint8_t *value_at(const sluice_attention *a, int head, int position) {
    return head_at(a, head, position) + value_offset(a) + (size_t)(position % SLUICE_KV_PAGE) * a->dim * kv_size(a);
}

INLINE size_t block_keys_bytes(const sluice_attention *a) {
    return round_up(SLUICE_KV_PAGE / a->indexer.block, SLUICE_KV_BLOCK) * a->indexer.dim * sizeof(float);
}

// The first element of a block's key; the others follow SLUICE_KV_BLOCK apart.
INLINE float *block_key_at(const sluice_attention *a, int block) {
    size_t within = block % (SLUICE_KV_PAGE / a->indexer.block), lane = within % SLUICE_KV_BLOCK;
    return (float *)head_at(a, a->kv_heads, block * a->indexer.block) + (within - lane) * a->indexer.dim + lane;
}

INLINE uint8_t *index_key_at(const sluice_attention *a, int position) {
    uint8_t *keys = head_at(a, a->kv_heads, position) + block_keys_bytes(a);
    return keys + position % SLUICE_KV_PAGE * a->indexer.dim * kv_size(a);
}

#endif
