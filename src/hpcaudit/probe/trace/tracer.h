/* Records one thread's trace in a ring of blocks, which the writer thread drains.

   Only the thread itself records, and only while it is in the probe or in the sampler's signal handler, which are
   mutually exclusive. */
#pragma once
#include "core/site.h"
#include "output/chunk.h"
#include "trace/records.h"

enum { RING_BLOCKS = 32, POLL_SITES = 8, DECLARED_SLOTS = 64 };

struct block {
    uint32_t used_bytes;
    uint64_t opened_ticks;
    struct chunk_header header; /* owned by the writer thread */
    uint8_t records[TRACE_CHUNK_BYTES - sizeof(struct chunk_header)];
};

/* Lets the reader match a communicator across ranks, and reconstruct its members. */
struct traced_communicator {
    uint64_t identity; /* the same in all members */
    uint32_t number;   /* in this process, from 1 */
    uint32_t rank, size;
    uint32_t remote_size, side; /* 0 except for an intercommunicator */
    uint32_t collective_count;
};

struct operation {
    uint32_t communicator, tag;
    int32_t peer; /* -1 for none */
    uint32_t kind;
    uint64_t sent_bytes, received_bytes;
};

struct tracer {
    uint8_t *cursor, *limit; /* any record fits if it starts before the limit */
    struct block *block;
    uint64_t call_end_ticks, context_ticks, operation_count;
    uint32_t thread_number;
    uint16_t context;
    bool call_has_operations;

    /* Failed polls since the last record of a call, summed by site. */
    uint32_t poll_site_count;
    uint64_t poll_end_ticks;
    struct polls {
        const struct site *site;
        uint64_t count, ticks;
    } polls[POLL_SITES];

    struct operation last[OPERATION_KIND_COUNT];
    uint32_t declared[DECLARED_SLOTS]; /* communicators that the open block has declared */
    uint64_t burst_counts[2], counter_readings[2];

    uint32_t filled_blocks, stored_blocks; /* the thread writes the first, the writer the second */
    struct placement {
        uint64_t sequence; /* of the chunk that holds the start of the open block, counting from 1 */
        uint32_t used_bytes;
    } placement; /* owned by the writer thread */
    struct block ring[RING_BLOCKS];
};

/* Identifies an operation: the thread in the top bits, then its number in the thread plus one. 0 stands for none. */
typedef uint64_t operation_id;

struct thread;

void tracer_start(struct thread *thread);

/* Consecutive polls that completed no request and matched no message are merged. */
void trace_call(struct thread *thread, const struct site *site, uint64_t end_ticks);
void trace_context(struct thread *thread, uint16_t context);
void trace_sample(struct thread *thread, const struct site *site, uint32_t path, uint64_t weight_ticks);
/* The hardware counters have just been read, at the end of an interval. */
void trace_counters(struct thread *thread, bool was_user_interval);

/* For one thread at a time. `row` is one of the summary's `gpu_work`; `launch_ticks` is 0 when unknown. */
void trace_gpu_work(uint32_t row, uint64_t launch_ticks, uint64_t start_ticks, uint64_t end_ticks, uint64_t bytes);

/* These belong to the thread's open call. */
operation_id trace_operation(struct thread *thread, const struct operation *operation,
                             const struct traced_communicator *communicator, bool is_pending);
void trace_completion(struct thread *thread, operation_id id);
/* After a completion: the receive had a wildcard and matched this message; or, this operation was cancelled. */
void trace_resolution(struct thread *thread, const struct operation *matched);
void trace_cancellation(struct thread *thread, const struct operation *cancelled);
