// Measures how fast this machine reads. Each probe tries several ways and prints the best as JSON, so that a limit is
// not understated.
//
//   limits memory THREADS
//   limits disk THREADS RECORD_BYTES FILE...      whole records at random, past the page cache
//
// A virtual disk does its work on the host's cores, which may be the machine's own. So `disk` also reads beside THREADS
// threads of arithmetic, and prints that rate and the share of their work that they lose.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, MAX_THREADS = 256, MAX_DEPTH = 32 };
static const size_t MEMORY_BYTES = 1 << 30; // far more than any cache

static void require(bool condition, const char *what) {
    if (condition) return;
    perror(what);
    exit(1);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static char *touched_memory(size_t size) {
    void *memory;
    require(posix_memalign(&memory, HUGE_PAGE, size) == 0, "allocating");
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE);
#endif
    return memset(memory, 1, size);
}

typedef struct {
    void *(*work)(void *);
    char *memory;
    size_t size;       // of the memory: a thread's share, or one record
    int streams;       // memory: places that are read side by side
    int ahead;         // memory: bytes to prefetch ahead, or 0
    const int *files;  // disk
    int file_count;    // disk
    double until;      // disk and arithmetic
    uint64_t state;    // a result that keeps the work alive, or the disk's random state
    size_t bytes_read, steps;
} job;

// Bytes a second over all the threads.
static double rate(job *jobs, int count) {
    pthread_t threads[MAX_THREADS + MAX_DEPTH];
    double began = now(), total = 0;
    for (int i = 0; i < count; i++) {
        require(pthread_create(&threads[i], NULL, jobs[i].work, &jobs[i]) == 0, "starting a thread");
    }
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        total += jobs[i].bytes_read;
    }
    return total / (now() - began);
}

// One word of a cache line brings all of it from memory, and leaves the core the most room for misses in flight.
static void *read_memory(void *argument) {
    enum { LINE = 64, STAGGER = 17 * LINE }; // so that the streams do not share cache sets
    job *j = argument;
    size_t length = (j->size - j->ahead) / j->streams / LINE * LINE - STAGGER;
    uint64_t sum = 0;
    for (size_t at = 0; at < length; at += LINE) {
        for (int stream = 0; stream < j->streams; stream++) {
            const char *line = j->memory + stream * length + at;
            if (j->ahead) __builtin_prefetch(line + j->ahead, 0, 2);
            sum += *(const uint64_t *)line;
        }
    }
    j->state = sum;
    j->bytes_read = length * j->streams;
    return NULL;
}

static void probe_memory(int threads) {
    static const int aheads[] = {0, 1024, 4096};
    char *memory = touched_memory(MEMORY_BYTES);
    size_t share = MEMORY_BYTES / threads / HUGE_PAGE * HUGE_PAGE;
    job jobs[MAX_THREADS];
    double best = 0;
    int best_streams = 0;
    for (int repeat = 0; repeat < 2; repeat++) {
        for (int streams = 1; streams <= 16; streams *= 2) {
            for (size_t a = 0; a < sizeof aheads / sizeof *aheads; a++) {
                for (int i = 0; i < threads; i++) {
                    jobs[i] = (job){read_memory, .memory = memory + i * share, .size = share, .streams = streams,
                                    .ahead = aheads[a]};
                }
                double measured = rate(jobs, threads);
                if (measured > best) best = measured, best_streams = streams;
            }
        }
    }
    printf("{\"rate\": %.0f, \"streams\": %d}\n", best, best_streams);
}

static size_t random_below(job *j, size_t limit) {
    j->state = j->state * 6364136223846793005u + 1442695040888963407u;
    return (j->state >> 33) % limit;
}

static void *read_records(void *argument) {
    job *j = argument;
    for (; now() < j->until; j->bytes_read += j->size) {
        int file = j->files[random_below(j, j->file_count)];
        off_t offset = random_below(j, lseek(file, 0, SEEK_END) / j->size) * j->size;
        require(pread(file, j->memory, j->size, offset) == (ssize_t)j->size, "reading a record");
    }
    return NULL;
}

static int open_uncached(const char *path) {
#ifdef O_DIRECT
    int file = open(path, O_RDONLY | O_DIRECT);
    require(file >= 0, path);
#else
    int file = open(path, O_RDONLY);
    require(file >= 0 && fcntl(file, F_NOCACHE, 1) == 0, path);
#endif
    return file;
}

static void *compute(void *argument) {
    job *j = argument;
    uint64_t x = 1;
    for (; now() < j->until; j->steps++) {
        for (int i = 0; i < 20000; i++) x = x * x + 3;
    }
    j->state = x;
    return NULL;
}

// Runs `depth` copies of a reader beside `threads` of arithmetic for half a second, and counts the latter's steps.
static double read_beside(job reader, int depth, int threads, double *steps) {
    job jobs[MAX_DEPTH + MAX_THREADS];
    reader.until = now() + 0.5;
    for (int i = 0; i < depth; i++) {
        jobs[i] = reader;
        jobs[i].memory += i * reader.size;
        jobs[i].state = (uint64_t)(reader.until * 1e6) * MAX_DEPTH + i;
    }
    for (int i = 0; i < threads; i++) jobs[depth + i] = (job){compute, .until = reader.until};
    double measured = rate(jobs, depth + threads);
    for (int i = 0; i < threads; i++) *steps += jobs[depth + i].steps;
    return measured;
}

static void probe_disk(int threads, size_t record, char **paths, int file_count) {
    int *files = calloc(file_count, sizeof *files);
    for (int i = 0; i < file_count; i++) files[i] = open_uncached(paths[i]);
    job reader = {read_records, .memory = touched_memory(MAX_DEPTH * record), .size = record, .files = files,
                  .file_count = file_count};
    double best = 0, alone = 0, beside = 0;
    int best_depth = 0;
    for (int depth = 1; depth <= MAX_DEPTH; depth *= 2) {
        double measured = read_beside(reader, depth, 0, NULL);
        if (measured > best) best = measured, best_depth = depth;
    }
    read_beside(reader, 0, threads, &alone);
    double busy = read_beside(reader, best_depth, threads, &beside);
    printf("{\"rate\": %.0f, \"depth\": %d, \"busy_rate\": %.0f, \"work_lost\": %.3f}\n", best, best_depth, busy,
           beside < alone ? 1 - beside / alone : 0);
}

int main(int count, char **args) {
    int threads = count > 2 ? atoi(args[2]) : 0;
    bool valid = threads > 0 && threads <= MAX_THREADS;
    if (valid && count == 3 && strcmp(args[1], "memory") == 0) {
        probe_memory(threads);
    } else if (valid && count > 4 && strcmp(args[1], "disk") == 0 && atol(args[3]) > 0) {
        probe_disk(threads, atol(args[3]), args + 4, count - 4);
    } else {
        fputs("the usage is at the top of build/bench/limits.c\n", stderr);
        return 1;
    }
}
