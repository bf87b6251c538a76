#include "gpu/cuda/buffers.h"

#include <pthread.h>
#include <stdlib.h>

#include "gpu/common/work.h"
#include "gpu/cuda/records.h"
#include "loader/resolve.h"

/* A buffer holds about 2,300 kernel records. CUPTI fills one per thread, and returns it once all its work completed. */
enum { BUFFER_BYTES = 512 << 10, MAX_BUFFERS = 256 };

/* Allocated with malloc: a tool that takes over CUPTI undetected receives these buffers, and calls free on them. */
static struct buffer {
    uint8_t *memory;
    bool is_in_use;
} pool[MAX_BUFFERS];
static pthread_mutex_t decoding_lock = PTHREAD_MUTEX_INITIALIZER;

void provide_buffer(uint8_t **memory, size_t *bytes, size_t *max_records) {
    PRESERVE_ERRNO;
    struct buffer *buffer = pool;
    while (buffer < pool + MAX_BUFFERS && !COMPARE_AND_SWAP(buffer->is_in_use, false, true)) buffer++;
    *memory = NULL; /* CUPTI then drops records, and counts them */
    *bytes = *max_records = 0;
    if (buffer == pool + MAX_BUFFERS) return;
    if (!buffer->memory) STORE(buffer->memory, malloc(BUFFER_BYTES));
    if ((*memory = buffer->memory)) *bytes = BUFFER_BYTES;
    else STORE(buffer->is_in_use, false);
}

bool has_buffers_in_use(void) {
    for (const struct buffer *buffer = pool; buffer < pool + MAX_BUFFERS; buffer++)
        if (LOAD(buffer->is_in_use)) return true;
    return false;
}

static void count_dropped_records(void) {
    size_t dropped = 0;
    if (cupti.ActivityGetNumDroppedRecords(NULL, 0, &dropped) == RESULT_SUCCESS) add_dropped_records(dropped);
}

void consume_buffer(void *context __attribute__((unused)), uint32_t stream __attribute__((unused)), uint8_t *memory,
                    size_t bytes __attribute__((unused)), size_t used_bytes) {
    PRESERVE_ERRNO;
    struct buffer *buffer = pool;
    while (buffer < pool + MAX_BUFFERS && LOAD(buffer->memory) != memory) buffer++;
    if (!memory || buffer == pool + MAX_BUFFERS) return; /* the buffer belongs to a tool that used CUPTI earlier */
    NEXT(pthread_mutex_lock)(&decoding_lock);
    for (void *record = NULL; used_bytes && cupti.ActivityGetNextRecord(memory, used_bytes, &record) == RESULT_SUCCESS;)
        decode_activity_record(record);
    NEXT(pthread_mutex_unlock)(&decoding_lock);
    STORE(buffer->is_in_use, false);
}

void flush_buffers(uint32_t mode) {
    cupti.ActivityFlushAll(mode);
    count_dropped_records();
}
