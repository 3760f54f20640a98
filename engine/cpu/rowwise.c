// Shares row-by-row operations out among the threads.
#include "kernels.h"

// Floats in a task. One token's rows are a single task, which runs on the calling thread.
enum { TASK_FLOATS = 1 << 13 };

typedef struct row_job row_job;
struct row_job {
    void (*apply)(const row_job *job, size_t first, size_t end);
    size_t rows, cols;
    const sluice_kernels *kernels;
    const float *x, *y;
    void *out;
    float factor;
    int terms;
    const sluice_matrix *w;
};

static size_t task_rows(const row_job *job) { return TASK_FLOATS / job->cols + 1; }

static void row_task(const void *context, int index, int thread) {
    (void)thread;
    const row_job *job = context;
    size_t first = index * task_rows(job), end = first + task_rows(job);
    job->apply(job, first, end < job->rows ? end : job->rows);
}

static void run_rows(sluice_machine m, row_job job) {
    job.kernels = m.kernels;
    sluice_parallel(m.threads, (int)((job.rows + task_rows(&job) - 1) / task_rows(&job)), row_task, &job);
}

static void quantize_rows(const row_job *job, size_t first, size_t end) {
    const sluice_matrix *w = job->w;
    size_t stride = sluice_quantized_bytes(w->cols, w->group);
    for (size_t r = first; r < end; r++) {
        job->kernels->quantize(job->x + r * job->cols, w->cols, w->bits, w->group, (uint8_t *)job->out + r * stride);
    }
}

void sluice_quantize(sluice_machine m, sluice_matrix w, const float *x, int tokens, uint8_t *rows) {
    run_rows(m, (row_job){quantize_rows, tokens, w.cols, .x = x, .out = rows, .w = &w});
}

static void swiglu_rows(const row_job *job, size_t first, size_t end) {
    job->kernels->swiglu(job->x + first, job->y + first, (float *)job->out + first, end - first);
}

void sluice_swiglu(sluice_machine m, const float *gate, const float *up, float *out, size_t count) {
    run_rows(m, (row_job){swiglu_rows, count, 1, .x = gate, .y = up, .out = out});
}

static void norm_rows(const row_job *job, size_t first, size_t end) {
    for (size_t at = first * job->cols; at < end * job->cols; at += job->cols) {
        job->kernels->rms_norm(job->x + at, job->y, job->factor, (float *)job->out + at, (int)job->cols);
    }
}

void sluice_rms_norm(sluice_machine m, const float *x, const float *gain, float epsilon, float *out, int rows,
                     int cols) {
    run_rows(m, (row_job){norm_rows, rows, cols, .x = x, .y = gain, .out = out, .factor = epsilon});
}

static void add_rows(const row_job *job, size_t first, size_t end) {
    const float *x = job->x ? job->x + first : NULL;
    job->kernels->add_scaled(x, job->y + first, job->factor, (float *)job->out + first, end - first);
}

void sluice_add_scaled(sluice_machine m, const float *x, const float *y, float factor, float *out, size_t count) {
    run_rows(m, (row_job){add_rows, count, 1, .x = x, .y = y, .out = out, .factor = factor});
}

static void sum_rows(const row_job *job, size_t first, size_t end) {
    for (size_t r = first; r < end; r++) {
        float *out = (float *)job->out + r * job->cols;
        for (size_t term = r * job->terms, j = 0; j < (size_t)job->terms; term++, j++) {
            job->kernels->add_scaled(j ? out : NULL, job->x + term * job->cols, job->y[term], out, job->cols);
        }
    }
}

void sluice_weighted_sum(sluice_machine m, const float *terms, const float *weights, int k, float *out, int rows,
                         int cols) {
    run_rows(m, (row_job){sum_rows, rows, cols, .x = terms, .y = weights, .out = out, .terms = k});
}
