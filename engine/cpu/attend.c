// Shares attention out among the threads: first the new keys and values are stored, then the queries are answered.
//
// A KV head's queries are numbered token by token, and cut into tiles. Usually a task takes one tile through all its
// segments. Where a lone token's KV heads do not divide among the threads, each segment is a task, and the parts are
// merged afterwards.
#include <float.h>

#include "kernels.h"

#define LOG2_E 1.44269504f

enum {
    AHEAD = 4,              // how many heads before its turn one is fetched, since a token's are far from the last's
    TILE_STEP = 12,         // queries: whole tiles of every kernel
    MOST_QUERIES = 192,     // in a tile; enough to repay widening its keys and values
    TILE_FLOATS = 96 << 10, // so that a tile's working memory stays in the second cache
};

size_t sluice_page_bytes(sluice_attention a) {
    size_t index = a.indexer.heads ? block_keys_bytes(&a) + SLUICE_KV_PAGE * a.indexer.dim * kv_size(&a) : 0;
    return a.kv_heads * head_bytes(&a) + index;
}

static int group_size(const sluice_attention *a) { return a->heads / a->kv_heads; }

static size_t banded_floats(int queries, int cols) { return queries * round_up(cols, BAND); }

static size_t part_floats(const sluice_attention *a, int queries) {
    return banded_floats(queries, value_dim(a)) + queries * SUM_LANES + round_up(queries, CACHE_LINE / sizeof(float));
}

static size_t staging_floats(const sluice_attention *a) { return a->indexer.heads ? SLUICE_KV_BLOCK * a->dim : 0; }

// Queries, scores, a segment's part and the merged one; and a head while it is rotated.
static size_t tile_floats(const sluice_attention *a, int queries) {
    return banded_floats(queries + 1, a->dim) + banded_floats(queries, SEGMENT) + 2 * part_floats(a, queries);
}

static int most_queries(const sluice_attention *a) {
    const int fitting = TILE_STEP * (int)(TILE_FLOATS / tile_floats(a, TILE_STEP));
    return min_int(min_int(max_int(fitting, TILE_STEP), MOST_QUERIES), group_size(a) * a->tokens);
}

size_t sluice_attend_scratch(sluice_attention a, int context) {
    size_t floats = staging_floats(&a) + tile_floats(&a, most_queries(&a));
    size_t picking = a.indexer.heads ? sluice_index_floats(&a.indexer, context) : 0;
    return round_up((floats > picking ? floats : picking) * sizeof(float), CACHE_LINE);
}

static bool splits(const sluice_attention *a, int threads) {
    return a->tokens == 1 && a->kv_heads % threads && group_size(a) == most_queries(a);
}

size_t sluice_parts_floats(sluice_attention a, int context, int threads) {
    if (!splits(&a, threads)) return 0;
    if (a.window) context = min_int(context, a.window + SEGMENT - 1);
    if (a.indexer.heads) context = min_int(context, picked_room(&a.indexer));
    const size_t segments = divide_up(a.sink, SEGMENT) + divide_up(context, SEGMENT);
    return segments * a.kv_heads * part_floats(&a, group_size(&a));
}

static banded take_banded(float **memory, int queries, int cols) {
    banded m = {*memory, (size_t)queries * BAND};
    *memory += banded_floats(queries, cols);
    return m;
}

static attention_part take_part(const sluice_attention *a, float **memory, int queries) {
    float *rest = *memory;
    *memory += part_floats(a, queries);
    banded mixed = take_banded(&rest, queries, value_dim(a));
    return (attention_part){mixed, rest, rest + queries * SUM_LANES};
}

typedef struct {
    sluice_machine m;
    const sluice_attention *a;
    bool sparse;     // each token has positions of its own, so a run is one token's queries, and not all of them
    int run, runs;   // queries that may share a tile, and such runs for each KV head
    int tile, tiles; // queries in a tile, and tiles in a run
} attend_job;

INLINE void prefetch_head(const sluice_attention *a, const float *head) {
    for (int at = 0; at < a->dim; at += CACHE_LINE / sizeof(float)) __builtin_prefetch(head + at);
}

static void store_task(const void *context, int head, int thread) {
    const attend_job *job = context;
    const sluice_attention *a = job->a;
    const sluice_kernels *kernels = job->m.kernels;
    float *key = thread_floats(&job->m, thread);
    for (int token = 0; token < a->tokens; token++) {
        size_t at = ((size_t)token * a->kv_heads + head) * a->dim;
        int position = a->start + token;
        if (token + AHEAD < a->tokens) {
            prefetch_head(a, a->k + at + AHEAD * a->kv_heads * a->dim);
            if (!a->latent) prefetch_head(a, a->v + at + AHEAD * a->kv_heads * a->dim);
        }
        kernels->rotate(&a->rotary, position, a->k + at, a->dim, key);
        kernels->store(key, a->dim, a->half, key_at(a, head, position), key_step(a));
        if (!a->latent) kernels->store(a->v + at, a->dim, a->half, value_at(a, head, position), 1);
    }
}

