// The indexer: keeps a key for each whole block of tokens, and picks the blocks that each token attends to.
#include "kernels.h"

size_t sluice_index_floats(const sluice_indexer *x, int context) {
    return (size_t)(x->heads + 1) * x->dim + context / x->block + SLUICE_KV_BLOCK;
}

// Works from the stored keys, so that a block's key is the same however its tokens arrived.
static void store_block_key(sluice_machine m, const sluice_attention *a, int block) {
    const sluice_indexer *x = &a->indexer;
    float *key = thread_floats(&m, 0), *normal = key + x->dim;
    memset(key, 0, x->dim * sizeof(float));
    for (int position = block * x->block; position < (block + 1) * x->block; position++) {
        const uint8_t *stored = index_key_at(a, position);
        for (int i = 0; i < x->dim; i++) key[i] += element(stored, i, kv_dtype(a)) / (float)x->block;
    }
    m.kernels->rms_norm(key, x->gain, x->epsilon, normal, x->dim);
    m.kernels->rotate(&a->rotary, block * x->block, normal, x->dim, key);
    m.kernels->store(key, x->dim, false, (uint8_t *)block_key_at(a, block), SLUICE_KV_BLOCK);
}

void sluice_store_index(sluice_machine m, const sluice_attention *a) {
    const sluice_indexer *x = &a->indexer;
    for (int token = 0; token < a->tokens; token++) {
        int position = a->start + token;
        m.kernels->store(x->k + (size_t)token * x->dim, x->dim, a->half, index_key_at(a, position), 1);
        if ((position + 1) % x->block == 0) store_block_key(m, a, position / x->block);
    }
}

// No score is negative, so they compare as their bits do.
static int count_from(const float *scores, int count, int32_t least) {
    int found = 0;
    for (int i = 0; i < count; i++) found += (int32_t)float_bits(scores[i]) >= least;
    return found;
}

// Lists the positions of the best blocks in order, and returns the end of the list.
static int *list_best(const sluice_indexer *x, const float *scores, int whole, int *positions) {
    int32_t cut = 0; // the lowest score that is taken, found bit by bit
    for (int32_t bit = 1 << 30; bit > 0; bit >>= 1) {
        if (count_from(scores, whole, cut | bit) >= x->blocks) cut |= bit;
    }
    int ties = x->blocks - count_from(scores, whole, cut + 1);
    for (int block = 0; block < whole; block++) {
        int32_t score = (int32_t)float_bits(scores[block]);
        if (score < cut || (score == cut && ties-- <= 0)) continue;
        for (int i = 0; i < x->block; i++) *positions++ = block * x->block + i;
    }
    return positions;
}

typedef struct {
    sluice_machine m;
    const sluice_attention *a;
} pick_job;

static void pick_task(const void *context, int token, int thread) {
    const pick_job *job = context;
    const sluice_attention *a = job->a;
    const sluice_indexer *x = &a->indexer;
    const int position = a->start + token, whole = (position + 1) / x->block;
    float *queries = thread_floats(&job->m, thread), *scores = queries + x->heads * x->dim;
    for (int head = 0; head < x->heads; head++) {
        const float *query = x->q + ((size_t)token * x->heads + head) * x->dim;
        job->m.kernels->rotate(&a->rotary, position, query, x->dim, queries + head * x->dim);
    }
    for (int block = 0; block < whole; block += min_int(SLUICE_KV_BLOCK, SLUICE_KV_PAGE / x->block)) {
        job->m.kernels->score_blocks(queries, x->heads, x->dim, block_key_at(a, block), scores + block);
    }
    int *positions = list_best(x, scores, whole, picked_by(x, token));
    for (int rest = whole * x->block; rest <= position; rest++) *positions++ = rest;
}

void sluice_pick(sluice_machine m, const sluice_attention *a) {
    sluice_parallel(m.threads, a->tokens, pick_task, &(pick_job){m, a});
}
