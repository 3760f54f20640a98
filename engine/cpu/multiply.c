// Shares matrix products out among the threads.
#include "kernels.h"

// Multiplications in a task: some microseconds' worth, so that threads finish together.
enum { TASK_WORK = 1 << 16 };

size_t sluice_operand_bytes(sluice_matrix w) {
    if (takes_floats(&w)) return w.cols * sizeof(float);
    return round_up(w.cols + w.cols / w.group * sizeof(group_summary), CACHE_LINE);
}

// The largest need is a panel of floats with mxfp8's scales. Sixteen more columns cover what transposing overshoots.
size_t sluice_multiply_scratch(int cols) { return ((size_t)cols + cols / 32 + 16) * ROW_TILE * sizeof(float); }

sluice_matrix sluice_rows(sluice_matrix w, int first, int count) {
    w.weights += first * row_bytes(&w);
    w.rows = count;
    if (!w.bits) return w;
    size_t skipped = (size_t)first * (w.cols / w.group) * (w.mode == SLUICE_AFFINE ? dtype_size(w.dtype) : 1);
    w.scales += skipped;
    if (w.biases) w.biases += skipped;
    return w;
}

typedef struct {
    sluice_machine m;
    const sluice_product *products;
    const int *ends; // one past each product's last task
} multiply_job;

static int task_rows(const sluice_product *p) {
    return (int)round_up(TASK_WORK / ((size_t)p->w.cols * p->tokens + 1) + 1, ROW_TILE);
}

// A product's last task takes the rows left over, so that it has a whole tile to overlap.
static void multiply_task(const void *context, int index, int thread) {
    const multiply_job *job = context;
    int which = 0;
    while (index >= job->ends[which]) which++;
    const sluice_product *p = job->products + which;
    int first = (index - (which ? job->ends[which - 1] : 0)) * task_rows(p);
    int last = index + 1 == job->ends[which] ? p->w.rows : first + task_rows(p);
    job->m.kernels->multiply(p, first, last, job->m.scratch + thread * job->m.scratch_stride);
    for (int t = 0; p->bias && t < p->tokens; t++) {
        for (int row = first; row < last; row++) p->out[t][row] += element(p->bias, row, p->bias_dtype);
    }
}

void sluice_multiply(sluice_machine m, const sluice_product *products, int count) {
    int ends[count], tasks = 0;
    for (int i = 0; i < count; i++) {
        int whole = products[i].w.rows / task_rows(products + i);
        ends[i] = tasks += whole ? whole : 1;
    }
    sluice_parallel(m.threads, tasks, multiply_task, &(multiply_job){m, products, ends});
}
