/* The slow paths of timing: phase changes, time off the CPU, and calls that do not return normally. */
#include "core/timing.h"

#include "loader/modules.h"
#include "sampling/unwind.h"
#include "signals/stacks.h"
#include "trace/storage.h"

void timing_start(struct thread *thread, uint64_t now) {
    thread->phases = phase_get_clock();
    thread->scope.phase = thread->phases.phase;
    set_context(thread, 0);
    thread->call = CALL_user_code;
    thread->frame = 0;
    thread->interval_start_ticks = now;
    thread->last_flush = (struct flush_reading){now, thread->user_ticks, read_clock_ns(CLOCK_THREAD_CPUTIME_ID)};
    thread->next_flush_ticks = 0;
}

static struct site *get_site_in_phase(struct thread *thread, const struct site *site, enum phase phase) {
    union site_key key = site->key;
    key.phase = phase;
    return site_get_or_add(thread, site->address, key);
}

/* Timed calls include their time off the CPU; this estimates that of user code since the last flush. A long wait makes
   the next flush due, so it lies in the interval that just ended, as far as it fits. The rest is spread evenly. */
static uint64_t estimate_user_off_cpu_ticks(struct flush_reading last, struct flush_reading now, uint64_t interval_ticks,
                                            bool is_user_interval) {
    double span = now.ticks - last.ticks, off_cpu = span - (now.cpu_ns - last.cpu_ns) * get_ticks_per_ns();
    if (off_cpu <= 0) return 0;
    double in_interval = MIN(off_cpu, interval_ticks), earlier_span = span - interval_ticks;
    double earlier_user = (double)(now.user_ticks - last.user_ticks) - (is_user_interval ? interval_ticks : 0);
    double earlier = earlier_span > 0 && earlier_user > 0 ? (off_cpu - in_interval) * earlier_user / earlier_span : 0;
    return earlier + (is_user_interval ? in_interval : 0);
}

void close_interval_slow_path(struct thread *thread, struct site *site, uint64_t now) {
    PRESERVE_ERRNO;
    bool is_user_code = site->key.call == CALL_user_code;
    /* Counters cannot distinguish short intervals, so the next one gets its own reading. */
    bool traces_counters = thread->tracer && trace_plan.counts_bursts;
    uint64_t flush_period_ticks = thread->counters.count && (!is_user_code || traces_counters) ? 0 : approximate_ticks_per_ms;
    __atomic_store_n(&thread->next_flush_ticks, now + flush_period_ticks, __ATOMIC_SEQ_CST); /* before the phase is read */

    struct flush_reading last = thread->last_flush;
    thread->last_flush = (struct flush_reading){now, thread->user_ticks, read_clock_ns(CLOCK_THREAD_CPUTIME_ID)};
    thread->user_site->off_cpu_ticks += estimate_user_off_cpu_ticks(last, thread->last_flush, now - thread->interval_start_ticks, is_user_code);
    counters_charge(&thread->counters, thread->user_site, thread->user_ticks - last.user_ticks, now - last.ticks);
    if (traces_counters) trace_counters(thread, is_user_code);

    struct phase_clock phases = phase_get_clock();
    uint64_t phase_ticks[PHASE_COUNT];
    phase_split(&thread->phases, &phases, thread->interval_start_ticks, now, phase_ticks);
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
        if (phase_ticks[phase]) get_site_in_phase(thread, site, phase)->ticks += phase_ticks[phase];
    thread->interval_start_ticks = now;
    thread->phases = phases;
    if (thread->scope.phase == phases.phase) return;
    thread->scope.phase = phases.phase;
    set_context(thread, thread->scope.context);
}

void switch_activity(struct thread *thread, struct activity next, bool is_call_complete) {
    thread->frame = NO_FRAME - 1; /* excludes signal handlers; unlike NO_FRAME, a longjmp out of one resets it */
    SIGNAL_FENCE();
    uint64_t now = read_ticks();
    if (thread->call == CALL_user_code) {
        close_user_interval(thread, now);
    } else {
        union site_key key = {.call = thread->call};
        key.bits |= thread->scope.bits;
        struct site *site = site_get_or_add(thread, thread->address, key);
        if (is_call_complete) count_call(site, now - thread->interval_start_ticks);
        if (unlikely(thread->tracer)) trace_call(thread, site, now);
        close_interval(thread, site, now);
        if (unlikely(site->ticks >= site->next_path_ticks)) sample_callers(thread, site);
    }
    if (next.context != thread->scope.context) set_context(thread, next.context);
    thread->call = next.call;
    thread->address = next.address;
    SIGNAL_FENCE();
    thread->frame = next.frame;
}

void timing_flush(struct thread *thread) {
    thread->next_flush_ticks = 0;
    switch_activity(thread, get_activity(thread), false);
}

bool discard_stale_call(struct thread *thread) {
    if (is_on_signal_stack(FRAME_ADDRESS)) return false; /* a signal handler has interrupted the call */
    /* A jump that jumps.c cannot see has left the wrapper. When is unknown, so the time since counts as user code. */
    thread->call = thread->fortran_call = CALL_user_code;
    return true;
}

struct site *find_user_call_site(struct thread *thread, struct site *site) {
    PRESERVE_ERRNO;
    uintptr_t address = find_user_caller(thread, site);
    return address ? site_get_or_add(thread, address, site->key) : site;
}