// Apart from the sink, a token sees the entries from this one,
static int first_seen(const sluice_attention *a, int token) {
    return a->window ? max_int(0, a->start + token + 1 - a->window) : 0;
}

// up to this.
static int end_seen(const attend_job *job, int token) {
    const int seen = job->a->start + token + 1;
    return job->sparse ? picked_count(&job->a->indexer, seen) : seen;
}

// Some consecutive queries of a KV head, and their working memory.
typedef struct {
    const attend_job *job;
    int kv_head, count;
    int tokens[MOST_QUERIES], heads[MOST_QUERIES]; // of each query
    int sink_segments, segments;                   // the sink's come first
    int origin;                                    // the entry at which the others start
    uint8_t *staging;
    banded q, scores;
    float *rotated, *rest;
} query_tile;

static void make_tile(query_tile *tile, const attend_job *job, int kv_head, int first, int count, int thread) {
    const sluice_attention *a = job->a;
    const int group = group_size(a);
    tile->job = job, tile->kv_head = kv_head, tile->count = count;
    for (int i = 0, token = first / group, member = first % group; i < count; i++) {
        tile->tokens[i] = token, tile->heads[i] = kv_head * group + member;
        if (++member == group) member = 0, token++;
    }
    tile->sink_segments = divide_up(a->sink, SEGMENT);
    tile->origin = first_seen(a, tile->tokens[0]) / SEGMENT * SEGMENT;
    tile->segments = tile->sink_segments + divide_up(end_seen(job, tile->tokens[count - 1]) - tile->origin, SEGMENT);
    tile->staging = (uint8_t *)thread_floats(&job->m, thread);
    tile->rest = (float *)tile->staging + staging_floats(a);
    tile->rotated = take_banded(&tile->rest, 1, a->dim).first;
    tile->q = take_banded(&tile->rest, count, a->dim);
    tile->scores = take_banded(&tile->rest, count, SEGMENT);
}

// A query's place among all of the job's.
static size_t place_of(const query_tile *tile, int query) {
    return (size_t)tile->tokens[query] * tile->job->a->heads + tile->heads[query];
}

static void rotate_queries(const query_tile *tile, bool for_sink) {
    const sluice_attention *a = tile->job->a;
    const sluice_kernels *kernels = tile->job->m.kernels;
    for (int i = 0; i < tile->count; i++) {
        const float *q = a->q + place_of(tile, i) * a->dim;
        if (i + AHEAD < tile->count) prefetch_head(a, a->q + place_of(tile, i + AHEAD) * a->dim);
        if (for_sink) kernels->rotate(&a->sink_rotary, a->sink_rotary.start, q, a->dim, tile->rotated);
        else kernels->rotate(&a->rotary, a->start + tile->tokens[i], q, a->dim, tile->rotated);
        for (int at = 0; at < a->dim; at += BAND) {
            const int width = min_int(BAND, a->dim - at);
            kernels->add_scaled(NULL, tile->rotated + at, a->scale * LOG2_E, cell(tile->q, i, at), width);
        }
    }
}

static int segment_start(const query_tile *tile, int index) {
    return index < tile->sink_segments ? index * SEGMENT : tile->origin + (index - tile->sink_segments) * SEGMENT;
}

// The first keys of a segment, or of the nearest one that there is.
static const uint8_t *keys_of(const query_tile *tile, int kv_head, int index) {
    return key_at(tile->job->a, kv_head, segment_start(tile, min_int(index, tile->segments - 1)));
}

typedef struct {
    int first, count;
} query_range;

// Fills the part for those queries that see any of the segment, and returns them.
static query_range attend_segment(const query_tile *tile, int index, const uint8_t *next, attention_part part) {
    const attend_job *job = tile->job;
    const sluice_attention *a = job->a;
    const int start = segment_start(tile, index);
    const bool in_sink = index < tile->sink_segments;
    int begins[MOST_QUERIES], ends[MOST_QUERIES], skipped = 0, count = 0;
    for (int i = 0; i < tile->count; i++) {
        const int begin = in_sink ? 0 : max_int(first_seen(a, tile->tokens[i]) - start, 0);
        const int end = min_int((in_sink ? a->sink : end_seen(job, tile->tokens[i])) - start, SEGMENT);
        if (end <= 0) skipped++;
        else if (begin < end) begins[count] = begin, ends[count++] = end;
    }
    const int *positions = job->sparse ? picked_by(&a->indexer, tile->tokens[0]) + start : NULL;
    job->m.kernels->attend(a, &(segment){tile->kv_head, count, start, positions, begins, ends, next,
                                         rows_from(tile->q, skipped), tile->scores, tile->staging,
                                         part_from(part, skipped)});
    return (query_range){skipped, count};
}

// Before any entry there is nothing, or a learned score that has no value.
static attention_part start_merging(query_tile *tile) {
    const sluice_attention *a = tile->job->a;
    const attention_part whole = take_part(a, &tile->rest, tile->count);
    memset(whole.mixed.first, 0, part_floats(a, tile->count) * sizeof(float));
    for (int i = 0; i < tile->count; i++) {
        whole.tops[i] = a->sinks ? a->sinks[tile->heads[i]] * LOG2_E : -FLT_MAX;
        whole.totals[i * SUM_LANES] = a->sinks ? 1 : 0;
    }
    return whole;
}

