#include "core/base.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "core/syscall.h"

enum { MAX_ALLOCATIONS = 8192, ADDRESS_SPACE_DIVISOR = 8 };

struct allocation allocations[MAX_ALLOCATIONS];
uint32_t allocation_count;
bool are_new_pages_locked;

static size_t allocated_bytes;

uint64_t get_resource_limit(int resource) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    raw_syscall(SYS_prlimit64, 0, resource, NULL, &limit);
    return limit.rlim_cur;
}

static bool register_allocation(uintptr_t start, size_t bytes) {
    for (uint32_t index = 0; index < MAX_ALLOCATIONS; index++) {
        if (LOAD(allocations[index].start) || !COMPARE_AND_SWAP(allocations[index].start, 0, start)) continue;
        STORE(allocations[index].bytes, bytes);
        FETCH_ADD(allocated_bytes, bytes);
        for (uint32_t count; (count = LOAD(allocation_count)) <= index;) COMPARE_AND_SWAP(allocation_count, count, index + 1);
        return true;
    }
    return false;
}

void *allocate_pages(size_t bytes) {
    uint64_t address_limit = get_resource_limit(RLIMIT_AS), data_limit = get_resource_limit(RLIMIT_DATA);
    if (LOAD(allocated_bytes) + bytes > MIN(address_limit, data_limit) / ADDRESS_SPACE_DIVISOR) return NULL;
    long start = raw_syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (start < 0) return NULL;
    if (LOAD(are_new_pages_locked)) raw_syscall(SYS_munlock, start, bytes);
    raw_syscall(SYS_madvise, start, bytes, MADV_NOHUGEPAGE); /* one touch would otherwise cost 2 MB */
    if (register_allocation(start, bytes)) return (void *)start;
    raw_syscall(SYS_munmap, start, bytes);
    return NULL;
}

void release_pages(void *memory, size_t bytes) {
    if (!memory) return;
    for (uint32_t index = 0; index < LOAD(allocation_count); index++)
        if (COMPARE_AND_SWAP(allocations[index].start, (uintptr_t)memory, 0)) FETCH_ADD(allocated_bytes, -bytes);
    raw_syscall(SYS_munmap, memory, bytes);
}

size_t read_file(const char *path, char *text, size_t capacity) {
    size_t length = 0;
    long descriptor = raw_syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0) {
        for (long count; (count = raw_syscall(SYS_read, descriptor, text + length, capacity - 1 - length)) > 0;) length += count;
        raw_syscall(SYS_close, descriptor);
    }
    text[length] = 0;
    return length;
}

bool starts_with(const char *text, const char *prefix) {
    while (*prefix && *prefix == *text) prefix++, text++;
    return !*prefix;
}

bool starts_with_any(const char *text, const char *const *prefixes) {
    while (*prefixes && !starts_with(text, *prefixes)) prefixes++;
    return *prefixes != NULL;
}

const char *get_basename(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *join_strings(char *buffer, size_t capacity, const char *const *parts) {
    size_t length = 0;
    for (; *parts; parts++)
        for (const char *cursor = *parts; *cursor && length < capacity - 1; cursor++) buffer[length++] = *cursor;
    buffer[length] = 0;
    return buffer;
}

static const char DIGITS[] = "0123456789abcdef";

const char *format_unsigned(char buffer[21], uint64_t value, unsigned base) {
    char *cursor = buffer + 20;
    do *--cursor = DIGITS[value % base];
    while (value /= base);
    return cursor;
}

uint64_t parse_unsigned(const char *text, unsigned base) {
    while (*text == ' ' || *text == '\t') text++;
    uint64_t value = 0;
    for (const char *digit; (digit = memchr(DIGITS, *text, base)); text++) value = value * base + (digit - DIGITS);
    return value;
}
