/* Decides which blocks of the trace are kept, and writes them to the process's file within its budget. */
#pragma once
#include "core/interner.h"
#include "core/thread.h"
#include "output/chunk.h"

/* The GPUs' work is traced as if by one more thread. */
enum { GPU_TRACER = MAX_THREADS };

extern struct trace_plan {
    uint64_t chunk_budget; /* 0 without a trace */
    bool keeps_end, may_lack_start, is_waiting_for_region, counts_bursts;
    int burst_events[2]; /* instructions and cycles, among the thread's counters */
    uint64_t from_ms, until_ms, region_hash;
    char region[256];
    uint64_t region_ticks; /* when `region` was first entered */
    uint64_t end_ticks;    /* 0 while recording goes on */
    const char *end_reason;
    uint64_t chunks_used;
} trace_plan;

extern struct tracer *tracers[GPU_TRACER + 1];
extern struct interner channel_counts;

INLINE bool trace_is_open(void) { return trace_plan.chunk_budget && !LOAD(trace_plan.end_ticks); }
void trace_end(uint64_t time_ticks, const char *reason);
void check_trigger_region(uint16_t context, uint64_t time_ticks);
