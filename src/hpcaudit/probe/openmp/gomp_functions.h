/* The functions of GCC's OpenMP runtime that the probe wraps (see its libgomp_g.h), with their numbers of arguments.
   TIMED(name, arguments, call) only waits or schedules, and LOCKS(name) acquires a lock. FORKS(name, arguments) starts
   a team, and DEFERS creates a task; their first argument is the outlined function.
   Before GCC 4.9, a region was OPENS, the function, and CLOSES. */
#pragma once

#define GOMP_SCHEDULES(X, prefix, suffix, arguments, ...)                                                          \
    X(prefix##dynamic##suffix, arguments, ##__VA_ARGS__) X(prefix##guided##suffix, arguments, ##__VA_ARGS__)       \
    X(prefix##nonmonotonic_dynamic##suffix, arguments, ##__VA_ARGS__)                                              \
    X(prefix##nonmonotonic_guided##suffix, arguments, ##__VA_ARGS__)

#define GOMP_RUNTIME_SCHEDULES(X, prefix, suffix, arguments, ...)                                                  \
    X(prefix##runtime##suffix, arguments, ##__VA_ARGS__) X(prefix##nonmonotonic_runtime##suffix, arguments, ##__VA_ARGS__) \
    X(prefix##maybe_nonmonotonic_runtime##suffix, arguments, ##__VA_ARGS__)

#define GOMP_FUNCTIONS(TIMED, LOCKS, FORKS, DEFERS, OPENS, CLOSES)                                                 \
    TIMED(GOMP_barrier, 0, omp_barrier) TIMED(GOMP_barrier_cancel, 0, omp_barrier)                                 \
    TIMED(GOMP_loop_end, 0, omp_barrier) TIMED(GOMP_loop_end_cancel, 0, omp_barrier)                               \
    TIMED(GOMP_sections_end, 0, omp_barrier) TIMED(GOMP_sections_end_cancel, 0, omp_barrier)                       \
    TIMED(GOMP_single_copy_start, 0, omp_barrier) TIMED(GOMP_single_copy_end, 1, omp_barrier)                      \
    TIMED(GOMP_workshare_task_reduction_unregister, 1, omp_barrier)                                                \
    TIMED(GOMP_taskwait, 0, omp_taskwait) TIMED(GOMP_taskwait_depend, 1, omp_taskwait)                             \
    TIMED(GOMP_taskgroup_end, 0, omp_taskwait)                                                                     \
    TIMED(GOMP_critical_start, 0, omp_critical) TIMED(GOMP_critical_name_start, 1, omp_critical)                   \
    TIMED(GOMP_atomic_start, 0, omp_atomic) TIMED(GOMP_ordered_start, 0, omp_ordered)                              \
    LOCKS(omp_set_lock) LOCKS(omp_set_lock_) LOCKS(omp_set_nest_lock) LOCKS(omp_set_nest_lock_)                    \
    GOMP_SCHEDULES(TIMED, GOMP_loop_, _next, 2, omp_schedule)                                                      \
    GOMP_SCHEDULES(TIMED, GOMP_loop_ull_, _next, 2, omp_schedule)                                                  \
    GOMP_RUNTIME_SCHEDULES(TIMED, GOMP_loop_, _next, 2, omp_schedule)                                              \
    GOMP_RUNTIME_SCHEDULES(TIMED, GOMP_loop_ull_, _next, 2, omp_schedule)                                          \
    TIMED(GOMP_loop_ordered_static_next, 2, omp_ordered) TIMED(GOMP_loop_ordered_dynamic_next, 2, omp_ordered)     \
    TIMED(GOMP_loop_ordered_guided_next, 2, omp_ordered) TIMED(GOMP_loop_ordered_runtime_next, 2, omp_ordered)     \
    FORKS(GOMP_parallel, 4) FORKS(GOMP_parallel_reductions, 4) FORKS(GOMP_parallel_sections, 5)                    \
    FORKS(GOMP_parallel_loop_static, 8) GOMP_SCHEDULES(FORKS, GOMP_parallel_loop_, , 8)                            \
    GOMP_RUNTIME_SCHEDULES(FORKS, GOMP_parallel_loop_, , 7)                                                        \
    DEFERS(GOMP_task, 10) DEFERS(GOMP_taskloop, 11) DEFERS(GOMP_taskloop_ull, 11)                                  \
    OPENS(GOMP_parallel_start, 3) OPENS(GOMP_parallel_sections_start, 4) OPENS(GOMP_parallel_loop_runtime_start, 6) \
    OPENS(GOMP_parallel_loop_static_start, 7) OPENS(GOMP_parallel_loop_dynamic_start, 7)                           \
    OPENS(GOMP_parallel_loop_guided_start, 7) CLOSES(GOMP_parallel_end, 0)
