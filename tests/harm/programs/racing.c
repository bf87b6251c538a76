/* Drives the probe from several threads at once, past two checkpoints. The program itself has no data race. */
#include <dlfcn.h>
#include <fcntl.h>
#include <hpcaudit.h>
#include <pthread.h>
#include <unistd.h>

#include "known_answer.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void *run_worker(void *argument) {
    char name[32];
    snprintf(name, sizeof name, "data-%ld", (long)argument);
    for (int step = 0; step < 20; step++) {
        hpcaudit_start(name);
        int file = open(name, O_WRONLY | O_CREAT, 0600);
        CHECK(write(file, name, 4) == 4 && close(file) == 0);
        pthread_mutex_lock(&mutex);
        spin(0.0005);
        dlclose(dlopen("libresolv.so.2", RTLD_NOW));
        pthread_mutex_unlock(&mutex);
        hpcaudit_stop(name);
        usleep(1000);
    }
    return NULL;
}

int main(void) {
    for (long round = 0; round < 5; round++) {
        pthread_t threads[3];
        for (long i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, run_worker, (void *)(3 * round + i)) == 0);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    }
    puts("ok");
}
