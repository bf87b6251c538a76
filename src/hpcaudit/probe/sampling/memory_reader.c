#include "sampling/memory_reader.h"

#include <sys/uio.h>

#include "core/syscall.h"

bool copy_memory(void *target, uintptr_t source, size_t bytes) {
    struct iovec local = {target, bytes}, remote = {(void *)source, bytes};
    /* The process ID would fail once the main thread has exited. */
    return raw_syscall(SYS_process_vm_readv, raw_syscall(SYS_gettid), &local, 1, &remote, 1, 0) == (long)bytes;
}

void read_buffered(struct memory_reader *reader, void *target, uintptr_t source, size_t bytes) {
    for (size_t copied_bytes = 0; copied_bytes < bytes && !reader->failed;) {
        uintptr_t address = source + copied_bytes, start = address & -sizeof reader->buffer;
        if (start != reader->buffer_start) reader->failed = !copy_memory(reader->buffer, start, sizeof reader->buffer);
        reader->buffer_start = start;
        size_t part_bytes = MIN(bytes - copied_bytes, sizeof reader->buffer - (address - start));
        memcpy((uint8_t *)target + copied_bytes, reader->buffer + (address - start), part_bytes);
        copied_bytes += part_bytes;
    }
    if (reader->failed) memset(target, 0, bytes);
}
