#include "core/clock.h"

#include <string.h>

#include "core/syscall.h"
#include "loader/symbols.h"

enum { CALIBRATION_NS = 100000000 };

bool has_cycle_clock;
uint64_t approximate_ticks_per_ms = 1000000;
struct clock_reading process_start;

uint64_t read_clock_ns(clockid_t clock) {
    /* libc's own definition, since an interposer such as libfaketime cannot run on the writer thread. */
    static __typeof__(clock_gettime) *libc_clock_gettime;
    if (unlikely(!libc_clock_gettime)) libc_clock_gettime = find_libc_symbol("clock_gettime");
    struct timespec time = {0};
    if (clock == CLOCK_MONOTONIC || clock == CLOCK_REALTIME) libc_clock_gettime(clock, &time); /* vDSO; cannot fail */
    else raw_syscall(SYS_clock_gettime, clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

struct clock_reading read_clocks(void) {
    struct clock_reading best = {0};
    uint64_t min_latency_ticks = UINT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) { /* an interrupt may delay one attempt */
        uint64_t start_ticks = read_ticks(), monotonic_ns = read_clock_ns(CLOCK_MONOTONIC);
        uint64_t latency_ticks = read_ticks() - start_ticks;
        if (latency_ticks >= min_latency_ticks) continue;
        min_latency_ticks = latency_ticks;
        best = (struct clock_reading){start_ticks + latency_ticks / 2, monotonic_ns};
    }
    return best;
}

double get_ticks_per_ns(void) {
    static double calibrated_rate;
    double rate;
    __atomic_load(&calibrated_rate, &rate, __ATOMIC_RELAXED);
    if (rate) return rate;
    struct clock_reading now = read_clocks();
    uint64_t span_ns = now.monotonic_ns - process_start.monotonic_ns;
    rate = (double)(now.ticks - process_start.ticks) / MAX(span_ns, 1);
    if (span_ns > CALIBRATION_NS) __atomic_store(&calibrated_rate, &rate, __ATOMIC_RELAXED);
    return rate;
}

void clock_start(void) {
#if defined(__x86_64__)
    /* The kernel removes the time-stamp counter from this list when cores disagree or its rate varies. */
    char sources[256];
    read_file("/sys/devices/system/clocksource/clocksource0/available_clocksource", sources, sizeof sources);
    has_cycle_clock = starts_with(sources, "tsc ") || strstr(sources, " tsc ");
    if (has_cycle_clock) approximate_ticks_per_ms = 2500000;
#elif defined(__aarch64__)
    uint64_t frequency_hz;
    __asm__("mrs %0, cntfrq_el0" : "=r"(frequency_hz));
    has_cycle_clock = frequency_hz >= 1000000;
    if (has_cycle_clock) approximate_ticks_per_ms = frequency_hz / 1000;
#endif
    process_start = read_clocks();
}
