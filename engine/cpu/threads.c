// A thread pool for jobs that last microseconds.
//
// Each thread has its own run of consecutive tasks, so that it streams through memory, and takes from the others' runs
// when its own is done. A job ends when its tasks have, not when every thread has looked in: a thread that lost its
// core to a disk read holds up nothing that it has not started.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels.h"

enum {
    SPINS = 512,   // some tens of microseconds: the gap between two operations
    YIELDS = 2048, // about a millisecond: the gap between two tokens; meanwhile a reader may have the core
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

static void work(sluice_threads *pool, int thread) {
    int done = 0;
    for (int i = 0; i < pool->count; i++) {
        _Atomic uint64_t *run = &pool->members[(thread + i) % pool->count].run;
        while (has_task(atomic_load_explicit(run, memory_order_relaxed))) {
            uint64_t claim = atomic_fetch_add(run, 1);
            if (!has_task(claim)) break;
            pool->task(pool->context, (int)(uint32_t)claim, thread);
            done++;
        }
    }
    if (done) atomic_fetch_sub(&pool->unfinished, done);
}

static void await_job(sluice_threads *pool, unsigned seen) {
    for (int attempt = 0; attempt < SPINS + YIELDS; attempt++) {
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
        uint64_t first = (uint64_t)count * i / pool->count, end = (uint64_t)count * (i + 1) / pool->count;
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
