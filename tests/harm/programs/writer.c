/* What the writer thread and the probe's memory must not change. Each mode checks itself, and prints "ok". */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "known_answer.h"

#ifdef THREAD_LOCAL_BYTES
static __thread volatile char thread_local_data[THREAD_LOCAL_BYTES];
#endif

/* An ID that has no other process, so that RLIMIT_NPROC counts only this one's tasks. */
#define UNUSED_ID (2000000 + getpid())

static long read_status(const char *path, const char *format) {
    char line[256];
    long value = -1;
    FILE *file = fopen(path, "r");
    while (value < 0 && fgets(line, sizeof line, file)) sscanf(line, format, &value);
    fclose(file);
    return value;
}

static void drop_privileges(void) { CHECK(setgid(UNUSED_ID) == 0 && setuid(UNUSED_ID) == 0); }

static void *wait_forever(void *argument) { return pause(), argument; }

int main(int argc, char **argv) {
#ifdef THREAD_LOCAL_BYTES
    thread_local_data[0] = 1;
#endif
    if (MODE("errno-during-checkpoints")) {
        errno = EDOM;
        for (double end_s = read_clock_s() + 0.45; read_clock_s() < end_s;) CHECK(*(volatile int *)&errno == EDOM);
    }
    if (MODE("credentials")) {
        drop_privileges();
        DIR *tasks = opendir("/proc/self/task");
        char path[300];
        for (struct dirent *task; (task = readdir(tasks));) {
            sprintf(path, "/proc/self/task/%s/status", task->d_name);
            CHECK(task->d_name[0] == '.' || read_status(path, "Uid: %ld") == UNUSED_ID);
        }
    }
    if (argc > 1 && strcmp(argv[1], "lock-memory") == 0) { /* without a limit in argv[2], prints the size in kB */
        if (argc == 2) return printf("%ld\n", read_status("/proc/self/status", "VmSize: %ld")), 0;
        CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){atol(argv[2]) << 10, atol(argv[2]) << 10}) == 0);
        drop_privileges();
        CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
        long locked_kb = read_status("/proc/self/status", "VmLck: %ld");
        CHECK(locked_kb > 1000 && malloc(2 << 20) && read_status("/proc/self/status", "VmLck: %ld") >= locked_kb + 2048);
        CHECK(!malloc(8 << 20));
    }
    if (MODE("process-limit")) {
        drop_privileges();
        CHECK(setrlimit(RLIMIT_NPROC, &(struct rlimit){2, 2}) == 0);
        pid_t child = fork();
        if (child == 0) _exit(0);
        CHECK(child > 0 && waitpid(child, NULL, 0) == child);
    }
    if (MODE("thread-limit")) {
        pthread_t thread;
        drop_privileges();
        CHECK(setrlimit(RLIMIT_NPROC, &(struct rlimit){2, 2}) == 0 && pthread_create(&thread, NULL, wait_forever, NULL) == 0);
    }
    if (MODE("no-arena-for-threads")) {
        pthread_t thread;
        long initial_kb = read_status("/proc/self/status", "VmSize: %ld");
        CHECK(pthread_create(&thread, NULL, wait_forever, NULL) == 0);
        usleep(50000);
        CHECK(read_status("/proc/self/status", "VmSize: %ld") - initial_kb < 32 << 10);
    }
    if (MODE("raw-exit-group")) puts("ok"), fflush(stdout), syscall(SYS_exit_group, 0);
    if (MODE("raw-exit")) puts("ok"), fflush(stdout), syscall(SYS_exit, 0);
    if (MODE("quick-exit")) puts("ok"), fflush(stdout), quick_exit(0);
    if (argc > 1 && strcmp(argv[1], "peak") == 0) {
        memset((void *)(volatile char *)mmap(NULL, 50 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 50 << 20);
        return printf("%ld\n", read_status("/proc/self/status", "VmHWM: %ld") * 1024), 0;
    }
    puts("ok");
}
