// Shares matrix products out among the threads.
#include "kernels.h"

// Multiplications in a task: some microseconds' worth, so that threads finish together.
enum { TASK_WORK = 1 << 16 };

size_t sluice_operand_bytes(sluice_matrix w) {
    if (takes_floats(&w)) return w.cols * sizeof(float);
    return round_up(w.cols + w.cols / w.group * sizeof(group_summary), CACHE_LINE);
}

// The largest need is a panel of floats with mxfp8's scales. 48 more columns cover what transposing overshoots.
size_t sluice_multiply_scratch(int cols) { return ((size_t)cols + cols / 32 + 48) * ROW_TILE * sizeof(float); }

sluice_matrix sluice_rows(sluice_matrix w, int first, int count) {
    w.weights += first * row_bytes(&w);
    w.rows = count;
    if (w.scales) w.scales += first * scale_row_bytes(&w);
    if (w.biases) w.biases += first * scale_row_bytes(&w);
    return w;
}

// How a product is cut into tasks.
typedef struct {
    int first_task, end_task, task_rows;
} product_plan;

typedef struct {
    sluice_machine m;
    const sluice_product *products;
    const product_plan *plans;
    int tasks;
} multiply_job;

// A product's last task takes the rows left over, so that it has a whole tile to overlap.
static int end_row(const sluice_product *p, product_plan plan, int task) {
    return task + 1 == plan.end_task ? p->w.rows : (task + 1 - plan.first_task) * plan.task_rows;
}

static sluice_matrix task_weights(const sluice_product *p, product_plan plan, int task) {
    const int first = (task - plan.first_task) * plan.task_rows;
    return sluice_rows(p->w, first, end_row(p, plan, task) - first);
}

static void multiply_task(const void *context, int task, int thread) {
    const multiply_job *job = context;
    const sluice_product *p = job->products;
    const product_plan *plan = job->plans;
    while (task >= plan->end_task) p++, plan++;
    const int first = (task - plan->first_task) * plan->task_rows, last = end_row(p, *plan, task);
    const int next = sluice_likely_next(job->m.threads, job->tasks, task, thread);
    const int onward = (next >= plan->end_task) - (next < plan->first_task);
    const sluice_matrix following = task_weights(p + onward, plan[onward], next);
    job->m.kernels->multiply(p, first, last, &following, job->m.scratch + thread * job->m.scratch_stride);
    for (int t = 0; p->bias && t < p->tokens; t++) {
        for (int row = first; row < last; row++) p->out[t][row] += element(p->bias, row, p->bias_dtype);
    }
}

void sluice_multiply(sluice_machine m, const sluice_product *products, int count) {
    product_plan plans[count];
    int tasks = 0;
    for (int i = 0; i < count; i++) {
        const sluice_product *p = products + i;
        const int rows = (int)round_up(divide_up(divide_up(TASK_WORK, p->w.cols), p->tokens), ROW_TILE);
        plans[i] = (product_plan){tasks, tasks + max_int(p->w.rows / rows, 1), rows};
        tasks = plans[i].end_task;
    }
    sluice_parallel(m.threads, tasks, multiply_task, &(multiply_job){m, products, plans, tasks});
}
