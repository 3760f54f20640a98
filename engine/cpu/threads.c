// A thread pool for jobs that last microseconds.
//
// Each thread has its own run of consecutive tasks, so that it streams through memory, and when that is done takes
// from the far end of the others' runs, which leaves what their owners have fetched to them. A job ends when its tasks
// have, not when every thread has looked in: a thread that lost its core to a disk read holds up nothing that it has
// not started.
#define _DEFAULT_SOURCE // for clock_gettime
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "kernels.h"

enum {
    SPINS = 512, // some microseconds, after which a waiting thread offers its core

    // Longer than the gap between two jobs or two tokens. A longer wait is for the disk, and the reads go faster on a
    // core that is idle than on one that is offered.
    AWAKE_NANOSECONDS = 250 * 1000,
};

typedef struct {
    // The end of the run in the high half, its next task in the low. One word, so that a claim that lands in the next
    // job is a valid claim on that job.
    _Alignas(2 * CACHE_LINE) _Atomic uint64_t run;
    sluice_threads *pool;
    pthread_t id;
} member;

struct sluice_threads {
    // Written before the runs are, and unchanged while any task is unfinished.
    sluice_task task;
    const void *context;
    int count;

    _Alignas(2 * CACHE_LINE) atomic_int unfinished;
    _Alignas(2 * CACHE_LINE) atomic_uint job; // counts the jobs posted
    atomic_int sleepers;
    atomic_bool stopping;
    pthread_mutex_t sleep_lock;
    pthread_cond_t posted;
    member members[];
};

static void pause_briefly(int attempt) {
    if (attempt >= SPINS) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool has_task(uint64_t run) { return (uint32_t)run < run >> 32; }

// These two return a task, or -1 if the run is empty.

static int take_first(_Atomic uint64_t *run) {
    if (!has_task(atomic_load_explicit(run, memory_order_relaxed))) return -1;
    const uint64_t claim = atomic_fetch_add(run, 1);
    return has_task(claim) ? (int)(uint32_t)claim : -1;
}

static int take_last(_Atomic uint64_t *run) {
    uint64_t seen = atomic_load_explicit(run, memory_order_relaxed);
    while (has_task(seen)) {
        if (atomic_compare_exchange_weak(run, &seen, seen - (UINT64_C(1) << 32))) return (int)(seen >> 32) - 1;
    }
    return -1;
}

static void work(sluice_threads *pool, int thread) {
    int done = 0;
    for (int i = 0; i < pool->count; i++) {
        _Atomic uint64_t *run = &pool->members[(thread + i) % pool->count].run;
        for (int task; (task = i ? take_last(run) : take_first(run)) >= 0; done++) {
            pool->task(pool->context, task, thread);
        }
    }
    if (done) atomic_fetch_sub(&pool->unfinished, done);
}

static int run_start(const sluice_threads *pool, int count, int thread) {
    return (int)((uint64_t)count * thread / pool->count);
}

int sluice_likely_next(const sluice_threads *pool, int count, int task, int thread) {
    const int end = run_start(pool, count, thread + 1);
    if (task >= end || task < run_start(pool, count, thread)) return max_int(task - 1, 0);
    return min_int(task + 1, end - 1);
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void await_job(sluice_threads *pool, unsigned seen) {
    const int64_t bedtime = nanoseconds() + AWAKE_NANOSECONDS;
    for (int attempt = 0; attempt < SPINS || nanoseconds() < bedtime; attempt++) {
        if (atomic_load(&pool->job) != seen) return;
        pause_briefly(attempt);
    }
    pthread_mutex_lock(&pool->sleep_lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->job) == seen) pthread_cond_wait(&pool->posted, &pool->sleep_lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->sleep_lock);
}

static void post_job(sluice_threads *pool) {
    atomic_fetch_add(&pool->job, 1);
    if (atomic_load(&pool->sleepers) == 0) return;
    pthread_mutex_lock(&pool->sleep_lock);
    pthread_cond_broadcast(&pool->posted);
    pthread_mutex_unlock(&pool->sleep_lock);
}

static void *serve(void *argument) {
    member *self = argument;
    sluice_threads *pool = self->pool;
    for (;;) {
        unsigned seen = atomic_load(&pool->job);
        if (atomic_load(&pool->stopping)) return NULL;
        work(pool, (int)(self - pool->members));
        await_job(pool, seen);
    }
}

void sluice_parallel(sluice_threads *pool, int count, sluice_task task, const void *context) {
    if (count == 1 || pool->count == 1) {
        for (int i = 0; i < count; i++) task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    atomic_store(&pool->unfinished, count);
    for (int i = 0; i < pool->count; i++) {
        uint64_t first = run_start(pool, count, i), end = run_start(pool, count, i + 1);
        atomic_store_explicit(&pool->members[i].run, end << 32 | first, memory_order_release);
    }
    post_job(pool);
    work(pool, 0);
    for (int attempt = 0; atomic_load(&pool->unfinished) > 0; attempt += attempt < SPINS) pause_briefly(attempt);
}

static void stop(sluice_threads *pool, int started) {
    atomic_store(&pool->stopping, true);
    post_job(pool);
    for (int i = 1; i < started; i++) pthread_join(pool->members[i].id, NULL);
    pthread_cond_destroy(&pool->posted);
    pthread_mutex_destroy(&pool->sleep_lock);
    free(pool);
}

void sluice_threads_stop(sluice_threads *pool) { stop(pool, pool->count); }

sluice_threads *sluice_threads_start(int count) {
    size_t bytes = sizeof(sluice_threads) + count * sizeof(member);
    sluice_threads *pool = aligned_alloc(_Alignof(sluice_threads), bytes);
    if (pool == NULL) return NULL;
    memset(pool, 0, bytes);
    pool->count = count;
    pthread_mutex_init(&pool->sleep_lock, NULL);
    pthread_cond_init(&pool->posted, NULL);
    for (int i = 1; i < count; i++) {
        pool->members[i].pool = pool;
        if (pthread_create(&pool->members[i].id, NULL, serve, &pool->members[i]) != 0) {
            stop(pool, i);
            return NULL;
        }
    }
    return pool;
}
