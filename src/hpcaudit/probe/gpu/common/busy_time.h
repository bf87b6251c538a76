/* Computes the union of a device's busy intervals in bounded memory. Intervals arrive only approximately sorted. */
#pragma once
#include "core/base.h"

#ifndef BUSY_CAPACITY
#define BUSY_CAPACITY (1 << 17)
#endif

/* A gap buffer of disjoint, sorted intervals. The gap stays at the last insertion, since the next is usually nearby. */
struct busy_time {
    struct interval {
        uint64_t start_ns, end_ns;
    } *intervals;
    uint32_t count_before_gap, count_after_gap;
    struct interval evicted; /* spans the intervals that were dropped to make room */
    uint64_t evicted_busy_ns;
    uint64_t estimated_ns; /* the length of the intervals whose overlap could only be estimated */
};

/* Returns the nanoseconds that the interval adds to the union. */
uint64_t add_busy_interval(struct busy_time *busy, uint64_t start_ns, uint64_t end_ns);
