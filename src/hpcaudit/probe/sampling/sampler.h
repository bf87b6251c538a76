/* Samples each thread's stack on a clock that runs only while the thread does, so that no sleep is interrupted. */
#pragma once
#include <signal.h>

#include "sampling/unwind.h"

/* Rarely used, and ignored by default, so a sample that outlives the probe, as across exec, is harmless. */
#define SAMPLE_SIGNAL SIGURG

struct thread_sampler {
    void *perf_page; /* keeps the perf event alive without a descriptor */
    int timer_id;
    bool has_timer, awaits_perf;
    void *signal_stack;
    uint64_t last_cpu_ns, last_user_ticks;
    struct unwinder unwinder;
};

struct site;
struct thread;

/* True while the sampler has the sample signal. */
extern bool is_sampling;
extern uint64_t sample_period_ns; /* 0 if this process has never been sampled */

/* Whether a sample signal comes from the sampler's clock, rather than from the program or another process. */
bool is_sample(const siginfo_t *info);
void take_sample(const ucontext_t *interrupted);
/* Records the call path of the call that has just been charged to `site`. */
void sample_callers(struct thread *thread, struct site *site);

void sampler_stop_current_thread(void);
/* Stops sampling in every thread for good, because the program uses the sample signal. Safe in a signal handler. */
void sampler_yield_signal(void);
