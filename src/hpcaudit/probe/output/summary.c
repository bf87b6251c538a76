#include "output/summary.h"

#include <string.h>
#include <sys/resource.h>

#include "core/diagnostics.h"
#include "core/process.h"
#include "core/source.h"
#include "core/syscall.h"
#include "core/timing.h"
#include "node/memory.h"

enum { DIAGNOSTIC_BYTES = 2048 };

static bool is_call_used[CALL_COUNT];

static uint64_t to_microseconds(struct timeval time) { return time.tv_sec * 1000000 + time.tv_usec; }

void put_code_address(struct table_writer *out, uint64_t address) {
    if (address <= MODULE_OFFSET_MASK) address = encode_code_address(find_module(address), address);
    PUT_NUMBERS(out, address >> MODULE_OFFSET_BITS, address & MODULE_OFFSET_MASK);
}

/* A smaller difference between two clocks is the delay between reading them. */
enum { MIN_SUSPEND_NS = 100000000 };

static void put_process(struct table_writer *out, const char *exit_reason) {
    struct rusage usage = {0};
    raw_syscall(SYS_getrusage, RUSAGE_SELF, &usage);
    struct clock_reading now = read_clocks();
    table_begin(out, "process pid start_unix_ns start_ticks start_ns end_ticks end_ns user_us system_us "
                     "peak_memory_bytes minor_faults major_faults voluntary_switches involuntary_switches "
                     "launcher_rank_plus_1 launcher_size_plus_1 mpi_state mpi_rank mpi_size $host $ending");
    PUT_NUMBERS(out, process.id, process.start_unix_ns, process_start.ticks, process_start.monotonic_ns, now.ticks,
                now.monotonic_ns, to_microseconds(usage.ru_utime), to_microseconds(usage.ru_stime), read_memory_usage().peak_bytes,
                usage.ru_minflt, usage.ru_majflt, usage.ru_nvcsw, usage.ru_nivcsw, process.launcher_rank + 1,
                process.launcher_size + 1, process.mpi_state, process.mpi_rank, process.mpi_size);
    put_text(out, process.host);
    put_text(out, exit_reason);
    table_end(out);

    /* The clock of AMD's profilers. It is ahead of CLOCK_MONOTONIC by the time that the host was suspended. */
    int64_t suspended_ns = read_clock_ns(CLOCK_BOOTTIME) - read_clock_ns(CLOCK_MONOTONIC);
    table_begin(out, "boot_clock start_ns");
    PUT_NUMBERS(out, process_start.monotonic_ns + (suspended_ns / MIN_SUSPEND_NS ? suspended_ns : 0));
    table_end(out);

    table_begin(out, "command $word");
    for (const char *next = process.command; next < process.command + process.command_bytes; next += strlen(next) + 1)
        put_text(out, next);
    table_end(out);
}

static void put_threads(struct table_writer *out) {
    table_begin(out, "threads thread is_openmp cpu_ns module offset $cpu_mask");
    FOR_EACH_THREAD(thread) {
        bool is_running = LOAD(thread->state) == THREAD_RUNNING;
        if (is_running) thread_read_affinity(thread);
        uint64_t cpu_ns = thread->ended_cpu_ns + (is_running ? read_clock_ns(thread->cpu_clock) : 0);
        PUT_NUMBERS(out, thread->number, thread->is_openmp, cpu_ns);
        put_code_address(out, encode_code_address(NULL, (uintptr_t)thread->routine));
        char digits[MAX_CPUS / 4 + 1] = {0}, *digit = digits;
        for (int cpu = MAX_CPUS - 4; cpu >= 0; cpu -= 4) {
            int four_cpus = thread->cpus[cpu / 64] >> cpu % 64 & 15;
            if (four_cpus || digit > digits) *digit++ = "0123456789abcdef"[four_cpus];
        }
        put_text(out, digits);
    }
    table_end(out);
}

static void put_site(struct table_writer *out, const struct thread *thread, const struct site *site) {
    is_call_used[site->key.call] = true;
    PUT_NUMBERS(out, site->number, thread->number, site->key.phase, site->key.context, site->key.call,
                site->key.size_class, site->key.file, site->calls, site->ticks, site->min_ticks + 1, site->max_ticks,
                site->transfers, site->sent_bytes, site->received_bytes + site->completed_bytes, site->off_cpu_ticks);
    put_code_address(out, site->code_address);
}

