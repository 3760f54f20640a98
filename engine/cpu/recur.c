// Shares the convolution and the delta rule out among the threads. A task takes its part of the state through all the
// tokens, so that it stays in the cache.
#include "kernels.h"

size_t sluice_convolve_scratch(int taps) { return (size_t)taps * CHANNEL_TILE * sizeof(float); }

typedef struct {
    sluice_machine m;
    const sluice_convolution *c;
} convolve_job;

static void convolve_task(const void *context, int index, int thread) {
    const convolve_job *job = context;
    const sluice_convolution *c = job->c;
    const int first = index * CHANNEL_TILE, count = min_int(CHANNEL_TILE, c->channels - first);
    job->m.kernels->convolve(c, first, count, thread_floats(&job->m, thread));
    for (int row = 0; row < remembered(c); row++) {
        const float *from = convolution_input(c, c->tokens - remembered(c) + row);
        memcpy(c->history + (size_t)row * c->channels + first, from + first, count * sizeof(float));
    }
}

void sluice_convolve(sluice_machine m, sluice_convolution c) {
    sluice_parallel(m.threads, (c.channels + CHANNEL_TILE - 1) / CHANNEL_TILE, convolve_task, &(convolve_job){m, &c});
}

static int strips(const sluice_delta *d) { return (d->value_dim + STRIP - 1) / STRIP; }

size_t sluice_delta_bytes(sluice_delta d) {
    return (size_t)d.value_heads * strips(&d) * d.key_dim * STRIP * sizeof(float);
}

size_t sluice_delta_floats(sluice_delta d) { return (size_t)d.tokens * 2 * (d.key_heads * d.key_dim + d.value_heads); }

// [tokens][a query, then a key]
static float *queries_and_keys(const sluice_delta *d, int key_head) {
    return d->prepared + (size_t)key_head * d->tokens * 2 * d->key_dim;
}

static delta_rates *rates(const sluice_delta *d, int value_head) {
    return (delta_rates *)queries_and_keys(d, d->key_heads) + (size_t)value_head * d->tokens;
}

static size_t qkv_cols(const sluice_delta *d) { return 2 * d->key_heads * d->key_dim + d->value_heads * d->value_dim; }

typedef struct {
    sluice_machine m;
    const sluice_delta *d;
} delta_job;

static void set_length(const sluice_kernels *kernels, const float *x, int dim, float length, float *out) {
    kernels->rms_norm(x, NULL, 1e-6f / (float)dim, out, dim);
    kernels->add_scaled(NULL, out, length / sqrtf((float)dim), out, dim);
}

static float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

static void prepare_task(const void *context, int head, int thread) {
    (void)thread;
    const delta_job *job = context;
    const sluice_delta *d = job->d;
    const int dim = d->key_dim, group = d->value_heads / d->key_heads;
    for (int token = 0; token < d->tokens; token++) {
        const float *q = d->qkv + token * qkv_cols(d) + head * dim;
        float *out = queries_and_keys(d, head) + token * 2 * dim;
        for (int at = 0; at < dim && token + 2 < d->tokens; at += CACHE_LINE / sizeof(float)) {
            __builtin_prefetch(q + 2 * qkv_cols(d) + at);
            __builtin_prefetch(q + 2 * qkv_cols(d) + d->key_heads * dim + at);
        }
        set_length(job->m.kernels, q, dim, 1 / sqrtf((float)dim), out);
        set_length(job->m.kernels, q + d->key_heads * dim, dim, 1, out + dim);
        for (int h = head * group; h < (head + 1) * group; h++) {
            size_t at = (size_t)token * d->value_heads + h;
            float fading = expf(d->log_rate[h]) * softplus(d->time[at] + d->time_bias[h]);
            // Beyond e^-40 nothing is left of the state but slow subnormals.
            rates(d, h)[token] = (delta_rates){fading > 40 ? 0 : expf(-fading), 1 / (1 + expf(-d->strength[at]))};
        }
    }
}

static void strip_task(const void *context, int index, int thread) {
    (void)thread;
    const delta_job *job = context;
    const sluice_delta *d = job->d;
    const int head = index / strips(d), within = index % strips(d) * STRIP, column = head * d->value_dim + within;
    job->m.kernels->recur(&(delta_strip){
        .tokens = d->tokens,
        .key_dim = d->key_dim,
        .width = min_int(STRIP, d->value_dim - within),
        .state = d->state + (size_t)index * d->key_dim * STRIP,
        .qk = queries_and_keys(d, head / (d->value_heads / d->key_heads)),
        .rates = rates(d, head),
        .v = d->qkv + 2 * d->key_heads * d->key_dim + column,
        .v_stride = qkv_cols(d),
        .out = d->out + column,
        .out_stride = (size_t)d->value_heads * d->value_dim,
    });
}

void sluice_recur(sluice_machine m, sluice_delta d) {
    delta_job job = {m, &d};
    sluice_parallel(m.threads, d.key_heads, prepare_task, &job);
    sluice_parallel(m.threads, d.value_heads * strips(&d), strip_task, &job);
}
