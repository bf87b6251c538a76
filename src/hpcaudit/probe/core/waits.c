/* Times sleeps and the waits of POSIX threads, which sampling on a CPU clock cannot see. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <unistd.h>

#include "core/timing.h"
#include "loader/resolve.h"
#include "output/writer.h"

/* A process that waits takes no samples, so nothing else would start a deferred writer. */
#define RETURN_WAIT(call, expression) \
    writer_start_deferred();          \
    RETURN_TIMED(CALL_##call, expression)

#define WRAP(type, name, call, parameters, arguments) \
    EXPORT type name parameters { RETURN_WAIT(call, NEXT(name) arguments); }

#define WRAP_VERSION(name, suffix, version, call, parameters, arguments)       \
    EXPORT int wrap_##name##suffix parameters {                                \
        __typeof__(wrap_##name##suffix) *real = NEXT_SYMBOL(#name, version);   \
        RETURN_WAIT(call, real arguments);                                     \
    }                                                                          \
    EXPORT_VERSION(wrap_##name##suffix, name, version)

/* For functions that glibc 2.30 added to libpthread, and that 2.34 moved to libc. */
#define WRAP_SINCE_2_30(name, ...) \
    WRAP_VERSION(name, _2_30, "GLIBC_2.30", __VA_ARGS__) WRAP_VERSION(name, _2_34, "GLIBC_2.34", __VA_ARGS__)

#if defined(__x86_64__) || defined(__s390x__)
/* The versions before 2.3.2 take a condition variable of another layout, so references to them bypass the probe. */
#define WRAP_CONDITION(name, ...) WRAP_VERSION(name, , "GLIBC_2.3.2", pthread_cond_wait, __VA_ARGS__)
#else
#define WRAP_CONDITION(name, ...) WRAP(int, name, pthread_cond_wait, __VA_ARGS__)
#endif

typedef const struct timespec *timeout;

WRAP(unsigned, sleep, sleep, (unsigned seconds), (seconds))
WRAP(int, usleep, usleep, (useconds_t microseconds), (microseconds))
WRAP(int, nanosleep, nanosleep, (timeout time, struct timespec *remaining), (time, remaining))
WRAP(int, clock_nanosleep, clock_nanosleep, (clockid_t clock, int flags, timeout time, struct timespec *remaining),
     (clock, flags, time, remaining))
WRAP(int, sched_yield, sched_yield, (void), ())
WRAP(int, pthread_join, pthread_join, (pthread_t thread, void **value), (thread, value))
WRAP(int, pthread_barrier_wait, pthread_barrier_wait, (pthread_barrier_t *barrier), (barrier))
WRAP(int, sem_wait, sem_wait, (sem_t *semaphore), (semaphore))
WRAP(int, sem_timedwait, sem_wait, (sem_t *semaphore, timeout time), (semaphore, time))
WRAP_SINCE_2_30(sem_clockwait, sem_wait, (sem_t *semaphore, clockid_t clock, timeout time), (semaphore, clock, time))
WRAP_CONDITION(pthread_cond_wait, (pthread_cond_t *condition, pthread_mutex_t *mutex), (condition, mutex))
WRAP_CONDITION(pthread_cond_timedwait, (pthread_cond_t *condition, pthread_mutex_t *mutex, timeout time),
               (condition, mutex, time))
WRAP_SINCE_2_30(pthread_cond_clockwait, pthread_cond_wait,
                (pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock, timeout time),
                (condition, mutex, clock, time))

/* A free lock is acquired without timing. `is_certainly_free` lets libc use its single-threaded fast path. */
#define WRAP_LOCK(name, try_name, call, type, is_certainly_free)                 \
    EXPORT int name(type *lock) {                                                \
        if (!current_thread || (is_certainly_free)) return NEXT(name)(lock);     \
        int error = NEXT(try_name)(lock);                                        \
        if (likely(error != EBUSY)) return error;                                \
        RETURN_TIMED(CALL_##call, NEXT(name)(lock));                             \
    }

WRAP_LOCK(pthread_mutex_lock, pthread_mutex_trylock, pthread_mutex_lock, pthread_mutex_t,
          *is_single_threaded && !lock->__data.__lock)
WRAP_LOCK(pthread_rwlock_rdlock, pthread_rwlock_tryrdlock, pthread_rwlock_lock, pthread_rwlock_t, false)
WRAP_LOCK(pthread_rwlock_wrlock, pthread_rwlock_trywrlock, pthread_rwlock_lock, pthread_rwlock_t, false)
