#include "trace/messages.h"

#include "trace/storage.h"

/* Parallel to `handle_entries`. */
static struct traced_request {
    operation_id posted[2];
    bool has_wildcard, may_be_cancelled;
    struct operation operation;
    struct traced_communicator communicator; /* a copy: a file or persistent request may outlive its communicator */
} *traced_requests;

/* Libraries return one shared handle for all sends that complete immediately. */
static word shared_complete_request;

bool allocate_traced_requests(void) {
    traced_requests = allocate_pages(HANDLE_BUCKETS * BUCKET_HANDLES * sizeof *traced_requests);
    return traced_requests != NULL;
}

static struct traced_request *get_traced_request(const struct handle_entry *entry) {
    return &traced_requests[entry - handle_entries[0]];
}

static bool has_wildcard(const struct operation *operation) {
    return operation->kind == OPERATION_RECEIVE && operation->peer < 0;
}

/* Every library's wildcards are negative. */
static struct operation make_message(enum operation_kind kind, const struct traced_communicator *communicator, int peer,
                                int tag, uint64_t bytes) {
    bool is_known = peer >= 0 && tag >= 0;
    return (struct operation){communicator->number, is_known ? tag : 0, is_known ? peer : -1, kind, bytes, 0};
}

static void read_envelope(const void *status, int *source, int *tag) {
    const int *fields = (const int *)status + (mpi.family == MPICH ? 2 : 0);
    *source = fields[0];
    *tag = fields[1];
}

INLINE struct handle_entry *post_operation(struct thread *thread, const struct operation *operation,
                                 const struct traced_communicator *communicator, word request) {
    operation_id id = trace_operation(thread, operation, communicator, request);
    struct handle_entry *entry = request ? add_handle(load_handle(request, 0)) : NULL;
    if (!entry) return NULL;
    entry->is_traced = true;
    struct traced_request *details = get_traced_request(entry);
    details->posted[0] = id;
    details->posted[1] = details->may_be_cancelled = 0;
    details->has_wildcard = has_wildcard(operation);
    if (unlikely(trace_plan.may_lack_start)) details->operation = *operation; /* only the channels' counts need it */
    return entry;
}

struct handle_entry *trace_send(struct thread *thread, enum operation_kind kind, word comm, int destination, int tag,
                                uint64_t bytes, word request) {
    const struct traced_communicator *communicator = get_traced_communicator(comm);
    if (!communicator || destination == mpi.proc_null) return NULL;
    word handle = request ? load_handle(request, 0) : 0;
    if (handle && handle != shared_complete_request && find_handle(handle, NULL)) shared_complete_request = handle;
    struct operation send = make_message(kind, communicator, destination, tag, bytes);
    return post_operation(thread, &send, communicator, handle == shared_complete_request ? 0 : request);
}

struct handle_entry *trace_receive(struct thread *thread, enum operation_kind kind, word comm, int source, int tag,
                                   word status, word request) {
    const struct traced_communicator *communicator = get_traced_communicator(comm);
    if (!communicator || source == mpi.proc_null) return NULL;
    if (status && (source < 0 || tag < 0)) read_envelope((void *)status, &source, &tag);
    struct operation receive = make_message(kind, communicator, source, tag, 0);
    return post_operation(thread, &receive, communicator, request);
}

void trace_exchange(struct thread *thread, word comm, int destination, int send_tag, uint64_t bytes, int source,
                    int receive_tag, word request) {
    struct handle_entry *entry = trace_receive(thread, OPERATION_RECEIVE, comm, source, receive_tag, 0, request);
    if (!entry) return (void)trace_send(thread, OPERATION_SEND, comm, destination, send_tag, bytes, request);
    get_traced_request(entry)->has_wildcard = false; /* libraries leave this request's status unfilled */
    if (destination == mpi.proc_null) return;
    const struct traced_communicator *communicator = get_traced_communicator(comm);
    struct operation send = make_message(OPERATION_SEND, communicator, destination, send_tag, bytes);
    get_traced_request(entry)->posted[1] = trace_operation(thread, &send, communicator, true);
}

