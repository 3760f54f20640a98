// The unit of attention: some queries that share a KV head, over at most one page of entries.
//
// Each segment has a softmax of its own, and a query's parts are then merged in order. Segments start where pages do,
// or at those indices of a list of picked positions, so they are the same in any batch, and any thread may take one.
//
// A key is rotated once, to its position in the text. Within a window that is as good as its position in the cache,
// since only differences count. For the sink's keys, a query is rotated to the cache's last position instead.
#ifndef SLUICE_SEGMENT_H
#define SLUICE_SEGMENT_H

enum { SEGMENT = SLUICE_KV_PAGE, BAND = SLUICE_KV_BLOCK };

// A row for each query, stored as [cols / BAND][queries][BAND], so that a kernel finds all its rows from one address.
typedef struct {
    float *first;
    size_t stride; // floats from one band to the next
} banded;

// What some entries give each query. A weight is 2^(score - top).
typedef struct {
    banded mixed;  // the sum of weighted values
    float *totals; // [queries][SUM_LANES]: the sum of weights, in chains
    float *tops;   // [queries]
} attention_part;

// Query i sees entries [begins[i], ends[i]), which is never empty. Neither bound falls from one query to the next.
typedef struct {
    int kv_head, count;
    int first;            // the position of entry 0,
    const int *positions; // or those of all, if they are picked
    const int *begins, *ends;
    const uint8_t *next; // the keys that this thread probably reads next
    banded q;            // rotated, and scaled so that scores are in bits
    banded scores;       // working memory
    uint8_t *staging;    // with positions: room for a block of keys or values
    attention_part part; // the result
} segment;

INLINE float *cell(banded m, int query, int col) { return m.first + col / BAND * m.stride + query * BAND + col % BAND; }
INLINE banded rows_from(banded m, int query) { return (banded){cell(m, query, 0), m.stride}; }

INLINE attention_part part_from(attention_part p, int query) {
    return (attention_part){rows_from(p.mixed, query), p.totals + query * SUM_LANES, p.tops + query};
}

INLINE int position_of(const segment *s, int entry) { return s->positions ? s->positions[entry] : s->first + entry; }

#endif
