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
    size_t x_stride, out_stride;
    const int32_t *indices;
    const sluice_matrix *w;
    sluice_gating gating;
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
    size_t stride = sluice_operand_bytes(*job->w);
    for (size_t r = first; r < end; r++) {
        job->kernels->quantize(job->x + r * job->cols, job->w, (uint8_t *)job->out + r * stride);
    }
}

void sluice_prepare(sluice_machine m, sluice_matrix w, const float *x, int tokens, uint8_t *rows) {
    if (takes_floats(&w)) memcpy(rows, x, tokens * sluice_operand_bytes(w));
    else run_rows(m, (row_job){quantize_rows, tokens, w.cols, .x = x, .out = rows, .w = &w});
}

static void gate_rows(const row_job *job, size_t first, size_t end) {
    const float *up = job->y ? job->y + first : NULL;
    job->kernels->gate(job->gating, job->x + first, up, (float *)job->out + first, end - first);
}

void sluice_gate(sluice_machine m, sluice_gating gating, const float *gate, const float *up, float *out, size_t count) {
    run_rows(m, (row_job){gate_rows, count, 1, .x = gate, .y = up, .out = out, .gating = gating});
}

static void add_vector_rows(const row_job *job, size_t first, size_t end) {
    for (size_t at = first * job->cols; at < end * job->cols; at += job->cols) {
        job->kernels->add_scaled(job->x + at, job->y, 1, (float *)job->out + at, job->cols);
    }
}

void sluice_add_vector(sluice_machine m, const float *x, const float *vector, float *out, int rows, int cols) {
    run_rows(m, (row_job){add_vector_rows, rows, cols, .x = x, .y = vector, .out = out});
}

static void scale_columns(const row_job *job, size_t first, size_t end) {
    for (size_t at = first * job->cols; at < end * job->cols; at += job->cols) {
        job->kernels->multiply_each(job->x + at, job->y, (float *)job->out + at, job->cols);
    }
}

void sluice_scale_columns(sluice_machine m, const float *x, const float *vector, float *out, int rows, int cols) {
    run_rows(m, (row_job){scale_columns, rows, cols, .x = x, .y = vector, .out = out});
}

static void scale_rows(const row_job *job, size_t first, size_t end) {
    float *out = job->out;
    if (job->cols == 1) {
        job->kernels->multiply_each(job->x + first, job->y + first, out + first, end - first);
        return;
    }
    for (size_t r = first; r < end; r++) {
        job->kernels->add_scaled(NULL, job->x + r * job->cols, job->y[r], out + r * job->cols, job->cols);
    }
}

void sluice_scale_rows(sluice_machine m, const float *x, const float *factors, float *out, size_t rows, int cols) {
    run_rows(m, (row_job){scale_rows, rows, cols, .x = x, .y = factors, .out = out});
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
            float weight = job->y ? job->y[term] : 1;
            job->kernels->add_scaled(j ? out : NULL, job->x + term * job->cols, weight, out, job->cols);
        }
    }
}

void sluice_weighted_sum(sluice_machine m, const float *terms, const float *weights, int k, float *out, int rows,
                         int cols) {
    run_rows(m, (row_job){sum_rows, rows, cols, .x = terms, .y = weights, .out = out, .terms = k});
}

static void read_rows(const row_job *job, size_t first, size_t end) {
    for (size_t r = first; r < end; r++) sluice_read_row(*job->w, job->indices[r], (float *)job->out + r * job->cols);
}

void sluice_read_rows(sluice_machine m, sluice_matrix w, const int32_t *rows, int count, float *out) {
    run_rows(m, (row_job){read_rows, count, w.cols, .indices = rows, .out = out, .w = &w});
}

static void copy_rows(const row_job *job, size_t first, size_t end) {
    for (size_t r = first; r < end; r++) {
        memcpy((float *)job->out + r * job->out_stride, job->x + r * job->x_stride, job->cols * sizeof(float));
    }
}

void sluice_copy_rows(sluice_machine m, const float *x, size_t x_stride, float *out, size_t out_stride, size_t rows,
                      int cols) {
    run_rows(m, (row_job){copy_rows, rows, cols, .x = x, .out = out, .x_stride = x_stride, .out_stride = out_stride});
}

void sluice_fill_rotary(sluice_machine m, sluice_rotary r, const float *frequencies, float amplitude, int positions,
                        int rounded) {
    for (int i = 0; i < positions; i++) m.kernels->fill_rotary(&r, r.start + i, i < rounded, frequencies, amplitude);
}

enum { ROUTE_ROWS = 16 }; // in a task

typedef struct {
    sluice_machine m;
    const sluice_routing *r;
} route_job;

size_t sluice_route_scratch(int experts) { return round_up(2 * experts * sizeof(float), CACHE_LINE); }

static void route_task(const void *context, int index, int thread) {
    const route_job *job = context;
    for (int row = index * ROUTE_ROWS; row < min_int((index + 1) * ROUTE_ROWS, job->r->rows); row++) {
        job->m.kernels->route(job->r, row, thread_floats(&job->m, thread));
    }
}

void sluice_route(sluice_machine m, sluice_routing r) {
    sluice_parallel(m.threads, divide_up(r.rows, ROUTE_ROWS), route_task, &(route_job){m, &r});
}
