/* Shared by the gallery's programs. Each has one injected problem; the argument `fixed` selects its fixed variant. */
#pragma once
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NOINLINE static __attribute__((noipa))
#define INLINE static inline __attribute__((always_inline))

static int rank, rank_count, is_fixed;

INLINE void initialise(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    is_fixed = argc > 1 && strcmp(argv[1], "fixed") == 0;
}

/* About one nanosecond per iteration. */
INLINE void run_iterations(long iteration_count) {
    unsigned long state = 1;
    for (long iteration = 0; iteration < iteration_count; iteration++) {
        state = state * 6364136223846793005UL + 1;
        __asm__ volatile("" : "+r"(state));
    }
}

INLINE double read_clock_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* Busy-waits on the wall clock, so that the expected result is the same on every processor. */
INLINE void spin_ms(double duration_ms) {
    for (double end_ms = read_clock_ms() + duration_ms; read_clock_ms() < end_ms;)
        run_iterations(10000);
}
