/* Aggregates the devices' operations in bounded memory. Nothing here depends on the device's vendor. */
#pragma once
#include "core/phase.h"
#include "gpu/common/collectives.h"

enum { MAX_DEVICES = 64 };
#define NO_STREAM UINT32_MAX

/* storage/gpu.py names these, in this order. */
enum work_kind {
    WORK_KERNEL, WORK_MEMSET, WORK_COPY, WORK_COPY_IN, WORK_COPY_OUT, WORK_COPY_DEVICE, WORK_COPY_PEER, WORK_COPY_HOST,
    WORK_MIGRATION_IN, WORK_MIGRATION_OUT, WORK_MIGRATION_PEER,
};

/* The host call that submitted an operation. */
struct launch {
    uint32_t origin; /* 0 when unknown */
    enum phase phase;
    uint64_t ticks;
    struct collective_launch collective;
};

struct gpu_operation {
    enum work_kind kind;
    uint32_t device, stream;
    struct launch launch;
    uint64_t start_ns, end_ns; /* on CLOCK_MONOTONIC; 0 if they could not be taken */
    uint64_t bytes;
    bool is_pageable;
    const char *name;
    struct kernel_shape {
        uint32_t grid[3], block[3], registers, shared_bytes;
    } shape;
};

bool allocate_work_tables(void);
/* Not thread-safe. */
void add_gpu_operation(const struct gpu_operation *operation);

/* Host calls that order streams against each other or against the host. The values are part of the trace format. */
enum dependency_type {
    DEPENDENCY_EVENT_RECORD = 1, DEPENDENCY_STREAM_WAIT, DEPENDENCY_STREAM_SYNC, DEPENDENCY_EVENT_SYNC, DEPENDENCY_DEVICE_SYNC,
};
/* `id` is the event, or the device of DEPENDENCY_DEVICE_SYNC. Does nothing if `call_ticks` is 0. Not thread-safe. */
void trace_dependency(enum dependency_type type, uint64_t call_ticks, uint32_t stream, uint64_t id);

void add_dropped_records(uint64_t records);
void report_table_overflow(void);
void put_work(struct table_writer *out);
