/* Time in ticks of the cheapest monotonic clock. A summary holds two readings with their nanoseconds, for conversion. */
#pragma once
#include <time.h>

#include "core/base.h"

struct clock_reading {
    uint64_t ticks, monotonic_ns;
};

extern bool has_cycle_clock;
/* Accurate within a factor of two: for scheduling work, never for results. */
extern uint64_t approximate_ticks_per_ms;
extern struct clock_reading process_start;

/* Chooses the clock and sets `process_start`. */
void clock_start(void);
/* Returns 0 for the CPU clock of a thread that has exited. */
uint64_t read_clock_ns(clockid_t clock);
struct clock_reading read_clocks(void);
double get_ticks_per_ns(void);

INLINE uint64_t get_process_age_ns(void) { return read_clock_ns(CLOCK_MONOTONIC) - process_start.monotonic_ns; }

INLINE uint64_t read_ticks(void) {
#if defined(__x86_64__)
    if (likely(has_cycle_clock)) return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t count;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    if (likely(has_cycle_clock)) return count;
#endif
    return read_clock_ns(CLOCK_MONOTONIC);
}
