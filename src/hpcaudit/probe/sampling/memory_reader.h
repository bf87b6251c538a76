/* Reads memory of this process that may be unmapped at any time. Never faults, and is safe in a signal handler. */
#pragma once
#include <string.h>

#include "core/base.h"

/* Copies through the kernel, which reports an unreadable `source` as an error instead of raising SIGSEGV. */
bool copy_memory(void *target, uintptr_t source, size_t bytes);

/* A system call costs the same for 8 bytes as for 512, so nearby reads share one aligned buffer. */
struct memory_reader {
    bool is_direct; /* the caller guarantees that the memory is mapped, so no system call is needed */
    bool failed;    /* stays set; reads then return zeros */
    uintptr_t buffer_start;
    uint8_t buffer[512];
};

INLINE void reset_memory_reader(struct memory_reader *reader, bool is_direct) {
    reader->is_direct = is_direct;
    reader->failed = false;
    reader->buffer_start = UINTPTR_MAX;
}

void read_buffered(struct memory_reader *reader, void *target, uintptr_t source, size_t bytes);

INLINE void read_memory(struct memory_reader *reader, void *target, uintptr_t source, size_t bytes) {
    if (reader->is_direct)
        memcpy(target, (const void *)source, bytes);
    else
        read_buffered(reader, target, source, bytes);
}

#define READ_VALUE(reader, type, source)                             \
    ({                                                               \
        type value_read;                                             \
        read_memory(reader, &value_read, source, sizeof value_read); \
        value_read;                                                  \
    })

INLINE uintptr_t read_pointer(struct memory_reader *reader, uintptr_t source) {
    return READ_VALUE(reader, uintptr_t, source);
}
