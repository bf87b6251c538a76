/* A lock-free hash table from MPI handles (requests, communicators, windows and files) to the probe's data. */
#pragma once
#include "core/timing.h"

/* The data that a call or a request transfers. */
struct transfer {
    struct traffic traffic;
    int peer;         /* the receiver's rank in MPI_COMM_WORLD, or NO_PEER */
    bool will_receive; /* the byte count comes from the status at completion */
};

struct handle_entry {
    /* MPI may reuse a completed request's handle in another thread before the first has removed its entry.
       So a waiting thread sets `waiter`, which hides the entry from other threads' lookups. */
    const struct thread *waiter;
    union {
        struct {
            struct site *receiving_site; /* of the pending receive, or NULL */
            bool is_persistent, is_traced;
            struct transfer per_start;
        };
        struct communicator *communicator;
        uint16_t file;
    };
};

enum { HANDLE_BUCKETS = 1 << 14, BUCKET_HANDLES = 7 };

extern struct handle_bucket {
    word handles[BUCKET_HANDLES];
    word has_overflowed; /* lookups must go on to the next bucket */
} *handle_buckets;
extern struct handle_entry (*handle_entries)[BUCKET_HANDLES];

/* Returns false if allocation fails. No other function here may be called then. */
bool allocate_handle_table(void);

INLINE size_t get_home_bucket(word handle) { return (uint64_t)handle * 0x9e3779b97f4a7c15u >> 50; }

INLINE struct handle_entry *find_handle(word handle, const struct thread *waiter) {
    size_t home = get_home_bucket(handle), bucket = home;
    do {
        for (size_t way = 0; way < BUCKET_HANDLES; way++)
            if (handle_buckets[bucket].handles[way] == handle && handle_entries[bucket][way].waiter == waiter)
                return handle ? &handle_entries[bucket][way] : NULL;
    } while (unlikely(handle_buckets[bucket].has_overflowed) && (bucket = (bucket + 1) % HANDLE_BUCKETS) != home);
    return NULL;
}

/* Returns a zeroed entry, or NULL if the table is full. */
struct handle_entry *add_handle(word handle);

INLINE void remove_handle(struct handle_entry *entry) {
    size_t index = entry - handle_entries[0];
    /* `waiter` stays set until the slot is reused, because the entry has its handle until the store below. */
    *entry = (struct handle_entry){.waiter = entry->waiter};
    STORE(handle_buckets[index / BUCKET_HANDLES].handles[index % BUCKET_HANDLES], 0);
}

INLINE void invalidate_handle(word handle) {
    for (struct handle_entry *entry; (entry = find_handle(handle, NULL));) remove_handle(entry);
}
