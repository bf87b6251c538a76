#include "gpu/cuda/session.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/diagnostics.h"
#include "core/process.h"
#include "core/source.h"
#include "core/syscall.h"
#include "core/thread.h"
#include "gpu/cuda/buffers.h"
#include "gpu/cuda/cupti.h"
#include "gpu/cuda/devices.h"
#include "gpu/cuda/host_calls.h"
#include "gpu/common/origins.h"
#include "gpu/common/work.h"
#include "loader/modules.h"
#include "loader/resolve.h"
#include "trace/storage.h"

enum { FLUSH_PERIOD_MS = 200, TIMEOUT_MS = 5000 };
static const uint32_t ACTIVITIES[] = {ACTIVITY_CONCURRENT_KERNEL, ACTIVITY_COPY, ACTIVITY_PEER_COPY, ACTIVITY_MEMSET};
/* Only a trace needs these. Without them it lacks the dependencies between streams, so a failure is not fatal. */
static const uint32_t TRACE_ACTIVITIES[] = {ACTIVITY_EVENT, ACTIVITY_SYNCHRONISATION};

bool cuda_is_measured;

static bool was_injected, is_in_child, has_submitted_work, program_uses_cupti, is_injection_taken, is_disabled;
static bool are_migrations_requested, are_records_stopped;
static void *subscriber;
static struct flusher {
    bool is_running, should_stop;
    uint32_t is_woken, requested_count, completed_count; /* counts of forced flushes */
} flusher;

static void wake_flusher(void) {
    STORE(flusher.is_woken, true);
    raw_syscall(SYS_futex, &flusher.is_woken, FUTEX_WAKE_PRIVATE, 1);
}

static void sleep_one_millisecond(void) { raw_syscall(SYS_ppoll, NULL, 0, &(struct timespec){.tv_nsec = 1000000}, NULL, 0); }

/* The writer thread cannot flush: it may not call libraries, and has closed the driver's file descriptors. */
static void *run_flusher(void *unused __attribute__((unused))) {
    prctl(PR_SET_NAME, "hpcaudit-cuda");
    while (LOAD(flusher.is_running)) {
        raw_syscall(SYS_futex, &flusher.is_woken, FUTEX_WAIT_PRIVATE, false,
                    &(struct timespec){.tv_nsec = FLUSH_PERIOD_MS * 1000000});
        __atomic_store_n(&flusher.is_woken, false, __ATOMIC_SEQ_CST);
        bool is_final = LOAD(flusher.should_stop);
        uint32_t requested_count = LOAD(flusher.requested_count);
        bool is_forced = is_final || requested_count != flusher.completed_count;
        if (LOAD(has_submitted_work)) query_devices_once();
        if (LOAD(has_submitted_work) || has_buffers_in_use()) flush_buffers(is_forced ? FLUSH_FORCED : FLUSH_COMPLETED);
        STORE(flusher.completed_count, requested_count);
        if (is_final) STORE(flusher.is_running, false);
    }
    return NULL;
}

static bool start_flusher(void) {
    sigset_t all, before;
    sigfillset(&all);
    NEXT(pthread_sigmask)(SIG_SETMASK, &all, &before);
    pthread_t thread;
    flusher.is_running = true;
    bool has_started = NEXT(pthread_create)(&thread, NULL, run_flusher, NULL) == 0;
    if (has_started) NEXT(pthread_detach)(thread);
    else flusher.is_running = false;
    NEXT(pthread_sigmask)(SIG_SETMASK, &before, NULL);
    return has_started;
}

/* The exiting thread may hold a CUPTI lock, as when a signal handler calls exit, so it delegates to the flusher thread.
   It does not synchronise the device: the program did not, and a kernel may never stop_at_exit. */
static void flush_and_wait(bool is_final) {
    if (!LOAD(flusher.is_running) || process.id != getpid()) return;
    PRESERVE_ERRNO;
    if (is_final) STORE(flusher.should_stop, true);
    uint32_t request_number = FETCH_ADD(flusher.requested_count, 1) + 1;
    wake_flusher();
    for (int waited_ms = 0; LOAD(flusher.is_running) && (is_final || LOAD(flusher.completed_count) < request_number); waited_ms++) {
        if (waited_ms == TIMEOUT_MS) {
            SET_DIAGNOSTIC(gpu, "CUPTI timed out while flushing its last records, so the end of the GPU's work is missing");
            STORE(flusher.is_running, false);
        }
        sleep_one_millisecond();
    }
}

/* Safe in a signal handler, and bounded by TIMEOUT_MS. */
static void flush_at_exit(void) { flush_and_wait(false); }

