// Asks memory for the next task's weights while this task's are multiplied. See simd.h.
//
// Asking for much at once would stall, so the requests are spread evenly over the task. They go down a few runs side by
// side, because a core's own prefetcher fetches more for several runs than for one.

enum {
    ROUND_LINES = LANES * sizeof(vu) / CACHE_LINE, // in a vector of each of LANES rows
    RUNS = ROUND_LINES < 8 ? ROUND_LINES : 8,
    RUN_LINES = ROUND_LINES / RUNS,
};

// A round asks for ROUND_LINES of the weights, and for a line of their scales and one of their biases.
typedef struct {
    const uint8_t *weights, *scales;
    size_t run_bytes, step, scale_step;
    ptrdiff_t to_biases;
    int owed; // bytes, which are asked for once they make a round
} weights_ahead;

// Spreads a matrix over this many rounds.
INLINE weights_ahead plan_ahead(const sluice_matrix *w, int rounds) {
    const int run_bytes = w->rows * row_bytes(w) / RUNS, scale_bytes = w->rows * scale_row_bytes(w);
    return (weights_ahead){
        .weights = w->weights,
        .scales = w->bits ? w->scales : w->weights,
        .run_bytes = run_bytes,
        .step = min_int(divide_up(run_bytes, rounds), RUN_LINES * CACHE_LINE),
        .scale_step = divide_up(scale_bytes, rounds),
        .to_biases = w->biases ? w->biases - w->scales : 0,
    };
}

// The line goes to the second cache, since a task's weights outgrow the first.
INLINE void ask(const uint8_t *line) { __builtin_prefetch(line, 0, 2); }

// Takes one of a round's equal parts.
INLINE void ask_ahead(weights_ahead *ahead, const int part, const int parts) {
    const int runs = RUNS / parts;
    const uint8_t *run = ahead->weights + part * runs * ahead->run_bytes;
    UNROLL for (int i = 0; i < runs; i++, run += ahead->run_bytes) {
        __asm__("" : "+r"(run)); // or the compiler keeps a pointer for each line
        UNROLL for (int line = 0; line < RUN_LINES; line++) ask(run + line * CACHE_LINE);
    }
    if (part + 1 < parts) return;
    ask(ahead->scales);
    ask(ahead->scales + ahead->to_biases);
    ahead->weights += ahead->step;
    ahead->scales += ahead->scale_step;
}

INLINE void ask_for_bytes(weights_ahead *ahead, int bytes) {
    for (ahead->owed += bytes; ahead->owed > 0; ahead->owed -= ROUND_LINES * CACHE_LINE) ask_ahead(ahead, 0, 1);
}
