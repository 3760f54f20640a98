// Shares attention out among the threads: first the new keys and values are stored, then the queries are answered.
#include "kernels.h"

size_t sluice_page_bytes(sluice_attention a) {
    size_t index = a.indexer.heads ? block_keys_bytes(&a) + SLUICE_KV_PAGE * a.indexer.dim * kv_size(&a) : 0;
    return a.kv_heads * head_bytes(&a) + index;
}

// Widening a key costs less than transposing it, so fewer queries repay it, and their scores stay in the second cache.
static int most_queries(const sluice_attention *a) {
    const int most = keys_are_rows(a) ? SWEEP_QUERIES : SWEEP_QUERIES / 2;
    return min_int(most, a->heads / a->kv_heads * a->tokens);
}

// The most entries of a tile. A window's start at the block of its first query's oldest position.
static size_t score_room(const sluice_attention *a, int context) {
    if (a->window) context = min_int(context, a->window + SLUICE_KV_BLOCK + SWEEP_QUERIES);
    if (a->indexer.heads) context = min_int(context, picked_room(&a->indexer));
    return round_up(a->sink, SLUICE_KV_BLOCK) + round_up(context, SLUICE_KV_BLOCK);
}

static size_t query_floats(const sluice_attention *a) { return (a->sink ? 2 : 1) * a->dim; }

static size_t staging_floats(const sluice_attention *a) { return a->indexer.heads ? SLUICE_KV_BLOCK * a->dim : 0; }

size_t sluice_attend_scratch(sluice_attention a, int context) {
    size_t floats = staging_floats(&a) + most_queries(&a) * (score_room(&a, context) + query_floats(&a));
    size_t picking = a.indexer.heads ? sluice_index_floats(&a.indexer, context) : 0;
    return round_up((floats > picking ? floats : picking) * sizeof(float), CACHE_LINE);
}

// A KV head's queries are numbered token by token, and cut into runs that may share a sweep, and those into tiles.
typedef struct {
    sluice_machine m;
    const sluice_attention *a;
    bool sparse;   // each token has positions of its own, so a run is one token's queries, and not all of them
    int run, runs; // queries in a run, and runs for each KV head
    int tile, tiles; // queries in a tile, and tiles in a run
} attend_job;

static void store_task(const void *context, int head, int thread) {
    const attend_job *job = context;
    const sluice_attention *a = job->a;
    const sluice_kernels *kernels = job->m.kernels;
    float *key = thread_floats(&job->m, thread);
    for (int token = 0; token < a->tokens; token++) {
        size_t at = ((size_t)token * a->kv_heads + head) * a->dim;
        int position = a->start + token;
        kernels->rotate(&a->rotary, position, a->k + at, a->dim, key);
        kernels->store(key, a->dim, a->half, key_at(a, head, position), key_step(a));
        if (!a->latent) kernels->store(a->v + at, a->dim, a->half, value_at(a, head, position), 1);
    }
}

// Apart from the sink.
static int oldest_seen(const sluice_attention *a, int token) {
    return a->window && a->start + token >= a->window ? a->start + token + 1 - a->window : 0;
}

static void query_task(const void *context, int index, int thread) {
    const attend_job *job = context;
    const sluice_attention *a = job->a;
    const int group = a->heads / a->kv_heads, run = index / job->tiles % job->runs;
    const int within = index % job->tiles * job->tile, first = run * job->run + within;
    float *scratch = thread_floats(&job->m, thread);
    query_tile tile;
    tile.kv_head = index / job->tiles / job->runs;
    tile.count = min_int(job->tile, job->run - within);
    tile.sink = a->sink;
    tile.lead = (int)round_up(a->sink, SLUICE_KV_BLOCK);
    tile.first = oldest_seen(a, first / group) / SLUICE_KV_BLOCK * SLUICE_KV_BLOCK;
    tile.positions = job->sparse ? picked_by(&a->indexer, run) : NULL;
    tile.staging = (uint8_t *)scratch;
    scratch += staging_floats(a);
    for (int i = 0; i < tile.count; i++) {
        int token = (first + i) / group, head = tile.kv_head * group + (first + i) % group, seen = a->start + token + 1;
        size_t query = (size_t)token * a->heads + head;
        const float *q = a->q + query * a->dim;
        job->m.kernels->rotate(&a->rotary, seen - 1, q, a->dim, scratch);
        if (a->sink) job->m.kernels->rotate(&a->sink_rotary, a->sink_rotary.start, q, a->dim, scratch + a->dim);
        tile.q[i] = scratch;
        tile.sink_q[i] = scratch + a->dim;
        tile.scores[i] = scratch + query_floats(a);
        tile.sinks[i] = a->sinks ? a->sinks + head : NULL;
        tile.begins[i] = tile.lead + oldest_seen(a, token) - tile.first;
        tile.ends[i] = job->sparse ? picked_count(&a->indexer, seen) : tile.lead + seen - tile.first;
        tile.out[i] = a->out + query * value_dim(a);
        scratch += query_floats(a) + score_room(a, a->start + a->tokens);
    }
    job->m.kernels->attend(a, &tile);
}

void sluice_attend(sluice_machine m, sluice_attention a) {
    const int seen = a.start + a.tokens;
    attend_job job = {m, &a, .sparse = a.indexer.heads && picked_count(&a.indexer, seen) < seen};
    job.runs = job.sparse ? a.tokens : 1;
    job.run = a.heads / a.kv_heads * a.tokens / job.runs;
    // As many queries share a sweep as leaves every thread a tile.
    int even_share = divide_up(job.run, divide_up(m.thread_count, a.kv_heads * job.runs));
    job.tile = min_int(most_queries(&a), even_share > SLUICE_QUERIES ? even_share : SLUICE_QUERIES);
    job.tiles = divide_up(job.run, job.tile);
    job.tile = min_int(job.tile, (int)round_up(divide_up(job.run, job.tiles), SLUICE_QUERIES));

    sluice_parallel(m.threads, a.kv_heads, store_task, &job);
    if (a.indexer.heads) sluice_store_index(m, &a);
    if (job.sparse) sluice_pick(m, &a);
    sluice_parallel(m.threads, a.kv_heads * job.runs * job.tiles, query_task, &job);
}