/* Runs before the exit handlers of CUPTI and the driver, which were registered earlier. */
static void stop_at_exit(int status __attribute__((unused)), void *unused __attribute__((unused))) {
    flush_and_wait(true);
    STORE(cuda_is_measured, false);
}

void notify_work_submitted(void) {
    if (unlikely(!has_submitted_work) && COMPARE_AND_SWAP(has_submitted_work, false, true)) wake_flusher();
}

void enable_migration_records(void) {
    if (LOAD(are_records_stopped) || !COMPARE_AND_SWAP(are_migrations_requested, false, true)) return;
    struct migration_config configs[] = {
        {SCOPE_ALL_DEVICES, MIGRATION_TO_DEVICE, 0, true},
        {SCOPE_ALL_DEVICES, MIGRATION_TO_HOST, 0, true},
        {SCOPE_ALL_DEVICES, MIGRATION_BETWEEN_DEVICES, 0, true},
    };
    if (cupti.ActivityConfigureUnifiedMemoryCounter(configs, ARRAY_LENGTH(configs)) ||
        cupti.ActivityEnable(ACTIVITY_UNIFIED_MEMORY))
        SET_DIAGNOSTIC(gpu_migrations, "unified-memory migrations were not counted: CUPTI does not support that here");
}

void stop_activity_records(const char *reason) {
    SET_DIAGNOSTIC(gpu, reason);
    STORE(are_records_stopped, true);
    for (size_t i = 0; i < ARRAY_LENGTH(ACTIVITIES); i++) cupti.ActivityDisable(ACTIVITIES[i]);
    for (size_t i = 0; i < ARRAY_LENGTH(TRACE_ACTIVITIES); i++) cupti.ActivityDisable(TRACE_ACTIVITIES[i]);
    if (LOAD(are_migrations_requested)) cupti.ActivityDisable(ACTIVITY_UNIFIED_MEMORY);
}

/* The timestamp callback cannot be unregistered, so a later CUPTI client gets CUPTI's default clock from it. */
static uint64_t read_clock(void) { return read_clock_ns(LOAD(program_uses_cupti) ? CLOCK_REALTIME : CLOCK_MONOTONIC); }

static void handle_callback(void *unused __attribute__((unused)), uint32_t domain, uint32_t id, const void *event) {
    if (likely(domain == DOMAIN_RUNTIME || domain == DOMAIN_DRIVER)) return handle_host_call_event(domain, id, event);
    if (domain != DOMAIN_STATE || id != STATE_FATAL_ERROR) return;
    /* CUPTI now shuts itself down, and any call to it would start it again. */
    SET_DIAGNOSTIC(gpu, "CUPTI had a fatal error, so later GPU work and CUDA calls were not measured");
    STORE(cuda_is_measured, false);
    STORE(flusher.is_running, false);
    abandon_host_call();
}

static int subscribe(void) {
    /* Subscribing comes first, since only this call reports that another tool is attached. */
    int result = cupti.Subscribe(&subscriber, handle_callback, NULL);
    if (result) return result;
    result = cupti.ActivityRegisterTimestampCallback(read_clock);
    if (!result) result = cupti.ActivityRegisterCallbacks(provide_buffer, consume_buffer);
    for (size_t i = 0; i < ARRAY_LENGTH(ACTIVITIES) && !result; i++) result = cupti.ActivityEnable(ACTIVITIES[i]);
    if (!result) result = enable_host_call_callbacks(subscriber);
    if (result) {
        stop_activity_records(NULL);
        cupti.Unsubscribe(subscriber);
    } else {
        cupti.EnableCallback(true, subscriber, DOMAIN_STATE, STATE_FATAL_ERROR); /* early releases of 12 lack it */
        for (size_t i = 0; i < ARRAY_LENGTH(TRACE_ACTIVITIES) && trace_is_open(); i++)
            cupti.ActivityEnable(TRACE_ACTIVITIES[i]);
    }
    return result;
}

static void start_session(void) {
    if (!load_cupti()) return;
    if (!allocate_work_tables() || !allocate_host_call_tables() || !start_flusher()) {
        SET_DIAGNOSTIC(gpu, "GPU work was not measured: the system refused memory or a thread");
        return;
    }
    int result = subscribe();
    if (result) {
        report_cupti_error(result);
        STORE(flusher.is_running, false);
        return;
    }
    on_exit(stop_at_exit, NULL);
    STORE(cuda_is_measured, true);
}

/* The driver looks for this in the library that CUDA_INJECTION64_PATH names. */
EXPORT int InitializeInjection(void) {
    PRESERVE_ERRNO;
    process_start_once(); /* another library's constructor may start CUDA before ours has run */
    if (!process.is_recorded || !COMPARE_AND_SWAP(was_injected, false, true)) return 1;
    if (LOAD(program_uses_cupti)) SET_DIAGNOSTIC(gpu, "GPU work was not measured: the program uses CUPTI itself");
    else start_session();
    return 1;
}

