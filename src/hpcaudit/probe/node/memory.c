#include "node/memory.h"

#include <fcntl.h>
#include <string.h>

#include "core/source.h"
#include "core/syscall.h"
#include "core/thread.h"
#include "loader/modules.h"

enum { STATUS_BYTES = 4096, PAGE_PRESENT_BIT = 63 };

static uint64_t page_bytes, last_high_water_bytes, peak_bytes;

/* /proc/self describes the main thread, which has no memory once it has exited. /proc/thread-self needs Linux 3.17. */
static const char *get_proc_directory(void) {
    return LOAD(threads[0]->state) == THREAD_ENDED ? "/proc/thread-self/" : "/proc/self/";
}

static void read_status(char status[STATUS_BYTES]) {
    char path[32];
    read_file(JOIN_STRINGS(path, get_proc_directory(), "status"), status, STATUS_BYTES);
}

static uint64_t parse_status_field(const char *status, const char *label) {
    const char *line = strstr(status, label);
    return line ? parse_unsigned(line + strlen(label), 10) : 0;
}

uint64_t read_status_field(const char *label) {
    char status[STATUS_BYTES];
    read_status(status);
    return parse_status_field(status, label);
}

static uint64_t count_resident_bytes(int pagemap, uintptr_t start, size_t bytes) {
    uint64_t entries[512], resident_count = 0;
    for (uint64_t page = start / page_bytes, end = (start + bytes + page_bytes - 1) / page_bytes; page < end;) {
        long read_bytes = raw_syscall(SYS_pread64, pagemap, entries, MIN(end - page, ARRAY_LENGTH(entries)) * 8, page * 8);
        if (read_bytes <= 0) break;
        for (long i = 0; i < read_bytes / 8; i++, page++) resident_count += entries[i] >> PAGE_PRESENT_BIT;
    }
    return resident_count * page_bytes;
}

static uint64_t count_probe_bytes(void) {
    char path[32];
    int pagemap = raw_syscall(SYS_openat, AT_FDCWD, JOIN_STRINGS(path, get_proc_directory(), "pagemap"), O_RDONLY | O_CLOEXEC);
    if (pagemap < 0) return 0;
    struct address_range library = get_probe_range();
    uint64_t bytes = count_resident_bytes(pagemap, library.start, library.end - library.start);
    for (uint32_t index = 0; index < LOAD(allocation_count); index++) {
        uintptr_t start = LOAD(allocations[index].start);
        if (start) bytes += count_resident_bytes(pagemap, start, LOAD(allocations[index].bytes));
    }
    raw_syscall(SYS_close, pagemap);
    return bytes;
}

struct memory_usage read_memory_usage(void) {
    char status[STATUS_BYTES];
    uint64_t probe_bytes = count_probe_bytes();
    read_status(status);
    /* getrusage would include the peak of the program that ran in this process before exec. */
    uint64_t high_water_bytes = parse_status_field(status, "VmHWM:") * 1024;
    uint64_t resident_bytes = parse_status_field(status, "VmRSS:") * 1024;
    /* The probe's memory grows, so it is subtracted from a peak only when that peak is new. */
    if (high_water_bytes > MAX(last_high_water_bytes, probe_bytes)) peak_bytes = MAX(peak_bytes, high_water_bytes - probe_bytes);
    last_high_water_bytes = high_water_bytes;
    return (struct memory_usage){resident_bytes - MIN(probe_bytes, resident_bytes), peak_bytes};
}

static bool reset_peak(void) {
    page_bytes = getpagesize();
    last_high_water_bytes = peak_bytes = 0;
    return true;
}

REGISTER_SOURCE(.start = reset_peak);
