#include "mpi/requests.h"

bool grow_scratch(struct thread *thread, size_t bytes) {
    release_pages(thread->scratch, thread->scratch_bytes);
    bytes = MAX(2 * bytes, 4096);
    thread->scratch = allocate_pages(bytes);
    thread->scratch_bytes = thread->scratch ? bytes : 0;
    return thread->scratch != NULL;
}

void transfer_waiter(const struct completion *completion, const struct thread *from, const struct thread *to) {
    for (int i = 0; i < completion->count; i++) {
        struct handle_entry *entry = find_handle(completion->handles[i], from);
        if (entry) STORE(entry->waiter, to);
    }
}

struct handle_entry *register_persistent_request(word request, const struct transfer *per_start) {
    invalidate_request(request);
    struct handle_entry *entry = add_handle(load_handle(request, 0));
    if (!entry) return NULL;
    entry->is_persistent = true;
    entry->per_start = *per_start;
    return entry;
}

void start_persistent_requests(struct thread *thread, enum call call, int count, word requests) {
    for (int i = 0; i < count; i++) {
        struct handle_entry *entry = find_handle(load_handle(requests, i), NULL);
        if (!entry || !entry->is_persistent) continue;
        struct site *site = count_traffic(thread, call, thread->address, entry->per_start.traffic);
        count_message(thread, &entry->per_start);
        entry->receiving_site = entry->per_start.will_receive ? site : NULL;
        if (unlikely(entry->is_traced)) trace_start(thread, entry);
    }
}