static bool is_any_call_open(void) {
    FOR_EACH_THREAD(thread) {
        if (thread != current_thread && get_call_group(LOAD(thread->call)) == GROUP_CUDA) return true;
    }
    return false;
}

/* CUPTI accepts one subscriber. A program that profiles itself, as with torch.profiler, takes precedence. */
static void release_cupti(void) {
    PRESERVE_ERRNO;
    if (COMPARE_AND_SWAP(cuda_is_measured, true, false)) {
        /* A call that is open when the subscription ends would get no exit callback. */
        for (int waited_ms = 0; waited_ms < TIMEOUT_MS && is_any_call_open(); waited_ms++) sleep_one_millisecond();
        stop_activity_records("the program began to use CUPTI itself, so its later GPU work was not measured");
        flush_and_wait(true);
        cupti.Unsubscribe(subscriber);
    }
    STORE(program_uses_cupti, true);
}

#define RELEASE_CUPTI_BEFORE(name)                                                    \
    EXPORT int name(word first, word second, word third, word fourth) {      \
        __typeof__(name) *real = resolve_anywhere(#name, CALLER);            \
        if (!real) return RESULT_NOT_INITIALIZED;                            \
        release_cupti();                                                          \
        return real(first, second, third, fourth);                           \
    }
RELEASE_CUPTI_BEFORE(cuptiSubscribe)
RELEASE_CUPTI_BEFORE(cuptiSubscribe_v2)
RELEASE_CUPTI_BEFORE(cuptiActivityRegisterCallbacks)
RELEASE_CUPTI_BEFORE(cuptiActivityRegisterTimestampCallback)
RELEASE_CUPTI_BEFORE(cuptiActivityEnable)

/* CUDA does not work in a forked child. */
static void reset_after_fork(void) {
    is_in_child = was_injected;
    cuda_is_measured = flusher.is_running = false;
    SET_DIAGNOSTIC(gpu, NULL);
    SET_DIAGNOSTIC(gpu_detail, NULL);
    SET_DIAGNOSTIC(gpu_migrations, NULL);
}

/* Read at start-up: the writer thread may not call getenv. */
__attribute__((constructor)) static void read_settings(void) {
    const char *injection = getenv("CUDA_INJECTION64_PATH");
    is_injection_taken = !injection || !starts_with(get_basename(injection), "libhpcaudit");
    is_disabled = !get_env_long("HPCAUDIT_GPU", 1);
}

/* nvcc links the runtime statically by default, and then only the name of the kernels' section shows it. */
static bool program_has_kernels(void) {
    static enum { UNKNOWN, YES, NO } has_kernels;
    if (has_kernels != UNKNOWN) return has_kernels == YES;
    Elf64_Ehdr header;
    Elf64_Shdr table;
    char names[2048];
    long file = raw_syscall(SYS_openat, AT_FDCWD, "/proc/self/exe", O_RDONLY | O_CLOEXEC), length = 0;
    if (raw_syscall(SYS_pread64, file, &header, sizeof header, 0L) == sizeof header &&
        raw_syscall(SYS_pread64, file, &table, sizeof table, header.e_shoff + header.e_shstrndx * sizeof table) == sizeof table)
        length = raw_syscall(SYS_pread64, file, names, MIN(sizeof names, table.sh_size), table.sh_offset);
    if (file >= 0) raw_syscall(SYS_close, file);
    has_kernels = length > 0 && memmem(names, length, ".nv_fatbin", sizeof ".nv_fatbin") ? YES : NO;
    return has_kernels == YES;
}

static const char *explain_missing_injection(void) {
    if (is_disabled) return NULL;
    bool has_runtime = false, has_driver = false;
    for (const struct module *module = modules + 1; module <= modules + get_module_count(); module++) {
        has_runtime |= starts_with(get_basename(module->path), "libcudart.so");
        has_driver |= starts_with(get_basename(module->path), "libcuda.so");
    }
    if (has_driver && is_injection_taken)
        return "GPU work was not measured: CUDA_INJECTION64_PATH was set for another tool, or removed";
    if (!has_runtime && !program_has_kernels()) return NULL;
    return "CUDA's runtime was loaded but did not start: there was no GPU, or it was not used";
}

static void put_cuda(struct table_writer *out) {
    if (is_in_child) return;
    SET_DIAGNOSTIC(gpu_absent, LOAD(was_injected) ? NULL : explain_missing_injection());
    if (!LOAD(was_injected)) return;
    put_origins(out);
    put_work(out);
    put_devices(out);
}

REGISTER_SOURCE(.fork = reset_after_fork, .flush = flush_at_exit, .write = put_cuda);
