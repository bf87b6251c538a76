/* Starts and stops the recording of threads. */
#include "core/thread.h"

#include <pthread.h>

#include "core/diagnostics.h"
#include "core/process.h"
#include "core/source.h"
#include "core/syscall.h"
#include "core/timing.h"
#include "loader/modules.h"
#include "loader/resolve.h"
#include "output/writer.h"
#include "signals/masks.h"

THREAD_LOCAL struct thread *current_thread;
struct thread *threads[MAX_THREADS];
uint32_t thread_count;
uintptr_t cached_callers[2];

static char has_created_no_thread = true;
const char *is_single_threaded = &has_created_no_thread;

static pthread_key_t exit_key;
static bool has_exit_key;

void thread_read_affinity(struct thread *thread) {
    raw_syscall(SYS_sched_getaffinity, thread->id, sizeof thread->cpus, thread->cpus);
}

/* Programs that create threads in every step would exhaust any table, so an exited thread's state is reused. */
static struct thread *claim_thread_state(void *(*routine)(void *)) {
    FOR_EACH_THREAD(thread) {
        if (thread->routine == routine && COMPARE_AND_SWAP(thread->state, THREAD_ENDED, THREAD_STARTING)) return thread;
    }
    uint32_t number = LOAD(thread_count) < MAX_THREADS ? FETCH_ADD(thread_count, 1) : MAX_THREADS;
    struct thread *thread = number < MAX_THREADS ? allocate_pages(sizeof *thread) : NULL;
    if (!thread) {
        SET_DIAGNOSTIC(threads, number < MAX_THREADS ? "the limit on address space left no room to measure every thread"
                                                     : "only the first 1,024 threads were measured");
        return NULL;
    }
    thread->number = number;
    thread->routine = routine;
    STORE(threads[number], thread);
    return thread;
}

/* The kernel's encoding, as in pthread_getcpuclockid: the per-thread flag is 4, and the scheduler's clock 2. */
static clockid_t get_cpu_clock(pid_t thread_id) { return ~(unsigned)thread_id << 3 | 4 | 2; }

static void start_thread(struct thread *thread) {
    thread->id = raw_syscall(SYS_gettid);
    thread->cpu_clock = get_cpu_clock(thread->id);
    if (has_exit_key) NEXT(pthread_setspecific)(exit_key, thread);
    counters_open(&thread->counters);
    FOR_EACH_SOURCE(source, start_thread) source->start_thread(thread);
    timing_start(thread, thread->number ? read_ticks() : process_start.ticks);
    STORE(thread->state, THREAD_RUNNING);
    current_thread = thread;
}

static void stop_thread(void *value UNUSED) {
    struct thread *thread = current_thread;
    if (!thread) return;
    current_thread = NULL;
    timing_flush(thread);
    FOR_EACH_SOURCE(source, stop_thread) source->stop_thread(thread);
    counters_close(&thread->counters);
    thread_read_affinity(thread);
    thread->ended_cpu_ns += read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    STORE(thread->state, THREAD_ENDED);
    if (thread->number == 0) writer_notify_main_exit();
}

/* Before glibc 2.34 the key functions are in libpthread, which a single-threaded program may load late or never. */
static void create_exit_key(void) {
    if (has_exit_key || !find_next_symbol("pthread_key_create", NULL)) return;
    has_exit_key = NEXT(pthread_key_create)(&exit_key, stop_thread) == 0;
    if (has_exit_key && current_thread) NEXT(pthread_setspecific)(exit_key, current_thread);
}

bool threads_start(size_t stack_bytes) {
    const char *libc_flag = find_first_symbol("__libc_single_threaded"); /* from glibc 2.32; it sees libc's threads too */
    if (libc_flag) is_single_threaded = libc_flag;
    create_exit_key();
    FOR_EACH_THREAD(thread) *slot = NULL;
    thread_count = 0;
    struct thread *main_thread = claim_thread_state(NULL);
    if (!main_thread) return false;
    main_thread->stack_bytes = stack_bytes;
    start_thread(main_thread);
    return true;
}

static void *run_thread(void *state) {
    struct thread *thread = state;
    {
        PRESERVE_ERRNO;
        start_thread(thread);
    }
    return thread->routine(thread->argument);
}

/* Asked by the creator, because pthread_getattr_np would allocate, which gives the new thread a 64 MiB arena. */
static size_t get_stack_bytes(const pthread_attr_t *attributes) {
    pthread_attr_t defaults;
    size_t bytes = 0;
    if (!attributes) NEXT(pthread_attr_init)(&defaults);
    NEXT(pthread_attr_getstacksize)(attributes ? attributes : &defaults, &bytes);
    return bytes;
}

/* Returns the state to pass to `run_thread`, or NULL if the new thread is not to be recorded. */
static struct thread *prepare_thread(void *(*routine)(void *), void *argument, const pthread_attr_t *attributes) {
    process_start_once(); /* another library's constructor may create a thread before ours has run */
    if (LOAD(has_created_no_thread)) STORE(has_created_no_thread, false);
    invalidate_cached_callers();
    expose_signal_mask();
    if (!current_thread || is_in_runtime_call(current_thread)) return NULL;
    create_exit_key();
    const struct module *module = find_or_scan_module((uintptr_t)routine);
    struct thread *thread = has_exit_key && !(module && module->is_gpu_runtime) ? claim_thread_state(routine) : NULL;
    if (!thread) return NULL;
    thread->argument = argument;
    thread->stack_bytes = get_stack_bytes(attributes);
    return thread;
}

static int finish_creation(struct thread *thread, int error) {
    hide_signal_mask();
    if (thread && error) STORE(thread->state, THREAD_ENDED);
    return error;
}

EXPORT int pthread_create(pthread_t *handle, const pthread_attr_t *attributes, void *(*routine)(void *),
                          void *argument) {
    struct thread *thread = prepare_thread(routine, argument, attributes);
    int error;
    do error = NEXT(pthread_create)(handle, attributes, thread ? run_thread : routine, thread ? thread : argument);
    while (error == EAGAIN && writer_yield_task_slot());
    return finish_creation(thread, error);
}

/* libc implements C11 threads without calling pthread_create. Their routine's int result fits in the pointer. */
#define WRAP_THRD_CREATE(wrapper, version)                                                           \
    EXPORT int wrapper(pthread_t *handle, void *(*routine)(void *), void *argument) {                \
        __typeof__(wrapper) *real = NEXT_SYMBOL("thrd_create", version);                             \
        struct thread *thread = prepare_thread(routine, argument, NULL);                             \
        return finish_creation(thread, real(handle, thread ? run_thread : routine, thread ? thread : argument)); \
    }                                                                                                \
    EXPORT_VERSION(wrapper, thrd_create, version)
WRAP_THRD_CREATE(wrap_thrd_create_2_28, "GLIBC_2.28")
WRAP_THRD_CREATE(wrap_thrd_create_2_34, "GLIBC_2.34")