static void finish_merging(const query_tile *tile, attention_part whole) {
    const sluice_attention *a = tile->job->a;
    for (int i = 0; i < tile->count; i++) {
        const float inverse = 1.0f / total(whole.totals + i * SUM_LANES);
        float *out = a->out + place_of(tile, i) * value_dim(a);
        if (i + AHEAD < tile->count) prefetch_head(a, a->out + place_of(tile, i + AHEAD) * value_dim(a));
        for (int at = 0; at < value_dim(a); at += BAND) {
            const int width = min_int(BAND, value_dim(a) - at);
            tile->job->m.kernels->add_scaled(NULL, cell(whole.mixed, i, at), inverse, out + at, width);
        }
    }
}

static void tile_task(const void *context, int index, int thread) {
    const attend_job *job = context;
    const sluice_attention *a = job->a;
    const int kv_head = index / job->tiles / job->runs, within = index % job->tiles * job->tile;
    const int first = index / job->tiles % job->runs * job->run + within;
    const int next_head = (index + 1) / job->tiles / job->runs % a->kv_heads;
    query_tile tile;
    make_tile(&tile, job, kv_head, first, min_int(job->tile, job->run - within), thread);
    const attention_part whole = start_merging(&tile), part = take_part(a, &tile.rest, tile.count);
    for (int i = 0; i < tile.segments; i++) {
        if (i == 0 || i == tile.sink_segments) rotate_queries(&tile, i < tile.sink_segments);
        const uint8_t *next = i + 1 < tile.segments ? keys_of(&tile, kv_head, i + 1) : keys_of(&tile, next_head, 0);
        const query_range seen = attend_segment(&tile, i, next, part);
        job->m.kernels->merge(part_from(whole, seen.first), part_from(part, seen.first), seen.count, value_dim(a));
    }
    finish_merging(&tile, whole);
}

static attention_part lone_part(const sluice_attention *a, int index, int kv_head) {
    float *memory = a->parts + ((size_t)index * a->kv_heads + kv_head) * part_floats(a, group_size(a));
    return take_part(a, &memory, group_size(a));
}

// Tasks follow the order of memory: the heads of a page, and then the next page.
static void segment_task(const void *context, int task, int thread) {
    const attend_job *job = context;
    const sluice_attention *a = job->a;
    const int index = task / a->kv_heads, kv_head = task % a->kv_heads;
    query_tile tile;
    make_tile(&tile, job, kv_head, 0, job->run, thread);
    const uint8_t *next = keys_of(&tile, (task + 1) % a->kv_heads, (task + 1) / a->kv_heads);
    rotate_queries(&tile, index < tile.sink_segments);
    attend_segment(&tile, index, next, lone_part(a, index, kv_head));
}

static void merge_task(const void *context, int task, int thread) {
    const attend_job *job = context;
    const sluice_attention *a = job->a;
    const int kv_head = task / job->tiles, first = task % job->tiles * job->tile;
    query_tile tile;
    make_tile(&tile, job, kv_head, first, min_int(job->tile, job->run - first), thread);
    const attention_part whole = start_merging(&tile);
    for (int i = 0; i < tile.segments; i++) {
        job->m.kernels->merge(whole, part_from(lone_part(a, i, kv_head), first), tile.count, value_dim(a));
    }
    finish_merging(&tile, whole);
}

// Cuts each run into as few even tiles as leave every thread one.
static void cut_runs(attend_job *job, int step) {
    const int wanted = divide_up(job->m.thread_count, job->a->kv_heads * job->runs), most = most_queries(job->a);
    const int tiles = max_int(wanted, divide_up(job->run, most));
    job->tile = min_int(most, (int)round_up(divide_up(job->run, tiles), step));
    job->tiles = divide_up(job->run, job->tile);
}

void sluice_attend(sluice_machine m, sluice_attention a) {
    const int seen = a.start + a.tokens;
    attend_job job = {m, &a, .sparse = a.indexer.heads && picked_count(&a.indexer, seen) < seen};
    job.runs = job.sparse ? a.tokens : 1;
    job.run = group_size(&a) * a.tokens / job.runs;
    cut_runs(&job, job.run > 2 * TILE_STEP ? TILE_STEP : 2);

    sluice_parallel(m.threads, a.kv_heads, store_task, &job);
    if (a.indexer.heads) sluice_store_index(m, &a);
    if (job.sparse) sluice_pick(m, &a);
    query_tile lone;
    make_tile(&lone, &job, 0, 0, 1, 0);
    if (splits(&a, m.thread_count) && lone.segments > 1) {
        sluice_parallel(m.threads, lone.segments * a.kv_heads, segment_task, &job);
        sluice_parallel(m.threads, a.kv_heads * job.tiles, merge_task, &job);
    } else {
        sluice_parallel(m.threads, a.kv_heads * job.runs * job.tiles, tile_task, &job);
    }
}
