#include "trace/storage.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/process.h"
#include "core/source.h"
#include "core/syscall.h"
#include "trace/tracer.h"

struct trace_plan trace_plan;
struct tracer *tracers[GPU_TRACER + 1];
struct interner channel_counts;

/* Reads the HPCAUDIT_TRACE* variables, which execution/trace_options.py sets. */
static bool start_trace(void) {
    memset(tracers, 0, sizeof tracers);
    const char *region = getenv("HPCAUDIT_TRACE_REGION");
    trace_plan = (struct trace_plan){
        .chunk_budget = MAX(get_env_long("HPCAUDIT_TRACE_BYTES", 0), 0) / TRACE_CHUNK_BYTES,
        .keeps_end = get_env_long("HPCAUDIT_TRACE_KEEP_END", 0),
        .from_ms = get_env_long("HPCAUDIT_TRACE_FROM_MS", 0),
        .until_ms = get_env_long("HPCAUDIT_TRACE_UNTIL_MS", 0),
        .is_waiting_for_region = region && *region,
        .burst_events = {find_counter_index("instructions"), find_counter_index("cycles")},
    };
    if (!trace_plan.chunk_budget) return true;
    if (trace_plan.is_waiting_for_region) trace_plan.region_hash = hash_name(region, strlen(region));
    snprintf(trace_plan.region, sizeof trace_plan.region, "%s", region ? region : "");
    trace_plan.counts_bursts = get_env_long("HPCAUDIT_TRACE_COUNTERS", 0) && trace_plan.burst_events[0] >= 0 &&
                               trace_plan.burst_events[1] >= 0;
    trace_plan.may_lack_start = trace_plan.keeps_end || trace_plan.from_ms || trace_plan.is_waiting_for_region;
    if (trace_plan.may_lack_start && !interner_start(&channel_counts, 1 << 16))
        trace_end(read_ticks(), "memory ran out");
    return true;
}

void trace_end(uint64_t time_ticks, const char *reason) {
    if (COMPARE_AND_SWAP(trace_plan.end_ticks, 0, time_ticks)) STORE(trace_plan.end_reason, reason);
}

void check_trigger_region(uint16_t context, uint64_t time_ticks) {
    uint32_t region = interner_find(&region_names, 0, trace_plan.region_hash);
    if (!region || contexts.entries[context].key != region) return;
    COMPARE_AND_SWAP(trace_plan.region_ticks, 0, time_ticks);
    STORE(trace_plan.is_waiting_for_region, false);
}

static uint64_t convert_ms_to_ticks(uint64_t elapsed_ms) {
    return process_start.ticks + (uint64_t)(elapsed_ms * 1e6 * get_ticks_per_ns());
}

struct file {
    const char *path;
    int descriptor;
};

static bool write_chunk(struct file *file, struct block *block, uint32_t used_bytes, uint64_t sequence) {
    size_t bytes = sizeof block->header + used_bytes;
    uint64_t offset = APPENDED_CHUNKS_OFFSET + (sequence - 1) % trace_plan.chunk_budget * TRACE_CHUNK_BYTES;
    struct rlimit limit;
    if (raw_syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) == 0 && offset + bytes > limit.rlim_cur)
        return false; /* the write would raise SIGXFSZ */
    if (file->descriptor < 0)
        file->descriptor = raw_syscall(SYS_openat, AT_FDCWD, file->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    seal_chunk(&block->header, CHUNK_TRACE, sequence, used_bytes);
    return raw_syscall(SYS_pwrite64, file->descriptor, &block->header, bytes, offset) == (long)bytes;
}

/* Writes a thread's oldest unstored block, over an earlier copy of it if that is still in the file. */
static void store_block(struct file *file, struct tracer *tracer, struct block *block) {
    struct placement *placement = &tracer->placement;
    uint32_t used_bytes = LOAD(block->used_bytes);
    uint64_t end_ticks = LOAD(trace_plan.end_ticks);
    if (end_ticks && block->opened_ticks >= end_ticks) return;
    if (!placement->sequence || trace_plan.chunks_used - placement->sequence >= trace_plan.chunk_budget) {
        if (trace_plan.chunks_used == trace_plan.chunk_budget && !trace_plan.keeps_end)
            return trace_end(block->opened_ticks, "its budget was used up");
        *placement = (struct placement){.sequence = ++trace_plan.chunks_used};
    }
    if (used_bytes == placement->used_bytes) return;
    if (write_chunk(file, block, used_bytes, placement->sequence)) {
        placement->used_bytes = used_bytes;
        return;
    }
    if (!placement->used_bytes) trace_plan.chunks_used--, placement->sequence = 0; /* a reader must not look for it */
    trace_end(block->opened_ticks, "the disk refused it");
}

/* `with_open_blocks` also writes the blocks that are not yet full. */
static void store_trace(const char *path, bool with_open_blocks) {
    if (!trace_plan.chunk_budget) return;
    uint64_t now = read_ticks();
    uint64_t from_ticks = LOAD(trace_plan.is_waiting_for_region)
                              ? now
                              : MAX(convert_ms_to_ticks(trace_plan.from_ms), trace_plan.region_ticks);
    if (trace_plan.until_ms && now > convert_ms_to_ticks(trace_plan.until_ms))
        trace_end(convert_ms_to_ticks(trace_plan.until_ms), "");
    struct file file = {path, -1};
    /* Round-robin, so that an exhausted budget truncates all threads' traces at about the same time. */
    for (int round = 0; round < RING_BLOCKS; round++) {
        for (uint32_t index = 0, count = MIN(LOAD(thread_count), MAX_THREADS); index <= count; index++) {
            struct tracer *tracer = LOAD(tracers[index < count ? index : GPU_TRACER]);
            if (!tracer) continue;
            uint32_t oldest = tracer->stored_blocks;
            struct block *block = &tracer->ring[oldest % RING_BLOCKS];
            if (oldest != LOAD(tracer->filled_blocks)) {
                if (tracer->ring[(oldest + 1) % RING_BLOCKS].opened_ticks > from_ticks)
                    store_block(&file, tracer, block);
                tracer->placement = (struct placement){0};
                STORE(tracer->stored_blocks, oldest + 1);
            } else if (with_open_blocks && round == RING_BLOCKS - 1 && from_ticks < now) {
                store_block(&file, tracer, block);
            }
        }
    }
    if (file.descriptor >= 0) raw_syscall(SYS_close, file.descriptor);
}

static void put_trace(struct table_writer *out) {
    if (!trace_plan.chunk_budget) return;
    /* Ranks whose clocks count from one boot, in one time namespace, need no alignment. */
    char clock[128] = {0};
    size_t length = read_file("/proc/sys/kernel/random/boot_id", clock, sizeof clock / 2);
    raw_syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/ns/time", clock + length, sizeof clock / 2 - 1);
    uint64_t end_ticks = LOAD(trace_plan.end_ticks);
    table_begin(out, "trace chunks keeps_end from_ms stopped_ticks has_cycle_clock period_ns $reason $region $clock");
    PUT_NUMBERS(out, MIN(trace_plan.chunks_used, trace_plan.chunk_budget), trace_plan.keeps_end, trace_plan.from_ms,
                end_ticks, has_cycle_clock, sample_period_ns);
    put_text(out, LOAD(trace_plan.end_reason));
    put_text(out, trace_plan.region);
    put_text(out, clock);
    table_end(out);
}

REGISTER_SOURCE(.start = start_trace, .start_thread = tracer_start, .poll = store_trace, .write = put_trace,
                .write_priority = WRITE_FIRST);
