/* The hot path: charges every tick of a thread's life to a site. */
#pragma once
#include "core/thread.h"

/* The data that a call moved. If `transfers` is not 0, `size_bytes` determines the call's size class. */
struct traffic {
    uint64_t sent_bytes, received_bytes, size_bytes;
    uint16_t file;
    uint8_t transfers;
};

/* The frame of a call that has no wrapper on the stack, such as a wait that the OpenMP runtime reports. */
#define NO_FRAME UINTPTR_MAX

void timing_start(struct thread *thread, uint64_t now);
/* Charges the open interval up to now through the slow path, so that CPU time, counters and the phase are read too. */
void timing_flush(struct thread *thread);
/* Slow path of `close_interval`: runs when `now` reaches `thread->next_flush_ticks`. */
void close_interval_slow_path(struct thread *thread, struct site *site, uint64_t now);
/* Called when a wrapper finds the open call's frame below its own. Returns whether it discarded that call. */
bool discard_stale_call(struct thread *thread);
/* For a call that middleware made on the program's behalf: the site of the program's own line. */
struct site *find_user_call_site(struct thread *thread, struct site *site);

INLINE void close_interval(struct thread *thread, struct site *site, uint64_t now) {
    if (unlikely(now >= thread->next_flush_ticks))
        close_interval_slow_path(thread, site, now);
    else
        site->ticks += now - thread->interval_start_ticks;
    thread->interval_start_ticks = now;
}

INLINE void close_user_interval(struct thread *thread, uint64_t now) {
    thread->user_ticks += now - thread->interval_start_ticks;
    close_interval(thread, thread->user_site, now);
}

/* Excludes signal handlers and nested calls until `leave_probe`. Returns NULL if the caller is one of those, or if
   the thread is not recorded. */
INLINE struct thread *enter_probe(void) {
    struct thread *thread = current_thread;
    if (unlikely(!thread)) return NULL;
    uintptr_t frame = FRAME_ADDRESS;
    if (unlikely(thread->frame) && (frame < thread->frame || !discard_stale_call(thread))) return NULL;
    thread->frame = frame;
    SIGNAL_FENCE();
    return thread;
}

INLINE void leave_probe(struct thread *thread) {
    SIGNAL_FENCE();
    thread->frame = 0;
}

/* Returns the thread to pass to `call_end`, or NULL if the call is not to be timed. */
INLINE struct thread *call_begin(enum call call, uintptr_t address) {
    /* Gives the enclosing wrapper a personality routine (see jumps.c), as a 4-byte relative address. */
    __asm__(".cfi_personality 0x1b, close_call_on_unwind");
    struct thread *thread = enter_probe();
    if (unlikely(!thread)) return NULL;
    close_user_interval(thread, read_ticks());
    thread->call = call;
    thread->address = address;
    return thread;
}

/* Adds `traffic` to its site and returns the site, without counting a call or any time. */
INLINE struct site *count_traffic(struct thread *thread, enum call call, uintptr_t address, struct traffic traffic) {
    uint8_t size_class = traffic.transfers && traffic.size_bytes ? 64 - __builtin_clzll(traffic.size_bytes) : 0;
    union site_key key = {.call = call, .size_class = size_class, .file = traffic.file};
    key.bits |= thread->scope.bits;
    struct site *site = site_get_or_add(thread, address, key);
    if (unlikely(site->caller_kind)) site = find_user_call_site(thread, site);
    site->transfers += traffic.transfers;
    site->sent_bytes += traffic.sent_bytes;
    site->received_bytes += traffic.received_bytes;
    return site;
}

INLINE void count_call(struct site *site, uint64_t duration_ticks) {
    site->calls++;
    site->min_ticks = MIN(site->min_ticks, duration_ticks);
    site->max_ticks = MAX(site->max_ticks, duration_ticks);
}

INLINE struct site *call_end(struct thread *thread, enum call call, uintptr_t address, struct traffic traffic) {
    struct site *site = count_traffic(thread, call, address, traffic);
    uint64_t now = read_ticks();
    count_call(site, now - thread->interval_start_ticks);
    if (unlikely(thread->tracer)) trace_call(thread, site, now);
    close_interval(thread, site, now);
    if (unlikely(site->ticks >= site->next_path_ticks)) sample_callers(thread, site);
    thread->call = CALL_user_code;
    leave_probe(thread);
    return site;
}

/* The body of a wrapper whose call moves no data. */
#define RETURN_TIMED(call, expression)                                           \
    struct thread *timed_thread = call_begin(call, CALLER);                      \
    __auto_type result = (expression);                                           \
    if (timed_thread) call_end(timed_thread, call, CALLER, (struct traffic){0}); \
    return result

/* What a thread is doing. A runtime that runs user code inside its calls suspends and resumes activities. */
struct activity {
    enum call call;
    uint16_t context;
    uintptr_t address, frame;
};

INLINE struct activity get_activity(const struct thread *thread) {
    return (struct activity){thread->call, thread->scope.context, thread->address, thread->frame};
}

/* Closes the open interval and begins `next`. If `is_call_complete` is true, an open call is counted. */
void switch_activity(struct thread *thread, struct activity next, bool is_call_complete);

INLINE void set_context(struct thread *thread, uint16_t context) {
    union site_key scope = {.phase = thread->scope.phase, .context = context};
    thread->scope = scope;
    invalidate_cached_callers();
    thread->user_site = site_get_or_add(thread, 0, scope);
    if (unlikely(thread->tracer)) trace_context(thread, context);
}
