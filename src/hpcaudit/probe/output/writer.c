#include "output/writer.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "core/clock.h"
#include "core/diagnostics.h"
#include "core/process.h"
#include "core/source.h"
#include "core/syscall.h"
#include "loader/modules.h"
#include "loader/resolve.h"
#include "node/memory.h"
#include "output/summary.h"

/* ThreadSanitizer follows only POSIX threads, and without inline system calls the writer needs its own errno. */
#if defined(CHECKS_DATA_RACES) || !defined(HAS_INLINE_SYSCALL)
#define USES_PTHREAD true
#else
#define USES_PTHREAD false
#endif

#define MILLISECOND_NS UINT64_C(1000000)
enum {
    LOCK_TIMEOUT_MS = 30000, /* a stuck disk must not prevent the exit */
    MIN_PROCESS_LIMIT = 64,  /* under a lower RLIMIT_NPROC, the program may need every task that it can get */
    SYSCALL_CLOSE_RANGE = 436,
    CLOSE_RANGE_AFTER_UNSHARE = 2,
};

struct writer_memory {
    uint8_t chunk[APPENDED_CHUNKS_OFFSET];
    char texts[320 << 10];
    uint8_t final_stack[64 << 10], thread_stack[64 << 10];
};

void *main_thread_pointer;

static struct writer {
    struct writer_memory *memory;
    uint32_t sequence;
    pid_t lock_holder;
    bool has_ended, should_stop, is_checkpoint_requested, is_running, is_deferred;
    uint32_t is_woken;
    pthread_t pthread;
    pid_t thread_id;
    char path[sizeof process.output_directory + sizeof process.host + 64];
} writer;

bool writer_prepare(void) {
    if (!main_thread_pointer) main_thread_pointer = __builtin_thread_pointer();
    writer = (struct writer){.memory = allocate_pages(sizeof *writer.memory)};
    /* The start time distinguishes the programs that one process executes, and processes whose ID is reused. */
    JOIN_STRINGS(writer.path, process.output_directory, "/", process.host, ".", FORMAT_UNSIGNED(process.id, 10), ".",
                 FORMAT_UNSIGNED(process.start_unix_ns / 1000, 16), ".rank");
    return writer.memory != NULL;
}

bool writer_has_written(void) { return LOAD(writer.sequence) > 0; }

static bool acquire_lock(void) {
    pid_t thread_id = raw_syscall(SYS_gettid);
    for (int waited_ms = 0; !COMPARE_AND_SWAP(writer.lock_holder, 0, thread_id); waited_ms++) {
        if (LOAD(writer.lock_holder) == thread_id || waited_ms == LOCK_TIMEOUT_MS) return false;
        raw_syscall(SYS_ppoll, NULL, 0, &(struct timespec){.tv_nsec = MILLISECOND_NS});
    }
    return true;
}

static void release_lock(void) { STORE(writer.lock_holder, 0); }

/* The file is opened each time: the program could close a descriptor that we kept, and closing flushes to NFS. */
static bool write_chunk(size_t bytes, off_t offset, bool is_final) {
    if (offset + bytes > get_resource_limit(RLIMIT_FSIZE)) return false; /* SIGXFSZ would kill the program */
    int descriptor = raw_syscall(SYS_openat, AT_FDCWD, writer.path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) return false;
    bool is_written = raw_syscall(SYS_pwrite64, descriptor, writer.memory->chunk, bytes, offset) == (long)bytes;
    bool has_appended_chunks = raw_syscall(SYS_lseek, descriptor, 0, SEEK_END) > APPENDED_CHUNKS_OFFSET;
    if (is_written && is_final && !has_appended_chunks) raw_syscall(SYS_ftruncate, descriptor, bytes);
    raw_syscall(SYS_close, descriptor);
    return is_written;
}

