/* Tracks requests, to attribute the bytes that a receive completes with to the call site that posted it. */
#pragma once
#include "mpi/abi.h"
#include "mpi/handles.h"
#include "mpi/world.h"
#include "trace/messages.h"

INLINE void count_message(const struct thread *thread, const struct transfer *transfer) {
    if ((unsigned)transfer->peer >= (unsigned)world.size || !world.peers || thread->scope.phase == PHASE_PAUSED) return;
    add_shared(&world.peers[transfer->peer].messages, 1);
    add_shared(&world.peers[transfer->peer].sent_bytes, transfer->traffic.sent_bytes);
}

/* `request` is the address of the handle; `entry` is NULL unless the trace has already added it. */
INLINE void register_pending_receive(word request, struct handle_entry *entry, struct site *site) {
    if (!entry) entry = add_handle(load_handle(request, 0));
    if (entry) entry->receiving_site = site;
}

struct handle_entry *register_persistent_request(word request, const struct transfer *per_start);
void start_persistent_requests(struct thread *thread, enum call call, int count, word requests);

INLINE void invalidate_request(word request) {
    if (mpi.family && request) invalidate_handle(load_handle(request, 0));
}

/* A call that may complete requests. MPI overwrites their handles, so they are copied first. */
struct completion {
    struct thread *thread;
    int count;
    word *handles;
    const char *statuses;
};

bool grow_scratch(struct thread *thread, size_t bytes);
void transfer_waiter(const struct completion *completion, const struct thread *from, const struct thread *to);

/* Points `*statuses` to scratch memory if it is MPI_STATUS(ES)_IGNORE. */
INLINE struct completion completion_begin(struct thread *thread, int count, word requests, word *statuses) {
    size_t bytes = (size_t)count * (sizeof(word) + MAX_STATUS_BYTES);
    if (count <= 0 || !requests || (unlikely(bytes > thread->scratch_bytes) && !grow_scratch(thread, bytes)))
        return (struct completion){0};
    word *handles = thread->scratch;
    for (int i = 0; i < count; i++) handles[i] = load_handle(requests, i);
    if (*statuses == mpi.status_ignore) *statuses = (word)(handles + count);
    struct completion completion = {thread, count, handles, (const char *)*statuses};
    if (unlikely(world.is_threaded)) transfer_waiter(&completion, NULL, thread);
    return completion;
}

/* `indices` lists the `completed` requests; NULL means the first ones. After an error, all are dropped. */
INLINE void completion_end(const struct completion *completion, int error, int completed, const int *indices) {
    const struct thread *waiter = unlikely(world.is_threaded) ? completion->thread : NULL;
    for (int i = 0; i < (error ? completion->count : MIN(completed, completion->count)); i++) {
        int index = indices && !error ? indices[i] : i;
        if (index < 0 || index >= completion->count) continue;
        struct handle_entry *entry = find_handle(completion->handles[index], waiter);
        if (!entry) continue;
        const void *status = completion->statuses + i * mpi.status_bytes;
        if (entry->receiving_site && !error && !is_cancelled(status))
            add_shared(&entry->receiving_site->completed_bytes, get_received_bytes(status));
        entry->receiving_site = NULL;
        if (unlikely(entry->is_traced))
            trace_request_end(completion->thread, entry, error ? NULL : completion->statuses + i * mpi.status_bytes);
        if (!entry->is_persistent) remove_handle(entry);
    }
    if (waiter) transfer_waiter(completion, waiter, NULL);
}