static struct operation make_collective(enum operation_kind kind, const struct traced_communicator *communicator,
                                        int root, struct traffic traffic) {
    /* With a count of 0, a library may return without synchronising. */
    bool is_empty = traffic.transfers && !traffic.sent_bytes && !traffic.received_bytes;
    if (is_empty || communicator->remote_size) kind = OPERATION_COLLECTIVE, root = -1;
    return (struct operation){communicator->number, 0, root, kind, traffic.sent_bytes, traffic.received_bytes};
}

void trace_collective(struct thread *thread, enum operation_kind kind, struct traced_communicator *communicator,
                      int root, struct traffic traffic, word request) {
    if (!communicator) return;
    struct operation operation = make_collective(kind, communicator, root, traffic);
    operation.tag = communicator->collective_count++ & INT32_MAX;
    post_operation(thread, &operation, communicator, request);
}

void trace_new_file(const struct traced_communicator *parent, word created) {
    struct handle_entry *entry = parent ? find_handle(*(word *)created, NULL) : NULL;
    if (!entry) return;
    entry->is_traced = true;
    get_traced_request(entry)->communicator = derive_communicator(parent);
}

struct traced_communicator *get_traced_file(word file) {
    struct handle_entry *entry = find_handle(file, NULL);
    return entry && entry->is_traced ? &get_traced_request(entry)->communicator : NULL;
}

static void prepare_persistent(struct handle_entry *entry, struct operation operation,
                               const struct traced_communicator *communicator) {
    entry->is_traced = true;
    *get_traced_request(entry) =
        (struct traced_request){{0}, has_wildcard(&operation), false, operation, *communicator};
}

void trace_persistent_message(struct handle_entry *entry, enum operation_kind kind, word comm, int peer, int tag) {
    const struct traced_communicator *communicator = get_traced_communicator(comm);
    if (entry && communicator && peer != mpi.proc_null)
        prepare_persistent(entry, make_message(kind, communicator, peer, tag, entry->per_start.traffic.sent_bytes),
                           communicator);
}

/* Ranks may start persistent collectives in any order, so each request has its own sequence numbers. */
void trace_persistent_collective(struct handle_entry *entry, enum operation_kind kind, word comm, int root) {
    struct traced_communicator *parent = get_traced_communicator(comm);
    if (!parent) return;
    parent->collective_count++;
    struct traced_communicator derived = derive_communicator(parent);
    if (entry) prepare_persistent(entry, make_collective(kind, &derived, root, entry->per_start.traffic), &derived);
}

void trace_start(struct thread *thread, struct handle_entry *entry) {
    struct traced_request *details = get_traced_request(entry);
    if (details->operation.kind >= OPERATION_BARRIER)
        details->operation.tag = details->communicator.collective_count++ & INT32_MAX;
    details->posted[0] = trace_operation(thread, &details->operation, &details->communicator, true);
}

void trace_cancel(word request) {
    struct handle_entry *entry = find_handle(load_handle(request, 0), NULL);
    if (entry && entry->is_traced) get_traced_request(entry)->may_be_cancelled = true;
}

void trace_request_end(struct thread *thread, struct handle_entry *entry, const void *status) {
    struct traced_request *details = get_traced_request(entry);
    if (!details->posted[0]) return; /* a persistent request that is not active */
    trace_completion(thread, details->posted[1]);
    trace_completion(thread, details->posted[0]);
    details->posted[0] = 0;
    if (!status) return;
    /* A thread that calls MPI_Cancel cannot find an entry that another thread is waiting on. */
    if ((details->may_be_cancelled || world.is_threaded) && is_cancelled(status)) {
        trace_cancellation(thread, &details->operation);
    } else if (details->has_wildcard) {
        struct operation matched = details->operation;
        read_envelope(status, &matched.peer, (int *)&matched.tag);
        trace_resolution(thread, &matched);
    }
}
