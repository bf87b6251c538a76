/* Measures LLVM's and Intel's runtimes through the tool interface of OpenMP 5 (chapter 4 of the specification). */
#include <stdlib.h>

#include "core/timing.h"

enum { ON_THREAD_BEGIN = 1, ON_PARALLEL_BEGIN = 3, ON_PARALLEL_END, ON_TASK_CREATE, ON_TASK_SCHEDULE, ON_IMPLICIT_TASK };
enum { ON_SYNC_REGION_WAIT = 16, ON_MUTEX_ACQUIRE = 26, ON_MUTEX_ACQUIRED };
enum { SCOPE_BEGIN = 1, THREAD_WORKER = 2, TASK_INITIAL = 1, TASK_EXPLICIT = 4, SET_ALWAYS = 5 };
enum { SYNC_TASKWAIT = 5, SYNC_TASKGROUP };
enum { MUTEX_CRITICAL = 5, MUTEX_ATOMIC, MUTEX_ORDERED };


/* The word that the runtime stores for the tool with each region, and with each task. */
union region_data {
    struct {
        uint16_t context, outer_context;
    };
    uint64_t bits;
};
union task_data {
    struct {
        uint16_t context, call; /* the task's activity when it was last suspended */
    };
    uint64_t bits;
};

static void begin_activity(enum call call, uint16_t context, uintptr_t caller, bool is_call_complete) {
    switch_activity(current_thread, (struct activity){call, context, caller, call == CALL_user_code ? 0 : NO_FRAME}, is_call_complete);
}

static void on_thread_begin(int kind, void *data UNUSED) {
    if (!current_thread || kind != THREAD_WORKER) return;
    current_thread->is_openmp = true;
    current_thread->call = CALL_omp_idle;
    begin_activity(CALL_omp_idle, 0, 0, false);
}

static void on_parallel_begin(void *task UNUSED, void *frame UNUSED, union region_data *region, unsigned size UNUSED,
                              int flags UNUSED, uintptr_t caller) {
    region->bits = 0;
    if (!current_thread) return;
    region->outer_context = current_thread->scope.context;
    region->context = caller ? get_openmp_context(region->outer_context, caller - 1) : region->outer_context;
    begin_activity(CALL_omp_fork, region->context, caller, false);
}

static void on_parallel_end(union region_data *region, void *task UNUSED, int flags UNUSED, uintptr_t caller UNUSED) {
    if (current_thread) begin_activity(CALL_user_code, region->outer_context, 0, true);
}

/* A worker is notified of the end of one region only when the next begins, so its wait is not charged to the region. */
static void on_implicit_task(int endpoint, union region_data *region, void *task UNUSED, unsigned size UNUSED,
                             unsigned index, int flags) {
    if (!current_thread || flags & TASK_INITIAL) return;
    if (endpoint == SCOPE_BEGIN) {
        begin_activity(CALL_user_code, region->context, 0, true);
        current_thread->user_site->calls += index == 0;
    } else if (index != 0 && current_thread->call == CALL_omp_barrier) {
        /* The next region is waiting for this thread, so the open interval is only relabelled. */
        current_thread->call = CALL_omp_idle;
        current_thread->address = 0;
        set_context(current_thread, 0);
    } else if (index != 0) {
        begin_activity(CALL_omp_idle, 0, 0, false);
    }
}

static void on_sync_region_wait(int kind, int endpoint, void *region, void *task UNUSED, uintptr_t caller) {
    if (!current_thread) return;
    bool waits_for_tasks = kind == SYNC_TASKWAIT || kind == SYNC_TASKGROUP;
    if (endpoint == SCOPE_BEGIN)
        begin_activity(waits_for_tasks ? CALL_omp_taskwait : CALL_omp_barrier, current_thread->scope.context, caller, false);
    else if (region || waits_for_tasks) /* a region's last barrier ends without one, and lasts until the join */
        begin_activity(CALL_user_code, current_thread->scope.context, 0, true);
}

static void on_task_create(void *parent UNUSED, void *frame UNUSED, union task_data *task, int flags,
                           int has_dependences UNUSED, uintptr_t caller) {
    task->bits = 0;
    struct thread *thread = flags & TASK_EXPLICIT ? enter_probe() : NULL;
    if (current_thread) task->context = current_thread->scope.context;
    if (!thread) return;
    count_traffic(thread, CALL_omp_task, caller, (struct traffic){0})->calls++;
    leave_probe(thread);
}

static void on_task_schedule(union task_data *previous, int status UNUSED, union task_data *next) {
    if (!current_thread || !previous || !next) return;
    *previous = (union task_data){.context = current_thread->scope.context, .call = current_thread->call};
    begin_activity(next->call, next->context, current_thread->address, false);
}

/* Locks are timed by their wrappers in gomp.c: some runtimes report a failing omp_test_lock like omp_set_lock. */
static enum call get_mutex_call(int kind) {
    if (kind == MUTEX_CRITICAL) return CALL_omp_critical;
    return kind == MUTEX_ATOMIC ? CALL_omp_atomic : kind == MUTEX_ORDERED ? CALL_omp_ordered : CALL_user_code;
}

static void on_mutex_acquire(int kind, unsigned hint UNUSED, unsigned implementation UNUSED, uint64_t id UNUSED,
                             uintptr_t caller) {
    if (current_thread && !current_thread->frame && get_mutex_call(kind)) begin_activity(get_mutex_call(kind), current_thread->scope.context, caller, false);
}

static void on_mutex_acquired(int kind, uint64_t id UNUSED, uintptr_t caller UNUSED) {
    if (current_thread && current_thread->call && current_thread->call == get_mutex_call(kind)) begin_activity(CALL_user_code, current_thread->scope.context, 0, true);
}

typedef void *(*lookup_function)(const char *);

static int initialize_tool(lookup_function lookup, int device UNUSED, void *data UNUSED) {
    int (*set_callback)(int, void *) = lookup("ompt_set_callback");
    if (!set_callback || set_callback(ON_SYNC_REGION_WAIT, on_sync_region_wait) != SET_ALWAYS) return false;
    set_callback(ON_THREAD_BEGIN, on_thread_begin);
    set_callback(ON_PARALLEL_BEGIN, on_parallel_begin);
    set_callback(ON_PARALLEL_END, on_parallel_end);
    set_callback(ON_IMPLICIT_TASK, on_implicit_task);
    set_callback(ON_TASK_CREATE, on_task_create);
    set_callback(ON_TASK_SCHEDULE, on_task_schedule);
    set_callback(ON_MUTEX_ACQUIRE, on_mutex_acquire);
    set_callback(ON_MUTEX_ACQUIRED, on_mutex_acquired);
    return true;
}

static void finalize_tool(void *data UNUSED) {}

EXPORT void *ompt_start_tool(unsigned version UNUSED, const char *runtime UNUSED) {
    static struct {
        __typeof__(initialize_tool) *initialize;
        __typeof__(finalize_tool) *finalize;
        uint64_t data;
    } tool = {initialize_tool, finalize_tool, 0};
    const char *other_tools = getenv("OMP_TOOL_LIBRARIES");
    return current_thread && !(other_tools && *other_tools) ? &tool : NULL; /* a runtime serves one tool only */
}
