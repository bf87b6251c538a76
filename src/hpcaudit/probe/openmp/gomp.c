/* Measures GCC's OpenMP runtime, which has no tool interface, by wrapping its functions. */
#include "core/diagnostics.h"
#include "core/source.h"
#include "core/timing.h"
#include "loader/resolve.h"
#include "openmp/runtimes.h"

typedef void (*outlined_function)(void *);

/* The runtime receives a trampoline for each outlined function. Its data must stay as it is, since some entry points
   read or copy it, so every trampoline is a function of its own, which knows its index in this table. */
enum { TRAMPOLINE_COUNT = 4096, MAX_TRAMPOLINES_WITH_CONTEXT = 3000, IS_TASK = 1 << 16 };
static struct interner trampolines; /* (context and IS_TASK, outlined function), with the runtime */

static __attribute__((noinline)) void run_outlined(void *data, uint32_t index) {
    const struct interned *trampoline = &trampolines.entries[index];
    const struct runtime *outer_runtime = region_runtime;
    region_runtime = (const struct runtime *)trampoline->value;
    struct thread *thread = current_thread;
    struct activity after = {0};
    if (thread) {
        after = get_activity(thread);
        bool is_master = after.call == CALL_omp_fork;
        if (is_master) {
            after.call = CALL_omp_join;
        } else if (!(trampoline->parent & IS_TASK)) {
            thread->is_openmp = true;
            /* Until its first region, a worker is idle too. */
            thread->call = CALL_omp_idle;
            thread->address = 0;
            after = (struct activity){.call = CALL_omp_idle, .frame = NO_FRAME};
        }
        switch_activity(thread, (struct activity){.context = (uint16_t)trampoline->parent}, is_master);
        thread->user_site->calls += is_master;
    }
    ((outlined_function)trampoline->key)(data);
    if (thread && thread == current_thread) switch_activity(thread, after, false);
    region_runtime = outer_runtime;
}

