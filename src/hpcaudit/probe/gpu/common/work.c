#include "gpu/common/work.h"

#include <string.h>

#include "core/clock.h"
#include "core/interner.h"
#include "core/diagnostics.h"
#include "gpu/common/busy_time.h"
#include "output/chunk.h"
#include "trace/storage.h"

/* Beyond each of these row counts, new rows omit that part of the key, so that the totals stay exact. */
enum { ROWS_WITH_STREAM = 1500, ROWS_WITH_ORIGIN = 2200, ROWS_WITH_NAME = 3000, MAX_ROWS = 8192 };
enum { MAX_NAME_LENGTH = 4096, NAME_BYTES = 192 << 10 };

union row_key {
    struct {
        uint16_t origin, name, collective;
        uint8_t device, phase : 3, kind : 4, is_pageable : 1;
    };
    uint64_t bits;
};

static struct interner rows; /* keyed by (stream plus 1, row_key) */
static struct row_sums {
    uint64_t calls, untimed_calls, time_ns, min_ns_plus_1, max_ns, bytes;
    uint64_t compute_ns, kernel_ns, active_ns; /* what the row added to each union of `device_time` */
    struct kernel_shape shape;
} *sums;
/* Separate from the probe's other names, since long C++ kernel names would exhaust that storage. */
static struct interner names;
static char *name_bytes;
static size_t name_bytes_used;

static struct device_time {
    struct busy_time compute_kernels, kernels, operations;
    uint32_t undescribed_collective_count;
} devices[MAX_DEVICES];
static uint64_t dropped_records;
static bool has_collectives;

bool allocate_work_tables(void) {
    sums = allocate_pages(MAX_ROWS * sizeof *sums);
    name_bytes = allocate_pages(NAME_BYTES);
    return sums && name_bytes && interner_start(&names, 2048) && allocate_collective_tables() &&
           interner_start(&rows, MAX_ROWS);
}

void report_table_overflow(void) {
    SET_DIAGNOSTIC(gpu_detail, "there were too many distinct GPU calls or operations; later ones were merged and lack some detail");
}

/* Keyed by content: the address of a name may be reused after its module is unloaded. */
static uint16_t intern_kernel_name(const char *name) {
    if (!name) return 0;
    size_t length = strnlen(name, MAX_NAME_LENGTH);
    uint64_t hash = hash_name(name, length);
    uint32_t index = interner_find(&names, 0, hash);
    if (likely(index)) return index;
    if (name_bytes_used + length < NAME_BYTES) {
        index = interner_add(&names, 0, hash, (uintptr_t)memcpy(name_bytes + name_bytes_used, name, length));
        name_bytes_used += length + 1;
    }
    if (!index) report_table_overflow();
    return index;
}

static uint32_t intern_row(const struct gpu_operation *operation) {
    const struct launch *launch = &operation->launch;
    union row_key key = {{launch->origin, intern_kernel_name(operation->name), launch->collective.collective,
                          operation->device, launch->phase, operation->kind, operation->is_pageable}};
    uint32_t stream = operation->stream + 1, row = interner_find(&rows, stream, key.bits), row_count = interner_get_count(&rows);
    if (likely(row)) return row;
    if (row_count >= ROWS_WITH_STREAM) {
        report_table_overflow();
        stream = 0;
    }
    if (row_count >= ROWS_WITH_ORIGIN && !interner_find(&rows, stream, key.bits)) key.origin = key.collective = 0;
    if (row_count >= ROWS_WITH_NAME && !interner_find(&rows, stream, key.bits)) key.name = 0;
    return intern(&rows, stream, key.bits, 0);
}

/* Converts with a recent reading of both clocks, since NTP keeps adjusting the rate of CLOCK_MONOTONIC. */
static void trace_operation_in_ticks(uint32_t row, const struct gpu_operation *operation) {
    static struct clock_reading recent;
    if (operation->end_ns > recent.monotonic_ns) recent = read_clocks();
    double rate = get_ticks_per_ns();
    uint64_t start_ticks = recent.ticks - (int64_t)((int64_t)(recent.monotonic_ns - operation->start_ns) * rate);
    uint64_t end_ticks = start_ticks + (uint64_t)((operation->end_ns - operation->start_ns) * rate + 0.5);
    trace_gpu_work(row, operation->launch.ticks, start_ticks, end_ticks, operation->bytes);
}

