/* Functions whose symbol versions differ in behaviour. Each mode checks itself, and prints "ok". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <omp.h>
#include <pthread.h>
#include <unistd.h>

#include "known_answer.h"

/* The interfaces of OpenMP 2.5 and of glibc before 2.3.2, whose objects are smaller than today's. */
void init_old_lock(void *), set_old_lock(void *), unset_old_lock(void *);
int init_old_condition(void *, void *), wait_for_old_condition(void *, pthread_mutex_t *, const struct timespec *);
__asm__(".symver init_old_lock, omp_init_nest_lock@OMP_1.0; .symver set_old_lock, omp_set_nest_lock@OMP_1.0;"
        ".symver unset_old_lock, omp_unset_nest_lock@OMP_1.0; .symver init_old_condition, pthread_cond_init@GLIBC_2.2.5;"
        ".symver wait_for_old_condition, pthread_cond_timedwait@GLIBC_2.2.5");

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
    long object, guard[8];
} old;

static void check_guard(void) {
    for (int i = 0; i < 8; i++) CHECK(old.guard[i] == 0);
}

int main(int argc, char **argv) {
    int count = 0;
    if (MODE("nested-lock")) {
        omp_nest_lock_t lock;
        omp_init_nest_lock(&lock);
#pragma omp parallel num_threads(2)
        for (int i = 0; i < 5; i++) {
            omp_set_nest_lock(&lock), omp_set_nest_lock(&lock);
            count++, usleep(1000);
            omp_unset_nest_lock(&lock), omp_unset_nest_lock(&lock);
        }
        CHECK(count == 10);
    }
    if (MODE("old-nested-lock")) {
        init_old_lock(&old);
        set_old_lock(&old), set_old_lock(&old), unset_old_lock(&old), unset_old_lock(&old);
        check_guard();
    }
    if (MODE("condition")) {
        pthread_condattr_t attributes;
        pthread_cond_t condition;
        pthread_condattr_init(&attributes);
        pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC); /* the old version would take the real-time clock */
        pthread_cond_init(&condition, &attributes);
        pthread_mutex_lock(&mutex);
        double end_s = read_clock_s() + 0.02;
        struct timespec deadline = {end_s, (end_s - (long)end_s) * 1e9};
        CHECK(pthread_cond_timedwait(&condition, &mutex, &deadline) == ETIMEDOUT && read_clock_s() >= end_s - 1e-6);
    }
    if (MODE("old-condition")) {
        init_old_condition(&old, NULL);
        pthread_mutex_lock(&mutex);
        CHECK(wait_for_old_condition(&old, &mutex, &(struct timespec){1}) == ETIMEDOUT);
        check_guard();
    }
    if (MODE("feature-detection")) {
        void *libc = dlopen("libc.so.6", RTLD_NOW);
        const char *names[] = {"close_range", "closefrom", "preadv2", "pthread_cond_clockwait", "__isoc23_fscanf"};
        for (int i = 0; i < 5; i++) CHECK(!dlsym(RTLD_DEFAULT, names[i]) == !dlsym(libc, names[i]));
    }
    puts("ok");
}