/* `exit_reason` is NULL for a checkpoint. */
static void write_summary(const char *exit_reason) {
    /* First, so that the summary names every site in the trace chunks that this writes. */
    FOR_EACH_SOURCE(source, poll) source->poll(writer.path, true);
    struct chunk_header *header = (void *)writer.memory->chunk;
    struct table_writer out = {
        .cursor = (uint8_t *)(header + 1),
        .end = writer.memory->chunk + (exit_reason ? APPENDED_CHUNKS_OFFSET : SLOT_BYTES),
        .texts = writer.memory->texts,
        .text_capacity = sizeof writer.memory->texts,
    };
    READ_COUNTERS(put_summary(&out, exit_reason));
    size_t bytes = out.cursor - writer.memory->chunk;
    uint32_t sequence = writer.sequence;
    seal_chunk(header, CHUNK_SUMMARY, sequence, bytes - sizeof *header);
    bool is_slot_0_latest = sequence % 2;
    /* The final summary overwrites slot 0, so slot 1 must be up to date in case the process is killed meanwhile. */
    if (exit_reason && is_slot_0_latest && bytes <= SLOT_BYTES) write_chunk(bytes, SLOT_BYTES, false);
    sequence += write_chunk(bytes, !exit_reason && is_slot_0_latest ? SLOT_BYTES : 0, exit_reason);
    STORE(writer.sequence, exit_reason ? sequence | 1 : sequence);
}

/* Calls `function(argument)` with the stack pointer at `top`. */
static __attribute__((noinline)) void call_on_stack(void (*function)(const char *), const char *argument, void *top UNUSED) {
#if defined(__x86_64__) && !USES_PTHREAD
    __asm__ volatile("mov %%rsp, %%rbx; mov %2, %%rsp; call *%1; mov %%rbx, %%rsp"
                     : "+D"(argument), "+S"(function), "+d"(top)::"rax", "rbx", "rcx", "r8", "r9", "r10", "r11", "memory", "cc");
#elif defined(__aarch64__) && !USES_PTHREAD
    register uintptr_t x0 __asm__("x0") = (uintptr_t)argument;
    __asm__ volatile("mov x19, sp; mov sp, %2; blr %1; mov sp, x19"
                     : "+r"(x0)
                     : "r"(function), "r"(top)
                     : "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16",
                       "x17", "x18", "x19", "x30", "memory", "cc");
#else
    function(argument);
#endif
}

void writer_write_final(const char *exit_reason) {
    if (!acquire_lock()) return;
    /* The exiting thread may be on a coroutine's or a signal handler's small stack. */
    uint64_t mask = block_all_signals();
    if (!writer.has_ended) call_on_stack(write_summary, exit_reason, writer.memory->final_stack + sizeof writer.memory->final_stack);
    STORE(writer.has_ended, true);
    release_lock();
    restore_signal_mask(mask);
}

void writer_resume(void) {
    STORE(writer.has_ended, false);
    writer_request_checkpoint();
}

void writer_wake(void) {
    writer_start_deferred();
    if (COMPARE_AND_SWAP(writer.is_woken, false, true)) raw_syscall(SYS_futex, &writer.is_woken, FUTEX_WAKE_PRIVATE, 1);
}

void writer_request_checkpoint(void) {
    STORE(writer.is_checkpoint_requested, true);
    writer_wake();
}

/* With its own descriptor table, the writer never takes a descriptor number that the program expects to get. */
static void unshare_descriptors(void) {
    if (raw_syscall(SYSCALL_CLOSE_RANGE, 0, ~0u, CLOSE_RANGE_AFTER_UNSHARE) == 0) return;
    if (raw_syscall(SYS_unshare, CLONE_FILES) != 0) return;
    for (long descriptor = read_status_field("FDSize:"); descriptor-- > 0;) raw_syscall(SYS_close, descriptor);
}

/* Short enough for a history of the run, and to see every wrap-around of an energy counter. */
uint64_t writer_get_period_ns(void) { return MIN(MAX(get_process_age_ns() / 128, 100 * MILLISECOND_NS), 5000 * MILLISECOND_NS); }

/* A kill loses at most a second, or 5% of a long run. Early checkpoints are closer, for programs that fail early. */
static uint64_t get_checkpoint_interval_ns(uint64_t age_ns) { return MAX(MIN(age_ns, 500 * MILLISECOND_NS), age_ns / 40); }