/* A thread's open interval may have lasted for hours. It is written as sites with the number 0. */
static void put_open_interval(struct table_writer *out, const struct thread *thread, uint64_t start_ticks) {
    uint64_t now = read_ticks(), phase_ticks[PHASE_COUNT];
    struct phase_clock phases = phase_get_clock();
    phase_split(&thread->phases, &phases, start_ticks, now, phase_ticks);
    struct site open = {.key = {.call = thread->call, .context = thread->scope.context}, .min_ticks = UINT64_MAX};
    double off_cpu_fraction = 0;
    if (open.key.call == CALL_user_code) {
        double cpu_ticks = (int64_t)(read_clock_ns(thread->cpu_clock) - thread->last_flush.cpu_ns) * get_ticks_per_ns();
        off_cpu_fraction = MIN(MAX(1 - cpu_ticks / MAX(now - thread->last_flush.ticks, 1), 0), 1);
    } else if (thread->address) {
        open.code_address = encode_code_address(NULL, thread->address - 1);
    }
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++) {
        open.key.phase = phase;
        open.ticks = phase_ticks[phase];
        open.off_cpu_ticks = open.ticks * off_cpu_fraction;
        if (open.ticks) put_site(out, thread, &open);
    }
}

static void put_sites(struct table_writer *out) {
    table_begin(out, "sites site thread phase context call size_class data_file calls ticks min_ticks_plus_1 max_ticks "
                     "transfers sent_bytes received_bytes off_cpu_ticks module offset");
    FOR_EACH_THREAD(thread) {
        uint8_t *first_row = out->cursor;
        for (int attempt = 0; attempt < 3; attempt++) {
            out->cursor = first_row;
            uint64_t start_ticks = LOAD(thread->interval_start_ticks);
            if (LOAD(thread->state) == THREAD_RUNNING) put_open_interval(out, thread, start_ticks);
            for (const struct site *site = LOAD(thread->sites); site; site = site->next_of_thread)
                put_site(out, thread, site);
            /* A long interval that closed meanwhile may have been written twice. */
            if (LOAD(thread->interval_start_ticks) - start_ticks < 2 * approximate_ticks_per_ms) break;
        }
    }
    table_end(out);

#define X(name, group, kind) {#name, #group, #kind},
    static const struct {
        char name[40], group[8], kind[16];
    } DESCRIPTIONS[] = {ALL_CALLS(X)};
#undef X
    table_begin(out, "calls call $name $group $kind");
    for (enum call call = 0; call < CALL_COUNT; call++) {
        if (!is_call_used[call]) continue;
        PUT_NUMBERS(out, call);
        put_text(out, call == CALL_user_code ? "own" : DESCRIPTIONS[call].name); /* its name in the stored format */
        put_text(out, DESCRIPTIONS[call].group);
        put_text(out, DESCRIPTIONS[call].kind);
    }
    table_end(out);
}

void put_names(struct table_writer *out, const char *header, const struct interner *table) {
    table_begin(out, header);
    for (uint32_t number = 1; table->capacity && number <= interner_get_count(table); number++) {
        PUT_NUMBERS(out, number);
        put_text(out, interner_get_name(table, number));
    }
    table_end(out);
}

static void put_modules(struct table_writer *out) {
    table_begin(out, "modules module is_mpi $path $build_id");
    for (uint32_t number = 1; number <= get_module_count(); number++) {
        PUT_NUMBERS(out, number, modules[number].is_mpi);
        put_text(out, modules[number].path);
        put_text(out, modules[number].build_id);
    }
    table_end(out);
}

static void put_sources(struct table_writer *out, enum write_priority priority) {
    FOR_EACH_SOURCE(source, write) if (source->write_priority == priority) source->write(out);
}

void put_summary(struct table_writer *out, const char *exit_reason) {
    SET_DIAGNOSTIC(record, NULL);
    out->end -= DIAGNOSTIC_BYTES;
    /* The most important tables come first, in case the rest does not fit. */
    put_process(out, exit_reason);
    put_sources(out, WRITE_FIRST);
    put_threads(out);
    put_sites(out);
    put_modules(out);
    put_sources(out, WRITE_DEFAULT);
    put_sources(out, WRITE_LAST);
    out->end += DIAGNOSTIC_BYTES;
    put_diagnostics(out);
}
