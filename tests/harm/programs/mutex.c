/* Two threads count under a mutex, or without it if there is an argument. Then it takes a signal. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static long count;

static void *run_worker(void *skips_lock) {
    for (int i = 0; i < 20000; i++) {
        if (!skips_lock) pthread_mutex_lock(&mutex);
        count++;
        if (!skips_lock) pthread_mutex_unlock(&mutex);
    }
    usleep(120000); /* past the first checkpoint */
    return NULL;
}

static void print_result(int number) { write(1, "ok\n", 3); }

int main(int argc, char **argv) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, run_worker, argv[1]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = print_result, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}