static int run_writer(void *argument UNUSED) {
    STORE(writer.thread_id, raw_syscall(SYS_gettid));
    raw_syscall(SYS_prctl, PR_SET_NAME, "hpcaudit");
    unshare_descriptors();
    uint64_t checkpoint_age_ns = 90 * MILLISECOND_NS, scan_age_ns = 0;
    while (!LOAD(writer.should_stop)) {
        uint64_t period_ns = writer_get_period_ns();
        struct timespec timeout = {period_ns / 1000000000, period_ns % 1000000000};
        raw_syscall(SYS_futex, &writer.is_woken, FUTEX_WAIT_PRIVATE, false, &timeout);
        STORE(writer.is_woken, false);
        uint64_t age_ns = get_process_age_ns();
        /* Every sample in generated code asks for a scan, so scans back off while they find nothing. */
        if (age_ns >= scan_age_ns && !modules_add_new()) scan_age_ns = age_ns + 20 * MILLISECOND_NS;
        if (!acquire_lock()) continue;
        bool is_due = COMPARE_AND_SWAP(writer.is_checkpoint_requested, true, false) || age_ns >= checkpoint_age_ns;
        if (is_due) checkpoint_age_ns = age_ns + get_checkpoint_interval_ns(age_ns);
        if (!LOAD(writer.has_ended) && is_due) write_summary(NULL);
        else if (!LOAD(writer.has_ended)) FOR_EACH_SOURCE(source, poll) source->poll(writer.path, false);
        release_lock();
    }
    return 0;
}

static void *run_writer_in_pthread(void *argument) { return (void *)(word)run_writer(argument); }

static bool create_thread(void) {
    if (USES_PTHREAD) return NEXT(pthread_create)(&writer.pthread, NULL, run_writer_in_pthread, NULL) == 0;
    /* The writer only reads through its thread pointer, for the stack protector of libc's string functions. */
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS |
                CLONE_PARENT_SETTID;
    __typeof__(clone) *libc_clone = find_libc_symbol("clone");
    void *top = writer.memory->thread_stack + sizeof writer.memory->thread_stack;
    return libc_clone(run_writer, top, flags, NULL, &writer.thread_id, main_thread_pointer, NULL) > 0;
}

static void report_no_thread(void) {
    SET_DIAGNOSTIC(writer, "the limit on processes (ulimit -u) left no room for the thread that writes checkpoints and traces");
}

void writer_start(void) {
    PRESERVE_ERRNO;
    uint64_t mask = block_all_signals(); /* the thread inherits this mask, and so never takes a signal of the program */
    STORE(writer.should_stop, false);
    STORE(writer.is_running, get_resource_limit(RLIMIT_NPROC) >= MIN_PROCESS_LIMIT && create_thread());
    restore_signal_mask(mask);
    if (!writer.is_running) report_no_thread();
}

void writer_defer_start(void) {
    if (USES_PTHREAD) writer_start(); /* pthread_create is not safe in a signal handler */
    else STORE(writer.is_deferred, true);
}

void writer_start_deferred(void) {
    if (unlikely(LOAD(writer.is_deferred)) && process_is_recorded() && COMPARE_AND_SWAP(writer.is_deferred, true, false))
        writer_start();
}

bool writer_stop(void) {
    if (!process_is_recorded()) return false;
    if (COMPARE_AND_SWAP(writer.is_deferred, true, false)) return true;
    if (!COMPARE_AND_SWAP(writer.is_running, true, false)) return false;
    STORE(writer.should_stop, true);
    writer_wake();
    if (USES_PTHREAD) NEXT(pthread_join)(writer.pthread, NULL);
    /* Polled, because the kernel still counts a thread for a moment after it has woken a waiter. */
    while (raw_syscall(SYS_tgkill, process.id, writer.thread_id, 0) == 0)
        raw_syscall(SYS_ppoll, NULL, 0, &(struct timespec){.tv_nsec = 20000});
    return true;
}

bool writer_yield_task_slot(void) {
    if (!writer_stop()) return false;
    report_no_thread();
    return true;
}

/* libc exits the process with the last thread that it knows of, which must not be the writer. */
void writer_notify_main_exit(void) {
    if (USES_PTHREAD) writer_stop();
}