void trace_dependency(enum dependency_type type, uint64_t call_ticks, uint32_t stream, uint64_t id) {
    /* Stored like an operation of row 0, whose start is `type` and whose length is the stream plus 1. */
    uint64_t type_as_start = process_start.ticks + type;
    if (call_ticks && trace_is_open()) trace_gpu_work(0, call_ticks, type_as_start, type_as_start + (stream + 1), id);
}

void add_gpu_operation(const struct gpu_operation *operation) {
    uint32_t row = operation->device < MAX_DEVICES ? intern_row(operation) : 0;
    if (!row) return add_dropped_records(1);
    struct row_sums *sum = &sums[row];
    uint64_t start_ns = operation->start_ns, end_ns = operation->end_ns, time_ns = end_ns - start_ns;
    if (!sum->calls || time_ns > sum->max_ns) sum->shape = operation->shape;
    sum->calls++;
    const struct collective_launch *collective = &operation->launch.collective;
    sum->bytes += operation->bytes + collective->bytes;
    /* Unfinished work has no timestamps, and a timestamp from before the process started is on another clock. */
    if (start_ns < process_start.monotonic_ns || end_ns < start_ns) {
        sum->untimed_calls++;
        return;
    }
    sum->time_ns += time_ns;
    sum->min_ns_plus_1 = MIN(sum->min_ns_plus_1 - 1, time_ns) + 1;
    sum->max_ns = MAX(sum->max_ns, time_ns);
    if (operation->kind >= WORK_MIGRATION_IN) return; /* it stalls a kernel or the host, and is in no stream */
    struct device_time *device = &devices[operation->device];
    if (operation->name && is_collective_kernel(operation->name)) {
        STORE(has_collectives, true);
        sample_collective(row, collective->collective ? collective->sequence : device->undescribed_collective_count++, time_ns);
    } else if (operation->kind == WORK_KERNEL) {
        sum->compute_ns += add_busy_interval(&device->compute_kernels, start_ns, end_ns);
    }
    if (operation->kind == WORK_KERNEL) sum->kernel_ns += add_busy_interval(&device->kernels, start_ns, end_ns);
    if (operation->kind != WORK_COPY_HOST) sum->active_ns += add_busy_interval(&device->operations, start_ns, end_ns);
    if (trace_is_open()) trace_operation_in_ticks(row, operation);
}

void add_dropped_records(uint64_t records) { FETCH_ADD(dropped_records, records); }

/* Without collectives, `compute_ns` equals `kernel_ns`, and these tables are omitted. */
static void put_collective_details(struct table_writer *out) {
    table_begin(out, "gpu_work_details row collective compute_ns");
    for (uint32_t row = 1, last = interner_get_count(&rows); row <= last; row++)
        PUT_NUMBERS(out, row, (union row_key){.bits = rows.entries[row].key}.collective, sums[row].compute_ns);
    table_end(out);
    put_collectives(out);
}

void put_work(struct table_writer *out) {
    if (!rows.capacity) return;
    uint64_t untimed_calls = 0, estimated_ns = 0;
    table_begin(out, "gpu_work row origin kernel phase device kind is_pageable stream_plus_1 calls time_ns min_ns_plus_1 "
                     "max_ns bytes kernel_ns active_ns grid_x grid_y grid_z block_x block_y block_z registers shared_bytes");
    for (uint32_t row = 1, last = interner_get_count(&rows); row <= last; row++) {
        union row_key key = {.bits = rows.entries[row].key};
        const struct row_sums *sum = &sums[row];
        const uint32_t *grid = sum->shape.grid, *block = sum->shape.block;
        if (!sum->calls) continue;
        untimed_calls += sum->untimed_calls;
        PUT_NUMBERS(out, row, key.origin, key.name, key.phase, key.device, key.kind, key.is_pageable,
                    rows.entries[row].parent, sum->calls, sum->time_ns, sum->min_ns_plus_1, sum->max_ns, sum->bytes,
                    sum->kernel_ns, sum->active_ns, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                    sum->shape.registers, sum->shape.shared_bytes);
    }
    table_end(out);
    table_begin(out, "gpu_kernels kernel $symbol");
    for (uint32_t index = 1, last = interner_get_count(&names); index <= last; index++) {
        PUT_NUMBERS(out, index);
        put_text(out, interner_get_name(&names, index));
    }
    table_end(out);
    for (int device = 0; device < MAX_DEVICES; device++) estimated_ns += devices[device].operations.estimated_ns;
    table_begin(out, "gpu_losses dropped untimed estimated_ns");
    PUT_NUMBERS(out, LOAD(dropped_records), untimed_calls, estimated_ns);
    table_end(out);
    if (LOAD(has_collectives)) put_collective_details(out);
}
