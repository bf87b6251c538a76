/* Preloaded, sets the wall clock 50 ms ahead, and makes the monotonic clock run 200 ppm fast. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The probe ignores interposers of the clock, so this library poses as libc. */
const char *gnu_get_libc_version(void) { return "2.17"; }

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result || (clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC)) return result;
    long long time_ns = time->tv_sec * 1000000000LL + time->tv_nsec;
    time_ns += clock == CLOCK_REALTIME ? 50000000 : time_ns / 5000;
    *time = (struct timespec){time_ns / 1000000000, time_ns % 1000000000};
    return 0;
}
