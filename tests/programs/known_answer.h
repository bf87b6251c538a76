/* Work of a known duration, for known-answer programs. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline double read_clock_s(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Returns the real duration, which is longer on a busy machine. */
static inline __attribute__((always_inline)) double spin(double seconds) {
    double start = read_clock_s();
    do
        for (volatile int i = 0; i < 5000; i++) continue;
    while (read_clock_s() - start < seconds);
    return read_clock_s() - start;
}

#define MODE(name) (argc > 1 && strcmp(argv[1], name) == 0)
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(99)))
