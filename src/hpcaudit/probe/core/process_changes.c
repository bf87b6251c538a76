/* Wraps the calls that the writer thread would disturb, or that would leave it behind. */
#include <sched.h>
#include <stdarg.h>

#include "core/process.h"
#include "core/syscall.h"
#include "core/thread.h"
#include "loader/resolve.h"
#include "output/writer.h"

/* grp.h is not included, because its `struct group` collides with `enum group`. */
#define WRAP_WITHOUT_WRITER(name, parameters, arguments) \
    EXPORT int name parameters {                         \
        bool was_running = writer_stop();                \
        int result = NEXT(name) arguments;               \
        if (was_running) writer_start();                 \
        return result;                                   \
    }

/* The kernel refuses user and mount namespaces to a process with several threads. */
WRAP_WITHOUT_WRITER(unshare, (int flags), (flags))
WRAP_WITHOUT_WRITER(setns, (int descriptor, int kind), (descriptor, kind))

/* Credentials belong to each thread, and libc changes them only in the threads that it knows. */
WRAP_WITHOUT_WRITER(setuid, (uid_t id), (id))
WRAP_WITHOUT_WRITER(setgid, (gid_t id), (id))
WRAP_WITHOUT_WRITER(seteuid, (uid_t id), (id))
WRAP_WITHOUT_WRITER(setegid, (gid_t id), (id))
WRAP_WITHOUT_WRITER(setreuid, (uid_t real, uid_t effective), (real, effective))
WRAP_WITHOUT_WRITER(setregid, (gid_t real, gid_t effective), (real, effective))
WRAP_WITHOUT_WRITER(setresuid, (uid_t real, uid_t effective, uid_t saved), (real, effective, saved))
WRAP_WITHOUT_WRITER(setresgid, (gid_t real, gid_t effective, gid_t saved), (real, effective, saved))
WRAP_WITHOUT_WRITER(setgroups, (size_t count, const gid_t *groups), (count, groups))
WRAP_WITHOUT_WRITER(initgroups, (const char *user, gid_t group), (user, group))

EXPORT pid_t fork(void) {
    pid_t child = NEXT(fork)();
    return child < 0 && errno == EAGAIN && writer_yield_task_slot() ? NEXT(fork)() : child;
}

#ifdef HAS_INLINE_SYSCALL
/* Programs also reach the kernel past libc's named functions. */
EXPORT long syscall(long number, ...) {
    va_list list;
    va_start(list, number);
    word a = va_arg(list, word), b = va_arg(list, word), c = va_arg(list, word);
    word d = va_arg(list, word), e = va_arg(list, word), f = va_arg(list, word);
    va_end(list);
    if (unlikely(number == SYS_sigaltstack)) return sigaltstack((stack_t *)a, (stack_t *)b);
    if (unlikely(number == SYS_exit_group)) _exit(a);
    if (unlikely(number == SYS_exit) && current_thread && LOAD(thread_count) == 1) {
        process_write_final_summary("exit");
        writer_stop(); /* it would keep the process alive */
    }
    return NEXT(syscall)(number, a, b, c, d, e, f);
}
#endif
