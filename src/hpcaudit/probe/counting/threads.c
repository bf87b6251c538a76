/* Points each thread's %gs at its own counters. A thread created by a raw clone shares its parent's counters, which
 * can lose counts but cannot corrupt the program. */
#include <asm/prctl.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "counting.h"

static struct thread_area *areas;
static pthread_key_t area_key;
static bool is_started, is_modelling;

#define FOR_EACH_AREA(area) \
    for (struct thread_area *area = __atomic_load_n(&areas, __ATOMIC_ACQUIRE); area; area = area->next)

void *map_zeroed(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* Reuses the area of an exited thread, so that memory use is bounded by the number of concurrent threads. */
static struct thread_area *claim_area(void) {
    FOR_EACH_AREA(area) {
        if (!__atomic_exchange_n(&area->in_use, 1, __ATOMIC_ACQUIRE))
            return area;
    }
    struct thread_area *area = map_zeroed(sizeof *area + plan->counter_count * sizeof(struct counter));
    if (!area)
        return NULL;
    *area = (struct thread_area){
        .modelling = is_modelling, .on_sampled_access = sampled_access_entry, .self = area, .next = areas, .in_use = 1};
    while (!__atomic_compare_exchange_n(&areas, &area->next, area, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        continue;
    return area;
}

static void release_area(void *area) { __atomic_store_n(&((struct thread_area *)area)->in_use, 0, __ATOMIC_RELEASE); }

static bool attach_area(void) {
    struct thread_area *area = claim_area();
    return area && pthread_setspecific(area_key, area) == 0 && syscall(SYS_arch_prctl, ARCH_SET_GS, area) == 0;
}

/* Resolved once: dlsym takes the dynamic loader's lock, which could deadlock with a thread that waits for this one. */
static __typeof__(pthread_create) *resolve_pthread_create(void) {
    static __typeof__(pthread_create) *next;
    return next ? next : (next = dlsym(RTLD_NEXT, "pthread_create"));
}

bool init_thread_areas(void) {
    resolve_pthread_create();
    uintptr_t base = 1;
    syscall(SYS_arch_prctl, ARCH_GET_GS, &base);
    is_started = base == 0 && pthread_key_create(&area_key, release_area) == 0 && attach_area();
    return is_started;
}

bool have_other_threads_exited(void) {
    FOR_EACH_AREA(area) {
        if (__atomic_load_n(&area->in_use, __ATOMIC_RELAXED) && area != pthread_getspecific(area_key))
            return false;
    }
    return true;
}

void reset_thread_areas_after_fork(void) {
    FOR_EACH_AREA(area) {
        memset(area->counters, 0, plan->counter_count * sizeof(struct counter));
        area->in_use = area == pthread_getspecific(area_key);
    }
}

void set_threads_modelling(bool modelling) {
    is_modelling = modelling;
    FOR_EACH_AREA(area) { __atomic_store_n(&area->modelling, modelling, __ATOMIC_RELAXED); }
}

struct counter sum_counter(uint32_t counter) {
    struct counter sum = {0};
    FOR_EACH_AREA(area) {
        sum.counting_only += __atomic_load_n(&area->counters[counter].counting_only, __ATOMIC_RELAXED);
        sum.modelling += __atomic_load_n(&area->counters[counter].modelling, __ATOMIC_RELAXED);
    }
    return sum;
}

struct thread_start {
    void *(*routine)(void *);
    void *argument;
};

static void *run_thread(void *pointer) {
    struct thread_start start = *(struct thread_start *)pointer;
    free(pointer);
    attach_area();
    return start.routine(start.argument);
}

EXPORTED int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *),
                            void *argument) {
    __typeof__(pthread_create) *create = resolve_pthread_create();
    struct thread_start *start = is_started ? malloc(sizeof *start) : NULL;
    if (!start)
        return create(thread, attributes, routine, argument);
    *start = (struct thread_start){routine, argument};
    int error = create(thread, attributes, run_thread, start);
    if (error)
        free(start);
    return error;
}

/* glibc's thrd_create bypasses pthread_create. <threads.h> is newer than the oldest supported glibc, so the types are
 * spelled out: thrd_t is pthread_t, and the routine's int result is returned in the same register as a pointer. */
EXPORTED int thrd_create(pthread_t *thread, void *(*routine)(void *), void *argument) {
    static __typeof__(thrd_create) *next_thrd_create;
    if (!next_thrd_create)
        next_thrd_create = dlsym(RTLD_NEXT, "thrd_create");
    struct thread_start *start = is_started ? malloc(sizeof *start) : NULL;
    if (!start)
        return next_thrd_create(thread, routine, argument);
    *start = (struct thread_start){routine, argument};
    int status = next_thrd_create(thread, run_thread, start);
    if (status != 0)
        free(start);
    return status;
}
