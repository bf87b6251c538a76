#include "gpu/common/busy_time.h"

#include <string.h>

static struct interval *get_first_after_gap(const struct busy_time *busy) { return busy->intervals + BUSY_CAPACITY - busy->count_after_gap; }

/* Moves the gap so that exactly the intervals that end before `time_ns` precede it. */
static void move_gap(struct busy_time *busy, uint64_t time_ns) {
    while (busy->count_before_gap && busy->intervals[busy->count_before_gap - 1].end_ns >= time_ns) {
        busy->count_after_gap++;
        *get_first_after_gap(busy) = busy->intervals[--busy->count_before_gap];
    }
    while (busy->count_after_gap && get_first_after_gap(busy)->end_ns < time_ns) {
        busy->intervals[busy->count_before_gap++] = *get_first_after_gap(busy);
        busy->count_after_gap--;
    }
}

static void evict_oldest_intervals(struct busy_time *busy) {
    move_gap(busy, UINT64_MAX);
    uint32_t count = BUSY_CAPACITY / 4;
    if (!busy->evicted.end_ns) busy->evicted.start_ns = busy->intervals[0].start_ns;
    busy->evicted.end_ns = busy->intervals[count - 1].end_ns;
    for (uint32_t i = 0; i < count; i++) busy->evicted_busy_ns += busy->intervals[i].end_ns - busy->intervals[i].start_ns;
    busy->count_before_gap -= count;
    memmove(busy->intervals, busy->intervals + count, busy->count_before_gap * sizeof *busy->intervals);
}

/* Only the busy fraction of the evicted range is known, so a late interval is assumed to overlap by that fraction. */
static uint64_t add_to_evicted_range(struct busy_time *busy, uint64_t start_ns, uint64_t end_ns) {
    struct interval *evicted = &busy->evicted;
    uint64_t earlier_ns = MIN(end_ns, evicted->start_ns) - MIN(start_ns, evicted->start_ns);
    double idle_fraction = 1 - (double)busy->evicted_busy_ns / (evicted->end_ns - evicted->start_ns);
    uint64_t inside_ns = end_ns - start_ns - earlier_ns, new_ns = earlier_ns + inside_ns * MAX(idle_fraction, 0);
    evicted->start_ns = MIN(evicted->start_ns, start_ns);
    busy->evicted_busy_ns += new_ns;
    busy->estimated_ns += inside_ns;
    return new_ns;
}

uint64_t add_busy_interval(struct busy_time *busy, uint64_t start_ns, uint64_t end_ns) {
    if (!busy->intervals && !(busy->intervals = allocate_pages(BUSY_CAPACITY * sizeof *busy->intervals)))
        return busy->estimated_ns += end_ns - start_ns, end_ns - start_ns;
    if (busy->count_before_gap + busy->count_after_gap == BUSY_CAPACITY) evict_oldest_intervals(busy);
    uint64_t new_ns = 0;
    if (start_ns < busy->evicted.end_ns) {
        new_ns = add_to_evicted_range(busy, start_ns, MIN(end_ns, busy->evicted.end_ns));
        start_ns = busy->evicted.end_ns;
    }
    if (start_ns >= end_ns) return new_ns;
    move_gap(busy, start_ns);
    uint64_t covered_ns = 0;
    for (const struct interval *overlapping; busy->count_after_gap && (overlapping = get_first_after_gap(busy))->start_ns <= end_ns; busy->count_after_gap--) {
        covered_ns += overlapping->end_ns - overlapping->start_ns;
        start_ns = MIN(start_ns, overlapping->start_ns);
        end_ns = MAX(end_ns, overlapping->end_ns);
    }
    busy->intervals[busy->count_before_gap++] = (struct interval){start_ns, end_ns};
    return new_ns + (end_ns - start_ns) - covered_ns;
}
