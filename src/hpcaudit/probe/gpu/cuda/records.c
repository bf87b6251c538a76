#include "gpu/cuda/records.h"

#include "gpu/common/work.h"
#include "gpu/cuda/cupti.h"
#include "gpu/cuda/host_calls.h"

/* Indexed by the low bits of a context ID. Synchronisation records name the context, but not its device. */
static uint8_t devices_by_context[256];

static void add_kernel(const struct kernel_record *record) {
    devices_by_context[(uint8_t)record->context] = record->device;
    add_gpu_operation(&(struct gpu_operation){
        .kind = WORK_KERNEL,
        .device = record->device,
        .stream = record->stream,
        .launch = find_launch(record->correlation),
        .start_ns = record->start_ns,
        .end_ns = record->end_ns,
        .name = record->name,
        .shape = {{record->grid[0], record->grid[1], record->grid[2]},
                  {record->block[0], record->block[1], record->block[2]},
                  record->registers,
                  record->static_shared_bytes + record->dynamic_shared_bytes},
    });
}

static enum work_kind classify_copy(const struct memory_record *record) {
    static const uint8_t KINDS[] = {
        [0] = WORK_COPY,
        [COPY_HOST_TO_DEVICE] = WORK_COPY_IN,       [COPY_HOST_TO_ARRAY] = WORK_COPY_IN,
        [COPY_DEVICE_TO_HOST] = WORK_COPY_OUT,      [COPY_ARRAY_TO_HOST] = WORK_COPY_OUT,
        [COPY_ARRAY_TO_ARRAY] = WORK_COPY_DEVICE,   [COPY_ARRAY_TO_DEVICE] = WORK_COPY_DEVICE,
        [COPY_DEVICE_TO_ARRAY] = WORK_COPY_DEVICE,  [COPY_DEVICE_TO_DEVICE] = WORK_COPY_DEVICE,
        [COPY_HOST_TO_HOST] = WORK_COPY_HOST,       [COPY_PEER_TO_PEER] = WORK_COPY_PEER,
    };
    return record->copy_kind < ARRAY_LENGTH(KINDS) ? KINDS[record->copy_kind] : WORK_COPY;
}

static void add_memory_operation(const struct memory_record *record) {
    bool is_copy = record->kind != ACTIVITY_MEMSET;
    add_gpu_operation(&(struct gpu_operation){
        .kind = is_copy ? classify_copy(record) : WORK_MEMSET,
        .device = record->device,
        .stream = record->stream,
        .launch = find_launch(record->kind == ACTIVITY_PEER_COPY ? record->peer_correlation : record->correlation),
        .start_ns = record->start_ns,
        .end_ns = record->end_ns,
        .bytes = record->bytes,
        .is_pageable = is_copy && (record->source_kind == MEMORY_PAGEABLE || record->destination_kind == MEMORY_PAGEABLE),
    });
}

static void add_migration(const struct migration_record *record) {
    bool is_out = record->direction == MIGRATION_TO_HOST;
    if (!is_out && record->direction != MIGRATION_TO_DEVICE && record->direction != MIGRATION_BETWEEN_DEVICES) return;
    add_gpu_operation(&(struct gpu_operation){
        .kind = is_out ? WORK_MIGRATION_OUT : record->direction == MIGRATION_TO_DEVICE ? WORK_MIGRATION_IN : WORK_MIGRATION_PEER,
        .device = is_out ? record->source_device : record->destination_device,
        .stream = NO_STREAM,
        .launch.phase = phase_get_clock().phase,
        .start_ns = record->start_ns,
        .end_ns = record->end_ns,
        .bytes = record->bytes,
    });
}

static void add_synchronisation(const struct synchronisation_record *record) {
    uint64_t call_ticks = find_launch(record->correlation).ticks;
    if (record->type == SYNCHRONISE_EVENT) trace_dependency(DEPENDENCY_EVENT_SYNC, call_ticks, NO_STREAM, record->event);
    if (record->type == SYNCHRONISE_STREAM) trace_dependency(DEPENDENCY_STREAM_SYNC, call_ticks, record->stream, 0);
    if (record->type == STREAM_WAITS_FOR_EVENT)
        trace_dependency(DEPENDENCY_STREAM_WAIT, call_ticks, record->stream, record->event);
    if (record->type == SYNCHRONISE_CONTEXT)
        trace_dependency(DEPENDENCY_DEVICE_SYNC, call_ticks, NO_STREAM, devices_by_context[(uint8_t)record->context]);
}

static void add_event(const struct event_record *record) {
    trace_dependency(DEPENDENCY_EVENT_RECORD, find_launch(record->correlation).ticks, record->stream, record->event);
}

void decode_activity_record(const void *record) {
    switch (*(const uint32_t *)record) {
    case ACTIVITY_CONCURRENT_KERNEL: return add_kernel(record);
    case ACTIVITY_COPY: case ACTIVITY_PEER_COPY: case ACTIVITY_MEMSET: return add_memory_operation(record);
    case ACTIVITY_UNIFIED_MEMORY: return add_migration(record);
    case ACTIVITY_SYNCHRONISATION: return add_synchronisation(record);
    case ACTIVITY_EVENT: return add_event(record);
    }
}
