#include "core/process.h"

#include <stdlib.h>
#include <string.h>

#include "core/launcher.h"
#include "core/source.h"
#include "core/syscall.h"
#include "core/timing.h"
#include "foreign/unmeasured.h"
#include "loader/modules.h"
#include "loader/relocations.h"
#include "loader/resolve.h"
#include "output/writer.h"

enum { SHORT_PROCESS_NS = 50000000 };

/* What pthread_atfork calls. Unlike that, it is in libc in every glibc version. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library);

struct process process;

long get_env_long(const char *name, long fallback) {
    const char *text = getenv(name);
    if (!text || !*text) return fallback;
    char *end;
    long number = strtol(text, &end, 10);
    return *end ? fallback : number;
}

static bool is_command(void) { return getppid() == get_env_long("HPCAUDIT_PARENT", -1); }

bool process_is_recorded(void) { return process.is_recorded && process.id == raw_syscall(SYS_getpid); }

/* Runs again in a forked child, which starts from zero. `stack_bytes` is as in struct thread. */
static bool start_recording(size_t stack_bytes) {
    process.id = raw_syscall(SYS_getpid);
    clock_start();
    process.start_unix_ns = read_clock_ns(CLOCK_REALTIME) - get_process_age_ns();
    phase_reset();
    if (!sites_start() || !writer_prepare()) return false;
    FOR_EACH_SOURCE(source, start) if (!source->start()) return false;
    process.is_recorded = threads_start(stack_bytes);
    if (!process.is_recorded) return false;
    if (process.is_auxiliary && is_sampling) writer_defer_start();
    else writer_start();
    return true;
}

static void resume_in_parent(void) {
    process.has_forked = true;
    modules_unlock();
}

static void restart_in_child(void) {
    PRESERVE_ERRNO;
    modules_unlock();
    if (!process.is_recorded) return;
    struct thread *forking_thread = current_thread;
    current_thread = NULL;
    FOR_EACH_THREAD(thread) counters_close(&thread->counters);
    process.is_recorded = are_new_pages_locked = false;
    if (!forking_thread || is_in_runtime_call(forking_thread)) return;
    process.launcher_rank = process.launcher_size = -1;
    FOR_EACH_SOURCE(source, fork) source->fork();
    if (!start_recording(forking_thread->stack_bytes)) mark_unmeasured("memory-limit");
}

/* Tools that track every thread, signal or byte of memory would report the probe's as the program's errors.
   Returns the reason for `mark_unmeasured`, or NULL. */
static const char *find_incompatible_tool(void) {
    /* A static ThreadSanitizer exports only its interceptors, and no other sanitizer intercepts this function. */
    if (find_first_symbol("__tsan_init") || find_executable_symbol("pthread_cond_signal")) return "thread-sanitizer";
    if (find_first_symbol("__msan_init")) return "memory-sanitizer";
    const char *preloaded = getenv("LD_PRELOAD");
    return preloaded && strstr(preloaded, "/vgpreload_core-") ? "valgrind" : NULL;
}

static bool init_sources(void) {
    FOR_EACH_SOURCE(source, init) if (!source->init()) return false;
    return true;
}

static void init_process(const char *output_directory) {
    raw_syscall(SYS_readlinkat, -1, "/proc/self/exe", process.program, sizeof process.program - 1);
    if (is_launcher(process.program)) return;
#ifndef CHECKS_DATA_RACES /* defined by the test that builds the probe itself with ThreadSanitizer */
    const char *tool = find_incompatible_tool();
    if (tool) return mark_unmeasured(tool);
#endif
    strcpy(process.output_directory, output_directory);
    gethostname(process.host, sizeof process.host - 1);
    process.command_bytes = read_file("/proc/self/cmdline", process.command, sizeof process.command);
    read_launcher_environment();
    process.is_auxiliary = process.launcher_rank < 0 && !is_command();
    modules_start();
    free(malloc(1)); /* an allocator's fork handlers must be registered first, to run before ours in the child */
    __register_atfork(modules_lock, resume_in_parent, restart_in_child, NULL);
    if (!init_sources() || !start_recording(0)) mark_unmeasured("memory-limit");
}

__attribute__((constructor)) void process_start_once(void) {
    static bool has_started;
    if (LOAD(has_started) || raw_syscall(SYS_gettid) != raw_syscall(SYS_getpid)) return;
    STORE(has_started, true);
    PRESERVE_ERRNO;
    clear_false_weak_references();
    const char *output_directory = getenv("HPCAUDIT_OUTPUT");
    if (output_directory && strlen(output_directory) < sizeof process.output_directory) init_process(output_directory);
    process.is_initialized = true;
}

/* Scripts run thousands of `grep` and `mkdir`, which would each leave a rank file. */
static bool is_short_utility(void) {
    static const char *const SYSTEM_DIRECTORIES[] = {"/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/", NULL};
    return get_process_age_ns() < SHORT_PROCESS_NS && !writer_has_written() &&
           starts_with_any(process.program, SYSTEM_DIRECTORIES) && !is_command();
}

void process_write_final_summary(const char *exit_reason) {
    PRESERVE_ERRNO;
    if (!process_is_recorded() || is_short_utility()) return;
    struct thread *thread = current_thread;
    /* A signal handler may exit while the probe is updating this thread's sites. */
    if (thread && (!thread->frame || thread->call != CALL_user_code)) timing_flush(thread);
    FOR_EACH_SOURCE(source, flush) source->flush();
    writer_write_final(exit_reason);
}

static void record_exit(int status UNUSED, void *argument UNUSED) {
    if (process_is_recorded()) modules_refresh();
    process_write_final_summary("exit");
}

/* A handler registered this late runs after all destructors, such as the one that flushes Fortran's files. */
__attribute__((destructor)) static void schedule_final_summary(void) {
    if (process.is_recorded && on_exit(record_exit, NULL) != 0) record_exit(0, NULL);
}
