// Shares attention out among the threads: first the new keys and values are stored, then the queries are answered.
#include "kernels.h"

static size_t score_room(int context) { return round_up(context, SLUICE_KV_BLOCK); }

size_t sluice_attend_scratch(int dim, int context) {
    return round_up(SLUICE_QUERIES * (score_room(context) + dim) * sizeof(float), CACHE_LINE);
}

typedef struct {
    sluice_machine m;
    const sluice_attention *a;
    int tiles; // for each KV head
} attend_job;

static void rotate_head(const attend_job *job, const float *head, int token, float *out) {
    const sluice_attention *a = job->a;
    job->m.kernels->rotate(head, a->cos + token * a->dim / 2, a->sin + token * a->dim / 2, a->dim, out);
}

static void store_task(const void *context, int head, int thread) {
    const attend_job *job = context;
    const sluice_attention *a = job->a;
    float *key = (float *)(job->m.scratch + thread * job->m.scratch_stride);
    for (int token = 0; token < a->tokens; token++) {
        size_t at = ((size_t)token * a->kv_heads + head) * a->dim;
        rotate_head(job, a->k + at, token, key);
        job->m.kernels->store(key, a->dim, a->half, key_at(a, head, a->start + token), SLUICE_KV_BLOCK);
        job->m.kernels->store(a->v + at, a->dim, a->half, value_at(a, head, a->start + token), 1);
    }
}

// A KV head's queries are numbered token by token, and a task takes a few consecutive ones.
static void query_task(const void *context, int index, int thread) {
    const attend_job *job = context;
    const sluice_attention *a = job->a;
    const int group = a->heads / a->kv_heads, first = index % job->tiles * SLUICE_QUERIES;
    query_tile tile = {.kv_head = index / job->tiles, .count = min_int(SLUICE_QUERIES, a->tokens * group - first)};
    float *scratch = (float *)(job->m.scratch + thread * job->m.scratch_stride);
    for (int i = 0; i < tile.count; i++) {
        int token = (first + i) / group, head = tile.kv_head * group + (first + i) % group;
        size_t at = ((size_t)token * a->heads + head) * a->dim;
        rotate_head(job, a->q + at, token, scratch);
        tile.q[i] = scratch;
        tile.scores[i] = scratch + a->dim;
        tile.lengths[i] = a->start + token + 1;
        tile.out[i] = a->out + at;
        scratch += a->dim + score_room(a->start + a->tokens);
    }
    job->m.kernels->attend(a, &tile);
}

void sluice_attend(sluice_machine m, sluice_attention a) {
    attend_job job = {m, &a, (a.tokens * (a.heads / a.kv_heads) + SLUICE_QUERIES - 1) / SLUICE_QUERIES};
    sluice_parallel(m.threads, a.kv_heads, store_task, &job);
    sluice_parallel(m.threads, a.kv_heads * job.tiles, query_task, &job);
}
