/* Identifies collective kernels, and samples their durations so that the analysis can compare them across ranks. */
#pragma once
#include "core/base.h"

struct table_writer;

/* storage/gpu.py names these, in this order. `Group` is a group of different operations. */
#define COLLECTIVE_OPERATIONS(X)                                                                               \
    X(Unknown) X(Group) X(SendRecv) X(AllReduce) X(AllGather) X(ReduceScatter) X(Broadcast) X(Reduce) X(AlltoAll) \
    X(Gather) X(Scatter)
#define X(name) OPERATION_##name,
enum collective_operation { COLLECTIVE_OPERATIONS(X) OPERATION_COUNT };
#undef X

/* What the communication library reported about one kernel launch. All fields are 0 if it reported nothing. */
struct collective_launch {
    uint64_t bytes;
    uint32_t sequence;   /* counts the launches of `collective` on one device, so it is equal on all ranks */
    uint16_t collective; /* the index of (operation, communicator) */
};

bool allocate_collective_tables(void);
bool is_collective_kernel(const char *symbol);
/* `communicator` is 0 if unknown. `context` is any value that is unique to the device. */
struct collective_launch begin_collective_launch(enum collective_operation operation, uint64_t communicator,
                                                 uintptr_t context, uint64_t bytes);
/* Not thread-safe. `row` is the kernel's row of `gpu_work`. */
void sample_collective(uint32_t row, uint32_t sequence, uint64_t time_ns);
void put_collectives(struct table_writer *out);
