/* The program's resident memory, without the probe's own. */
#pragma once
#include "core/base.h"

struct memory_usage {
    uint64_t resident_bytes, peak_bytes;
};

/* For the holder of the writer's lock. */
struct memory_usage read_memory_usage(void);
/* The number after `label`, such as "FDSize:", in /proc/self/status; 0 if there is none. */
uint64_t read_status_field(const char *label);
