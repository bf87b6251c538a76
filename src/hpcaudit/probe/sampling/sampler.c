#include "sampling/sampler.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "core/diagnostics.h"
#include "core/process.h"
#include "core/source.h"
#include "core/syscall.h"
#include "core/timing.h"
#include "output/writer.h"
#include "sampling/paths.h"
#include "signals/actions.h"
#include "signals/masks.h"
#include "signals/stacks.h"

enum {
    DEFAULT_RATE_HZ = 149, /* a prime, so that samples do not lock onto a time step */
    MAX_RATE_HZ = 10000,
    CALLER_INTERVAL_MS = 4,
    TIMER_COOKIE = 0x48504341, /* distinguishes the sampler's timers from the program's */
};

bool is_sampling;
uint64_t sample_period_ns;

static bool is_perf_ready;
/* At a high rate, unwinding a deep stack can take longer than the period, which would starve the program. So samples
   are skipped for twice the last one's duration, up to 2 ms. Their time goes to the next one. */
static THREAD_LOCAL uint64_t next_sample_ticks;

bool is_sample(const siginfo_t *info) {
    return info->si_code == POLL_IN || (info->si_code == SI_TIMER && info->si_value.sival_int == TIMER_COOKIE);
}

void sample_callers(struct thread *thread, struct site *site) {
    PRESERVE_ERRNO;
    uint64_t interval_ticks = CALLER_INTERVAL_MS * approximate_ticks_per_ms;
    uint64_t sampled_ticks = site->next_path_ticks ? site->next_path_ticks - interval_ticks : 0;
    site->next_path_ticks = site->ticks + interval_ticks;
    struct unwinder *stack = &thread->sampler.unwinder;
    if (unwind_to_site(stack, site)) add_sample(site, stack, MAX(site->ticks - sampled_ticks, 1));
}

static int open_perf_clock(void) {
    struct perf_event_attr event = {
        .size = sizeof event,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = sample_period_ns,
        .exclude_kernel = true,
        .exclude_hv = true,
    };
    return raw_syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

static bool start_perf_clock(struct thread *thread) {
    int descriptor = open_perf_clock();
    if (descriptor < 0) return false;
    struct f_owner_ex owner = {F_OWNER_TID, thread->id};
    bool has_signal = raw_syscall(SYS_fcntl, descriptor, F_SETOWN_EX, &owner) == 0 &&
                      raw_syscall(SYS_fcntl, descriptor, F_SETSIG, SAMPLE_SIGNAL) == 0 &&
                      raw_syscall(SYS_fcntl, descriptor, F_SETFL, O_ASYNC) == 0;
    long page = has_signal ? raw_syscall(SYS_mmap, NULL, getpagesize(), PROT_READ, MAP_SHARED, descriptor) : -1;
    raw_syscall(SYS_close, descriptor);
    if (page >= 0) STORE(thread->sampler.perf_page, (void *)page);
    return page >= 0;
}

static bool start_timer_clock(struct thread *thread) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SAMPLE_SIGNAL, .sigev_value.sival_int = TIMER_COOKIE};
    event._sigev_un._tid = thread->id;
    if (raw_syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &thread->sampler.timer_id) != 0) return false;
    struct timespec period = {sample_period_ns / 1000000000, sample_period_ns % 1000000000};
    struct itimerspec schedule = {period, period};
    raw_syscall(SYS_timer_settime, thread->sampler.timer_id, 0, &schedule);
    STORE(thread->sampler.has_timer, true);
    return true;
}

static void stop_timer_clock(struct thread_sampler *sampler) {
    if (COMPARE_AND_SWAP(sampler->has_timer, true, false)) raw_syscall(SYS_timer_delete, sampler->timer_id);
}

static void stop_clock(struct thread_sampler *sampler) {
    void *page = __atomic_exchange_n(&sampler->perf_page, NULL, __ATOMIC_ACQ_REL);
    if (page) raw_syscall(SYS_munmap, page, getpagesize());
    stop_timer_clock(sampler);
}

static void replace_timer_by_perf(struct thread *thread) {
    thread->sampler.awaits_perf = false;
    if (LOAD(is_sampling) && start_perf_clock(thread)) stop_timer_clock(&thread->sampler);
}

