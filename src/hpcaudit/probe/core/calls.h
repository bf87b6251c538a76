/* Everything that the probe times, as X(name, group, kind). */
#pragma once
#include "gpu/cuda/cuda_calls.h"
#include "mpi_calls.h" /* generated */

#define OPENMP_CALLS(X)                                                                                        \
    X(omp_fork, OMP, schedule) X(omp_join, OMP, barrier) X(omp_idle, OMP, idle) X(omp_barrier, OMP, barrier)   \
    X(omp_taskwait, OMP, barrier) X(omp_schedule, OMP, schedule) X(omp_task, OMP, task)                        \
    X(omp_critical, OMP, lock) X(omp_atomic, OMP, lock) X(omp_ordered, OMP, lock) X(omp_lock, OMP, lock)

#define PTHREAD_CALLS(X)                                                                                       \
    X(pthread_join, PTHREAD, wait) X(pthread_barrier_wait, PTHREAD, wait) X(pthread_cond_wait, PTHREAD, wait)  \
    X(pthread_mutex_lock, PTHREAD, lock) X(pthread_rwlock_lock, PTHREAD, lock) X(sem_wait, PTHREAD, wait)      \
    X(sched_yield, PTHREAD, wait)

#define SLEEP_CALLS(X) \
    X(sleep, ETC, sleep) X(usleep, ETC, sleep) X(nanosleep, ETC, sleep) X(clock_nanosleep, ETC, sleep)

#define IO_CALLS(X)                                                                                            \
    X(open, IO, file) X(close, IO, file) X(fsync, IO, file) X(lseek, IO, file) X(ftruncate, IO, file)          \
    X(read, IO, read) X(pread, IO, read) X(readv, IO, read)                                                    \
    X(write, IO, write) X(pwrite, IO, write) X(writev, IO, write)                                              \
    X(fopen, IO, file) X(fclose, IO, file) X(fflush, IO, file) X(fseek, IO, file)                              \
    X(fread, IO, read) X(fgets, IO, read) X(fgetc, IO, read) X(getline, IO, read) X(fscanf, IO, read)          \
    X(fwrite, IO, write) X(fputs, IO, write) X(fputc, IO, write) X(fprintf, IO, write)

/* `user_code` is all time outside timed calls. */
#define ALL_CALLS(X) \
    X(user_code, USER, own) OPENMP_CALLS(X) PTHREAD_CALLS(X) SLEEP_CALLS(X) IO_CALLS(X) MPI_CALLS(X) CUDA_CALLS(X)

#define X(name, group, kind) CALL_##name,
enum call { ALL_CALLS(X) CALL_COUNT };
#undef X

enum group { GROUP_USER, GROUP_MPI, GROUP_OMP, GROUP_PTHREAD, GROUP_IO, GROUP_ETC, GROUP_CUDA, GROUP_COUNT };

static inline enum group get_call_group(enum call call) {
#define X(name, group, kind) GROUP_##group,
    static const unsigned char groups[] = {ALL_CALLS(X)};
#undef X
    return groups[call];
}
