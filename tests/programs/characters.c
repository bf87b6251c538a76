/* Copies two files character by character from one call site, the second inside a region.
   With an argument, it first creates a thread, so that libc locks its streams. */
#include <hpcaudit.h>
#include <pthread.h>

#include "known_answer.h"

static void *do_nothing(void *argument) { return argument; }

static __attribute__((noinline)) long copy_file(const char *source_path, const char *target_path) {
    FILE *source = fopen(source_path, "r"), *target = fopen(target_path, "w");
    long sum = 0;
    for (int character; (character = getc(source)) != EOF;) sum += putc(character, target);
    fclose(source), fclose(target);
    return sum;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc > 1) pthread_create(&thread, NULL, do_nothing, NULL), pthread_join(thread, NULL);
    long sum = copy_file("first", "first.copy");
    hpcaudit_start("second");
    sum += copy_file("second", "second.copy");
    hpcaudit_stop("second");
    printf("%ld\n", sum);
}