void take_sample(const ucontext_t *interrupted) {
    struct thread *thread = current_thread;
    uint64_t start_ticks = read_ticks();
    if (!thread || start_ticks < next_sample_ticks) return;
    PRESERVE_ERRNO;
    writer_start_deferred();
    if (unlikely(thread->sampler.awaits_perf) && LOAD(is_perf_ready)) replace_timer_by_perf(thread);
    struct thread_sampler *sampler = &thread->sampler;
    bool is_in_user_code = !thread->frame;
    uint64_t cpu_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t user_ticks = thread->user_ticks + (is_in_user_code ? read_ticks() - thread->interval_start_ticks : 0);
    if (is_in_user_code) {
        timing_flush(thread); /* a thread that makes no calls learns of a new phase only here */
        /* perf drops the samples that fall in the kernel; their time goes to the next one. */
        double ticks_per_ns = get_ticks_per_ns();
        double elapsed_ticks = MIN((cpu_ns - sampler->last_cpu_ns) * ticks_per_ns, (int64_t)(user_ticks - sampler->last_user_ticks));
        unwind_signal(&sampler->unwinder, interrupted);
        add_sample(thread->user_site, &sampler->unwinder, MAX(sample_period_ns * ticks_per_ns, elapsed_ticks));
    }
    sampler->last_cpu_ns = cpu_ns;
    sampler->last_user_ticks = user_ticks;
    uint64_t end_ticks = read_ticks();
    next_sample_ticks = end_ticks + MIN(2 * (end_ticks - start_ticks), 2 * approximate_ticks_per_ms);
}

/* A node's first perf event waits 10 to 30 ms for the kernel, which must not count as the program's time. So this runs
   before the clock starts or, in an auxiliary process, on the writer thread. Until then, threads use CPU timers. */
static void prepare_perf(void) {
    int descriptor = open_perf_clock();
    if (descriptor >= 0) raw_syscall(SYS_close, descriptor);
    STORE(is_perf_ready, true);
}

static void poll_sampler(const char *path UNUSED, bool precedes_summary) {
    if (!precedes_summary && LOAD(is_sampling) && !is_perf_ready) prepare_perf();
}

static void find_stack_bounds(const struct thread *thread, struct unwinder *unwinder) {
    uintptr_t page_bytes = getpagesize();
    if (thread->stack_bytes) {
        /* glibc puts the thread descriptor and the thread-local data at the top of the stack's mapping, in an order
           that depends on the architecture. Old versions take the guard page from the bottom. */
        uintptr_t top = MAX((uintptr_t)pthread_self(), (uintptr_t)&current_thread);
        unwinder->stack_high = top;
        unwinder->stack_low = (top & -page_bytes) + 2 * page_bytes - thread->stack_bytes;
    } else {
        unwinder->stack_high = getauxval(AT_EXECFN); /* the kernel puts the program's name at the top */
        unwinder->stack_low = unwinder->stack_high - MIN(get_resource_limit(RLIMIT_STACK), UINT64_C(1) << 36);
    }
}

static void start_sampling_thread(struct thread *thread) {
    find_stack_bounds(thread, &thread->sampler.unwinder);
    if (!LOAD(is_sampling) || !install_probe_signal_stack(thread)) return;
    thread->sampler.last_cpu_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    virtualize_signal_mask();
    thread->sampler.awaits_perf = !LOAD(is_perf_ready) && start_timer_clock(thread);
    if (!thread->sampler.awaits_perf && !start_perf_clock(thread) && !start_timer_clock(thread))
        SET_DIAGNOSTIC(sampling, "the system refused both perf events and CPU timers");
}

static void stop_sampling_thread(struct thread *thread) {
    stop_clock(&thread->sampler);
    remove_probe_signal_stack();
}

void sampler_stop_current_thread(void) {
    if (current_thread) stop_clock(&current_thread->sampler);
}

void sampler_yield_signal(void) {
    SET_DIAGNOSTIC(sampling, "the program handles SIGURG itself, so sampling stopped");
    STORE(is_sampling, false);
    FOR_EACH_THREAD(thread) stop_clock(&thread->sampler);
    writer_start_deferred(); /* no sample will */
}

static bool init_sampler(void) {
    long rate_hz = get_env_long("HPCAUDIT_SAMPLE_HZ", DEFAULT_RATE_HZ);
    if (rate_hz <= 0) {
        SET_DIAGNOSTIC(sampling, "sampling was turned off");
    } else if (modules[1].is_go || !claim_sample_signal()) { /* Go's scheduler preempts goroutines with it */
        sampler_yield_signal();
    } else {
        is_sampling = true;
        sample_period_ns = 1000000000 / MIN(rate_hz, MAX_RATE_HZ);
        if (!process.is_auxiliary) prepare_perf();
    }
    return true;
}

REGISTER_SOURCE(.init = init_sampler, .start_thread = start_sampling_thread, .stop_thread = stop_sampling_thread,
                .poll = poll_sampler);
