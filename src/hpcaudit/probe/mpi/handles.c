#include "mpi/handles.h"

#include "core/diagnostics.h"
#include "mpi/world.h"

enum { MAX_PROBE_DISTANCE = 64 };

struct handle_bucket *handle_buckets;
struct handle_entry (*handle_entries)[BUCKET_HANDLES];

bool allocate_handle_table(void) {
    handle_buckets = allocate_pages(HANDLE_BUCKETS * sizeof *handle_buckets);
    handle_entries = allocate_pages(HANDLE_BUCKETS * sizeof *handle_entries);
    return handle_buckets && handle_entries;
}

struct handle_entry *add_handle(word handle) {
    for (size_t distance = 0; distance < MAX_PROBE_DISTANCE; distance++) {
        size_t bucket = (get_home_bucket(handle) + distance) % HANDLE_BUCKETS;
        for (size_t way = 0; way < BUCKET_HANDLES; way++) {
            word *slot = &handle_buckets[bucket].handles[way];
            if (*slot || (world.is_threaded && !COMPARE_AND_SWAP(*slot, 0, handle))) continue;
            *slot = handle;
            handle_entries[bucket][way].waiter = NULL;
            return &handle_entries[bucket][way];
        }
        handle_buckets[bucket].has_overflowed = true;
    }
    SET_DIAGNOSTIC(requests, "more than 100,000 requests were pending at once; the bytes received are too low");
    return NULL;
}
