/* Keeps the probe's memory out of mlockall, and so out of the program's RLIMIT_MEMLOCK. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "core/syscall.h"
#include "loader/modules.h"
#include "loader/resolve.h"

enum { LOCK_ALL_ON_FAULT = 4, LOCK_RANGE_ON_FAULT = 1 }; /* MCL_ONFAULT and MLOCK_ONFAULT, newer than glibc 2.17 */

static bool is_probe_mapping(uintptr_t start) {
    for (uint32_t index = 0; index < LOAD(allocation_count); index++)
        if (allocations[index].start && start - allocations[index].start < allocations[index].bytes) return true;
    return is_probe_address(start);
}

/* Calls `visit` for each of the program's mappings, and returns the sum of their sizes. */
static uint64_t for_each_program_mapping(void (*visit)(struct address_range, int), int flags) {
    char block[512], prefix[40]; /* a line starts with "START-END " */
    size_t prefix_length = 0;
    uint64_t total_bytes = 0;
    long descriptor = raw_syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return UINT64_MAX;
    for (long count; (count = raw_syscall(SYS_read, descriptor, block, sizeof block)) > 0;) {
        for (long i = 0; i < count; i++) {
            if (prefix_length < sizeof prefix - 1) prefix[prefix_length++] = block[i];
            if (block[i] != '\n') continue;
            prefix[prefix_length] = 0;
            prefix_length = 0;
            struct address_range range = {parse_unsigned(prefix, 16), parse_unsigned(strchr(prefix, '-') + 1, 16)};
            if (is_probe_mapping(range.start)) continue;
            total_bytes += range.end - range.start;
            if (visit) visit(range, flags);
        }
    }
    raw_syscall(SYS_close, descriptor);
    return total_bytes;
}

/* Like mlockall, ignores failures: they come from mappings without access rights, and from the kernel's own. */
static void lock_range(struct address_range range, int flags) {
    if (flags & LOCK_ALL_ON_FAULT) raw_syscall(SYS_mlock2, range.start, range.end - range.start, LOCK_RANGE_ON_FAULT);
    else raw_syscall(SYS_mlock, range.start, range.end - range.start);
}

/* For a program whose mappings fit into the limit only without the probe's. */
static long lock_program_mappings(int flags) {
    if (for_each_program_mapping(NULL, flags) > get_resource_limit(RLIMIT_MEMLOCK)) return -ENOMEM;
    long result = flags & MCL_FUTURE ? raw_syscall(SYS_mlockall, flags & ~MCL_CURRENT) : raw_syscall(SYS_munlockall);
    if (result == 0) for_each_program_mapping(lock_range, flags);
    return result;
}

static void unlock_probe_mappings(void) {
    for (uint32_t index = 0; index < LOAD(allocation_count); index++)
        if (allocations[index].start) raw_syscall(SYS_munlock, allocations[index].start, allocations[index].bytes);
    struct address_range library = get_probe_range();
    raw_syscall(SYS_munlock, library.start, library.end - library.start);
}

EXPORT int mlockall(int flags) {
    int initial_errno = errno, result = NEXT(mlockall)(flags);
    if (result == 0) unlock_probe_mappings();
    else if (errno != ENOMEM || lock_program_mappings(flags) != 0) return result;
    STORE(are_new_pages_locked, (flags & MCL_FUTURE) != 0);
    errno = initial_errno;
    return 0;
}
