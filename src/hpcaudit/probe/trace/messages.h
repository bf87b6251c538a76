/* Turns the arguments of MPI calls into the trace's operations. Call these only after success, and with a tracer. */
#pragma once
#include "mpi/handles.h"
#include "trace/communicator_id.h"

bool allocate_traced_requests(void);

/* `request` is the address of the call's new request, or 0 if the call blocks. These return its entry, if any. */
struct handle_entry *trace_send(struct thread *thread, enum operation_kind kind, word comm, int destination, int tag,
                                uint64_t bytes, word request);
/* `status` is 0 for a nonblocking call. */
struct handle_entry *trace_receive(struct thread *thread, enum operation_kind kind, word comm, int source, int tag,
                                   word status, word request);
/* For MPI_Isendrecv, whose one request completes both. */
void trace_exchange(struct thread *thread, word comm, int destination, int send_tag, uint64_t bytes, int source,
                    int receive_tag, word request);
/* `kind` is the ordering that the call implies if its count is not 0. */
void trace_collective(struct thread *thread, enum operation_kind kind, struct traced_communicator *communicator,
                      int root, struct traffic traffic, word request);

/* `created` is the address of the new file's handle. */
void trace_new_file(const struct traced_communicator *parent, word created);
struct traced_communicator *get_traced_file(word file);

/* These store the operation that each start of a persistent request records. */
void trace_persistent_message(struct handle_entry *entry, enum operation_kind kind, word comm, int peer, int tag);
void trace_persistent_collective(struct handle_entry *entry, enum operation_kind kind, word comm, int root);
void trace_start(struct thread *thread, struct handle_entry *entry);

void trace_cancel(word request);
/* `status` is NULL after an error. */
void trace_request_end(struct thread *thread, struct handle_entry *entry, const void *status);
