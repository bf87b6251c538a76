/* Initialises the counting, enables the cache model in bursts, and writes the counts at process exit. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "counting.h"

/* The cache model runs for under 8% of the time, which bounds its overhead. The first half of a burst only warms up
 * the model. Bursts are aligned to the host's monotonic clock, so that the ranks of a node slow down together. */
#define BURST_PERIOD_NS 661000000
#define HALF_BURST_NS 25000000
/* A program phase that would fall between two bursts triggers an extra burst. */
#define MIN_POLL_INTERVAL_NS 4000000
#define MIN_HOT_BLOCK_COUNT 50000

/* The layout of a process's counts file. `observed` is the part of `total` from the second halves of bursts. */
struct counts {
    uint64_t magic;
    uint64_t user_us; /* the process's user CPU time, which shows whether it repeated the profiled run's work */
    struct {
        uint64_t total, observed;
    } counters[]; /* followed by the outcome of each function */
};

const struct plan *plan;

static struct counts *counts;
static size_t counts_bytes;
static uint64_t *outcomes;
static char counts_prefix[PATH_MAX];
static pid_t owner_pid;
static bool is_observing, is_locked, has_copies;

static bool try_lock_counts(void) { return !__atomic_exchange_n(&is_locked, true, __ATOMIC_ACQUIRE); }
static void unlock_counts(void) { __atomic_store_n(&is_locked, false, __ATOMIC_RELEASE); }

static void set_observing(bool should_observe) {
    for (uint32_t counter = 0; should_observe != is_observing && counter < plan->counter_count; counter++) {
        uint64_t modelled_count = sum_counter(counter).modelling;
        counts->counters[counter].observed += should_observe ? -modelled_count : modelled_count;
    }
    is_observing = should_observe;
}

static void sleep_ns(long duration_ns) { nanosleep(&(struct timespec){.tv_nsec = duration_ns}, NULL); }

static void set_model_state(bool modelling, bool observed, long duration_ns) {
    if (try_lock_counts()) {
        set_observing(observed);
        set_threads_modelling(modelling);
        unlock_counts();
    }
    sleep_ns(duration_ns);
}

static int64_t read_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Returns whether a basic block has become hot without being observed. Each block triggers at most one burst. */
static bool detect_new_hot_block(bool *had_burst) {
    bool has_new_block = false;
    for (uint32_t counter = 0; counter < plan->counter_count; counter++)
        if (!had_burst[counter] && !counts->counters[counter].observed &&
            sum_counter(counter).counting_only > MIN_HOT_BLOCK_COUNT)
            has_new_block = had_burst[counter] = true;
    return has_new_block;
}

static void *run_bursts(void *had_burst) {
    /* After the main thread calls pthread_exit, the process lives until its last thread exits, including this one. */
    for (int64_t start_ns = read_clock_ns(); !have_other_threads_exited();) {
        set_model_state(true, true, HALF_BURST_NS);
        set_model_state(false, false, 0);
        int64_t next_burst_ns = (read_clock_ns() / BURST_PERIOD_NS + 1) * BURST_PERIOD_NS;
        /* A significant phase lasts at least 1% of the run, so the poll interval can grow with the elapsed time. */
        for (int64_t time_ns; (time_ns = read_clock_ns()) < next_burst_ns && !detect_new_hot_block(had_burst);)
            sleep_ns(MIN(next_burst_ns - time_ns, MAX(MIN_POLL_INTERVAL_NS, (time_ns - start_ns) / 300)));
        set_model_state(true, false, HALF_BURST_NS);
    }
    return NULL;
}

static void start_modelling(void) {
    if (!init_cache_model())
        return;
    set_model_state(true, true, 0);
    bool *had_burst = plan->model_always ? NULL : map_zeroed(plan->counter_count);
    if (!had_burst)
        return;
    /* The thread inherits this signal mask, so none of the program's signals is delivered to it. */
    sigset_t all_signals, saved_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &saved_mask);
    pthread_t thread;
    pthread_create(&thread, NULL, run_bursts, had_burst);
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
}

/* Fork handler: resets the counters. The child has no burst thread, so its cache model runs continuously. */
static void restart_in_child(void) {
    owner_pid = getpid();
    is_locked = is_observing = false;
    memset(counts->counters, 0, plan->counter_count * sizeof *counts->counters);
    reset_thread_areas_after_fork();
    if (has_copies && init_cache_model())
        set_model_state(true, true, 0);
}

static const struct plan *read_plan(const char *directory) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/plan", directory);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return NULL;
    struct stat status;
    struct plan *contents = fstat(file, &status) == 0 ? map_zeroed((size_t)status.st_size) : NULL;
    bool is_complete = contents && read(file, contents, (size_t)status.st_size) == status.st_size;
    close(file);
    return is_complete && contents->magic == PLAN_MAGIC ? contents : NULL;
}

static bool start_counting(const char *directory) {
    if (!(plan = read_plan(directory)))
        return false;
    counts_bytes =
        sizeof *counts + plan->counter_count * sizeof *counts->counters + plan->function_count * sizeof *outcomes;
    if (!(counts = map_zeroed(counts_bytes)) || !init_thread_areas())
        return false;
    counts->magic = COUNTS_MAGIC;
    outcomes = (uint64_t *)(counts->counters + plan->counter_count);
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    snprintf(counts_prefix, sizeof counts_prefix, "%s/%s", directory, host);
    owner_pid = getpid();
    return pthread_atfork(NULL, NULL, restart_in_child) == 0;
}

__attribute__((constructor)) static void install_in_new_modules(void) {
    static bool is_initialised, is_started;
    int saved_errno = errno;
    const char *directory = getenv("HPCAUDIT_COUNTING");
    if (directory && !is_initialised) {
        is_initialised = true;
        is_started = start_counting(directory);
    }
    if (is_started && install_copies(outcomes) && !has_copies) {
        has_copies = true;
        start_modelling();
    }
    errno = saved_errno;
}

/* The _init function of every executable and shared library calls this gprof hook, if it is defined, before the
 * constructors. That catches late loads without wrapping dlopen, which would change its RUNPATH search. */
EXPORTED void __gmon_start__(void) { install_in_new_modules(); }

__attribute__((destructor)) static void write_counts(void) {
    /* A child of vfork shares our memory, and has no counts of its own. */
    if (!has_copies || getpid() != owner_pid)
        return;
    owner_pid = 0;
    for (int attempt = 0; attempt < 1000 && !try_lock_counts(); attempt++)
        sleep_ns(1000000);
    set_observing(false);
    for (uint32_t counter = 0; counter < plan->counter_count; counter++) {
        struct counter sum = sum_counter(counter);
        counts->counters[counter].total = sum.counting_only + sum.modelling;
    }
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    counts->user_us = (uint64_t)usage.ru_utime.tv_sec * 1000000 + (uint64_t)usage.ru_utime.tv_usec;
    static char path[sizeof counts_prefix + 32];
    snprintf(path, sizeof path, "%s.%d.XXXXXX.counts", counts_prefix, (int)getpid());
    int file = mkostemps(path, strlen(".counts"), O_CLOEXEC);
    if (file < 0)
        return;
    /* The reader detects and reports a truncated file. */
    (void)!write(file, counts, counts_bytes);
    close(file);
}

/* Workers of process pools exit through _exit, which runs no destructors. */
EXPORTED void _exit(int status) {
    write_counts();
    for (;;)
        syscall(SYS_exit_group, status);
}