#define NUMBERS_8(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define NUMBERS_64(X, n)                                                                    \
    NUMBERS_8(X, n##0) NUMBERS_8(X, n##1) NUMBERS_8(X, n##2) NUMBERS_8(X, n##3)             \
    NUMBERS_8(X, n##4) NUMBERS_8(X, n##5) NUMBERS_8(X, n##6) NUMBERS_8(X, n##7)
#define NUMBERS_512(X, n)                                                                   \
    NUMBERS_64(X, n##0) NUMBERS_64(X, n##1) NUMBERS_64(X, n##2) NUMBERS_64(X, n##3)         \
    NUMBERS_64(X, n##4) NUMBERS_64(X, n##5) NUMBERS_64(X, n##6) NUMBERS_64(X, n##7)
/* In octal. */
#define NUMBERS_4096(X)                                                                     \
    NUMBERS_512(X, 00) NUMBERS_512(X, 01) NUMBERS_512(X, 02) NUMBERS_512(X, 03)             \
    NUMBERS_512(X, 04) NUMBERS_512(X, 05) NUMBERS_512(X, 06) NUMBERS_512(X, 07)

#define X(number) static void run_trampoline_##number(void *data) { run_outlined(data, number); }
NUMBERS_4096(X)
#undef X

/* A switch compiles to a table of offsets. A table of pointers would cost every process 4,096 relocations. */
static outlined_function get_trampoline_function(uint32_t index) {
#define X(number) case number: return run_trampoline_##number;
    switch (index) { NUMBERS_4096(X) }
#undef X
    return NULL;
}

static uint32_t add_trampoline(uintptr_t function, uint32_t key, const struct runtime *runtime) {
    if (interner_get_count(&trampolines) >= MAX_TRAMPOLINES_WITH_CONTEXT) {
        SET_DIAGNOSTIC(regions, "there were more than 3,000 OpenMP regions and tasks; the regions' times are too low");
        key &= IS_TASK;
    }
    uint32_t index = intern(&trampolines, key, function, (uintptr_t)runtime);
    if (!index) SET_DIAGNOSTIC(openmp, "there were more than 4,000 OpenMP regions and tasks");
    return index;
}

static word get_trampoline(word function, uint32_t key, const struct runtime *runtime) {
    uint32_t index = interner_find(&trampolines, key, function);
    if (unlikely(!index)) index = add_trampoline(function, key, runtime);
    if (!index) return function;
    /* The library may have been loaded again, with its runtime elsewhere. */
    if (unlikely(trampolines.entries[index].value != (uintptr_t)runtime)) trampolines.entries[index].value = (uintptr_t)runtime;
    return (word)get_trampoline_function(index);
}

static bool init_trampolines(void) { return interner_start(&trampolines, TRAMPOLINE_COUNT); }

/* A region may start inside a timed call, as in an MPI reduction's operator; that call resumes afterwards. */
struct runtime_call {
    struct thread *thread;
    struct activity outer_activity;
};

INLINE struct runtime_call enter_runtime(enum call call, uint16_t context, uintptr_t caller) {
    struct runtime_call open_call = {current_thread, get_activity(current_thread)};
    switch_activity(open_call.thread, (struct activity){call, context, caller, NO_FRAME}, false);
    return open_call;
}

INLINE struct runtime_call begin_team(word *function, const struct runtime *runtime, uintptr_t caller) {
    uint16_t context = get_openmp_context(current_thread->scope.context, *function);
    *function = get_trampoline(*function, context, runtime);
    return enter_runtime(CALL_omp_fork, context, caller);
}

INLINE struct runtime_call begin_task(word *function, const struct runtime *runtime, uintptr_t caller) {
    *function = get_trampoline(*function, IS_TASK | current_thread->scope.context, runtime);
    return enter_runtime(CALL_omp_task, current_thread->scope.context, caller);
}

static THREAD_LOCAL struct {
    unsigned depth;
    struct split_region {
        const struct runtime *runtime;
        uint16_t outer_context;
    } open[16];
} split_regions;

static void *get_runtime_function(const struct runtime *runtime, enum gomp_function function, const char *name) {
    if (unlikely(!runtime->functions[function])) fail_unresolved(name);
    return runtime->functions[function];
}

#define WORDS_0 void
#define WORDS_1 word a
#define WORDS_2 WORDS_1, word b
#define WORDS_3 WORDS_2, word c
#define WORDS_4 WORDS_3, word d
#define WORDS_5 WORDS_4, word e
#define WORDS_6 WORDS_5, word f
#define WORDS_7 WORDS_6, word g
#define WORDS_8 WORDS_7, word h
#define WORDS_10 WORDS_8, word i, word j
#define WORDS_11 WORDS_10, word k
#define PASS_0
#define PASS_1 a
#define PASS_2 a, b
#define PASS_3 a, b, c
#define PASS_4 a, b, c, d
#define PASS_5 a, b, c, d, e
#define PASS_6 a, b, c, d, e, f
#define PASS_7 a, b, c, d, e, f, g
#define PASS_8 a, b, c, d, e, f, g, h
#define PASS_10 a, b, c, d, e, f, g, h, i, j
#define PASS_11 a, b, c, d, e, f, g, h, i, j, k

/* Declares `runtime` and `real`. Results are passed on as the whole register, whatever their type. */
#define FIND_FUNCTION(name, runtime_expression)                         \
    const struct runtime *runtime = (runtime_expression);      \
    __typeof__(name) *real = get_runtime_function(runtime, FUNCTION_##name, #name)
#define IS_UNTIMED (!current_thread || runtime->has_ompt)

#define TIMED(name, count, call)                                                    \
    EXPORT word name(WORDS_##count) {                                               \
        FIND_FUNCTION(name, find_runtime(CALLER, #name));                                      \
        if (IS_UNTIMED) return real(PASS_##count);  \
        RETURN_TIMED(CALL_##call, real(PASS_##count));                              \
    }

/* The OMP_1.0 versions take a lock of another layout, so references to them bypass the probe. Locks are timed even
   if the runtime has OMPT; see get_mutex_call in ompt.c. */
#define LOCK_VERSION(name, wrapper, version)                                        \
    EXPORT word wrapper(word lock) {                                                \
        word (*real)(word) = get_runtime_function(find_runtime(CALLER, #name), FUNCTION_##name, #name); \
        RETURN_TIMED(CALL_omp_lock, real(lock));                                    \
    }                                                                               \
    EXPORT_VERSION(wrapper, name, version)
#define LOCKS(name) LOCK_VERSION(name, wrap_gnu_##name, "OMP_3.0") LOCK_VERSION(name, wrap_llvm_##name, "VERSION")

#define RUNS_OUTLINED(name, count, begin)                     \
    EXPORT word name(WORDS_##count) {                         \
        FIND_FUNCTION(name, find_runtime(a, #name));                     \
        if (IS_UNTIMED) return real(PASS_##count);            \
        struct runtime_call open_call = begin(&a, runtime, CALLER);      \
        word result = real(PASS_##count);                     \
        switch_activity(open_call.thread, open_call.outer_activity, true);    \
        return result;                                        \
    }
#define FORKS(name, count) RUNS_OUTLINED(name, count, begin_team)
#define DEFERS(name, count) RUNS_OUTLINED(name, count, begin_task)

#define OPENS(name, count)                                                                            \
    EXPORT word name(WORDS_##count) {                                                                 \
        FIND_FUNCTION(name, find_runtime(a, #name));                                                             \
        split_regions.open[split_regions.depth++ % ARRAY_LENGTH(split_regions.open)] =                      \
            (struct split_region){runtime, current_thread ? current_thread->scope.context : 0};                           \
        if (IS_UNTIMED) return real(PASS_##count);                                                    \
        struct thread *thread = begin_team(&a, runtime, CALLER).thread;                               \
        word result = real(PASS_##count);                                                             \
        switch_activity(thread, (struct activity){.context = thread->scope.context}, true);           \
        thread->user_site->calls++;                                                                         \
        return result;                                                                                \
    }

#define CLOSES(name, count)                                                                           \
    EXPORT word name(void) {                                                                          \
        struct split_region region = split_regions.open[--split_regions.depth % ARRAY_LENGTH(split_regions.open)]; \
        FIND_FUNCTION(name, region.runtime ? region.runtime : find_runtime(CALLER, #name));                      \
        if (IS_UNTIMED) return real();                                                                \
        struct thread *thread = enter_runtime(CALL_omp_join, current_thread->scope.context, CALLER).thread;     \
        word result = real();                                                                         \
        switch_activity(thread, (struct activity){.context = region.outer_context}, true);            \
        return result;                                                                                \
    }

GOMP_FUNCTIONS(TIMED, LOCKS, FORKS, DEFERS, OPENS, CLOSES)

REGISTER_SOURCE(.init = init_trampolines);
