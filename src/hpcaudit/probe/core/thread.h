/* One thread's state. Only the thread itself changes it; the writer reads it without synchronization. */
#pragma once
#include <sys/types.h>

#include "core/clock.h"
#include "core/site.h"
#include "node/counters.h"
#include "regions/regions.h"
#include "sampling/sampler.h"
#include "trace/tracer.h"

enum { MAX_THREADS = 1024, SITE_BUCKETS = 1024, MAX_CPUS = 2048 };

struct thread {
    /* A thread's life is a sequence of intervals, each charged to one site. These fields describe the open one. */
    uint64_t interval_start_ticks;
    uint64_t next_flush_ticks; /* from then on, closing an interval takes the slow path */
    uintptr_t frame;           /* the stack address of the open call's wrapper; 0 in user code */
    uintptr_t address;         /* the open call's return address */
    union site_key scope;      /* phase and context */
    struct site *user_site;    /* the site of user code in this scope */
    uint64_t user_ticks;
    enum call call;
    struct tracer *tracer; /* NULL unless a trace is being recorded */

    enum call fortran_call; /* set between a Fortran binding and the C function that it calls */
    uintptr_t fortran_caller;
    void *scratch; /* for copies of MPI's request and status arrays */
    size_t scratch_bytes;

    struct flush_reading {
        uint64_t ticks, user_ticks, cpu_ns;
    } last_flush;
    struct phase_clock phases;

    struct site *sites;
    uint32_t number;
    enum { THREAD_STARTING, THREAD_RUNNING, THREAD_ENDED } state;
    bool is_openmp;
    pid_t id;
    clockid_t cpu_clock;
    void *(*routine)(void *), *argument;
    size_t stack_bytes;    /* 0 for the stack that the kernel gave the process */
    uint64_t ended_cpu_ns; /* of the exited threads that used this state before */
    uint64_t cpus[MAX_CPUS / 64];

    struct region_stack regions;
    struct thread_counters counters;
    struct site *buckets[SITE_BUCKETS];
    struct thread_sampler sampler;
};

/* NULL in threads and processes that are not recorded. */
extern THREAD_LOCAL struct thread *current_thread;
extern struct thread *threads[MAX_THREADS];
extern uint32_t thread_count;
/* Points to a flag that is true until the program creates its first thread. */
extern const char *is_single_threaded;

/* In a single-threaded process, a source may cache the site of a return address, which it stores here. The core resets
   these to 0 when such a site becomes invalid: at a change of scope, and when a thread is created. */
extern HIDDEN uintptr_t cached_callers[2];

INLINE void invalidate_cached_callers(void) {
    if (unlikely(cached_callers[0] | cached_callers[1])) cached_callers[0] = cached_callers[1] = 0;
}

#define FOR_EACH_THREAD(thread)                                                                                \
    for (struct thread **slot = threads, *thread; slot < threads + MIN(LOAD(thread_count), MAX_THREADS); slot++) \
        if ((thread = LOAD(*slot)))

/* Discards all thread states, and records the calling thread as the main thread. */
bool threads_start(size_t stack_bytes);
void thread_read_affinity(struct thread *thread);

/* Threads and processes that a message-passing runtime starts for itself are not the program's. */
INLINE bool is_in_runtime_call(const struct thread *thread) { return get_call_group(thread->call) == GROUP_MPI; }

INLINE struct site **site_get_bucket(struct thread *thread, uintptr_t address, union site_key key) {
    return &thread->buckets[(address + key.bits * 0x10001) * 0x9e3779b97f4a7c15u >> 54];
}

INLINE struct site *site_find(struct thread *thread, uintptr_t address, union site_key key) {
    struct site *site = *site_get_bucket(thread, address, key);
    while (site && unlikely(site->address != address || site->key.bits != key.bits)) site = site->next_in_bucket;
    return site;
}

INLINE struct site *site_get_or_add(struct thread *thread, uintptr_t address, union site_key key) {
    struct site *site = site_find(thread, address, key);
    return likely(site) ? site : site_add(thread, address, key);
}
