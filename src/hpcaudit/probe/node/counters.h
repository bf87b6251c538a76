/* Counts processor events in user code, through perf_event_open. */
#pragma once
#include "core/site.h"
#include "output/chunk.h"

enum { MAX_EVENTS = 12 };

struct thread_counters {
    int count; /* 0 where nothing is counted */
    struct counter {
        int descriptor;
        uint64_t id;
        struct counter_reading {
            uint64_t value, enabled_ns, running_ns;
        } last;
    } events[MAX_EVENTS];
};

/* An event's index among a thread's counters, or -1. */
int find_counter_index(const char *name);
void counters_open(struct thread_counters *counters);
void counters_close(struct thread_counters *counters);
/* Reads the counters. Of the `span_ticks` since the last reading, `user_ticks` were in user code. */
void counters_charge(struct thread_counters *counters, const struct site *user_site, uint64_t user_ticks, uint64_t span_ticks);
