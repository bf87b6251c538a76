/* Inline building blocks of the wrappers that generate.py writes. */
#pragma once
#include "io/files.h"
#include "loader/resolve.h"
#include "mpi/collectives.h"
#include "mpi/communicators.h"
#include "mpi/requests.h"
#include "mpi/sessions.h"
#include "mpi/spawn.h"

/* Exports `wrap_name` as a hidden version of `name`. References bind to it, but dlsym does not see it,
   so a program that tests for an optional procedure gets the result of its MPI library. */
#define EXPORT_HIDDEN(name) __asm__(".symver wrap_" #name ", " #name "@PROBE");

void *resolve_wrapped(void **cache, const char *name, uintptr_t caller);

/* Declares `real`: the next definition of `name`, to which the wrapper forwards. */
#define FIND_REAL(name)                                                            \
    static __typeof__(wrap_##name) *cache;                                         \
    __typeof__(wrap_##name) *real = __atomic_load_n(&cache, __ATOMIC_RELAXED);     \
    if (unlikely(!real)) real = resolve_wrapped((void **)&cache, #name, CALLER)

bool is_called_by_mpi(uintptr_t caller);

/* A Fortran binding calls either the MPI_ or the PMPI_ name; the call site is then the Fortran caller's.
   Calls to PMPI_ names from inside the MPI library are not measured. */
INLINE struct thread *mpi_begin(enum call call, uintptr_t caller, bool is_pmpi_name) {
    struct thread *thread = current_thread;
    if (unlikely(!thread || !mpi.family)) return NULL;
    if (thread->fortran_call == call) return call_begin(call, thread->fortran_caller);
    if (is_pmpi_name && (thread->frame || is_called_by_mpi(caller))) return NULL;
    return call_begin(call, caller);
}

INLINE struct site *mpi_end(struct thread *thread, enum call call, const struct transfer *transfer) {
    count_message(thread, transfer);
    return call_end(thread, call, thread->address, transfer->traffic);
}

/* Returns the thread to pass to `fortran_end`, or NULL inside another Fortran call. */
INLINE struct thread *fortran_begin(enum call call, uintptr_t caller) {
    struct thread *thread = current_thread;
    if (!thread || thread->fortran_call || thread->frame) return NULL;
    thread->fortran_call = call;
    thread->fortran_caller = caller;
    return thread;
}

INLINE void fortran_end(struct thread *thread) {
    if (thread) thread->fortran_call = CALL_user_code;
}

#define EMPTY_TRANSFER ((struct transfer){.peer = NO_PEER})

struct private_status {
    uint64_t fields[MAX_STATUS_BYTES / 8];
};

INLINE word ensure_status(word status, struct private_status *private) {
    return status == mpi.status_ignore ? (word)private : status;
}

INLINE void add_sent(struct transfer *transfer, uint64_t bytes) {
    transfer->traffic.sent_bytes = transfer->traffic.size_bytes = bytes;
    transfer->traffic.transfers = 1;
}

INLINE void add_send(struct transfer *transfer, int64_t count, word type, int destination, word comm) {
    if (destination == mpi.proc_null) return;
    add_sent(transfer, compute_bytes(count, type));
    transfer->peer = get_world_rank(comm, destination);
}

INLINE void add_put(struct transfer *transfer, int64_t count, word type, int target, word window) {
    if (target == mpi.proc_null) return;
    add_sent(transfer, compute_bytes(count, type));
    transfer->peer = translate_rank(window, true, target);
}

/* For calls whose size is known without a status. */
INLINE void add_fetch(struct transfer *transfer, int64_t count, word type, int source) {
    if (source != mpi.proc_null) transfer->traffic.received_bytes = compute_bytes(count, type);
}

/* An MPI_File is a pointer in every library. */
uint16_t register_file(word file, const char *name);

INLINE uint16_t get_mpi_file_index(word file) {
    const struct handle_entry *entry = find_handle(file, NULL);
    return entry ? entry->file : FILE_OTHERS;
}

INLINE void add_file_transfer(struct transfer *transfer, enum direction direction, uint64_t bytes) {
    transfer->traffic = make_io_traffic(transfer->traffic.file, direction, bytes);
}
