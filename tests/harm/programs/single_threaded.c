/* Prints "ok" if libc and libstdc++ would take their single-threaded paths after the first checkpoint. */
#include <stdio.h>
#include <unistd.h>

extern char __libc_single_threaded __attribute__((weak));
extern int __pthread_key_create(void) __attribute__((weak)); /* what libstdc++ tests before glibc 2.32 */

#ifdef THREAD_LOCAL_BYTES
__thread char thread_local_data[THREAD_LOCAL_BYTES];
#endif

int main(void) {
    usleep(120000);
    puts((&__libc_single_threaded ? __libc_single_threaded : !__pthread_key_create) ? "ok" : "multi-threaded");
}
