/* A site accumulates one thread's time in one call, made from one return address, in one phase and context. */
#pragma once
#include "core/calls.h"
#include "core/phase.h"

/* Distinguishes the sites of one address. */
union site_key {
    struct {
        uint16_t call;
        uint8_t phase;
        uint8_t size_class;
        uint16_t context;
        uint16_t file;
    };
    uint64_t bits;
};

struct site {
    uintptr_t address;
    union site_key key;
    struct site *next_in_bucket;
    uint64_t ticks, calls, min_ticks, max_ticks;
    uint64_t next_path_ticks; /* the value of `ticks` at which the call path is sampled again */

    uint64_t transfers, sent_bytes, received_bytes;
    uint64_t completed_bytes; /* received later, through a request that any thread may complete */
    uint64_t off_cpu_ticks;   /* measured for user code only */
    uint64_t code_address;
    struct site *next_of_thread;
    uint32_t number;
    uint8_t caller_kind; /* enum module_kind */
} __attribute__((aligned(64)));

struct thread;

bool sites_start(void);
/* Never fails: past the limits, new sites drop their address, size class and file, and then their context. */
struct site *site_add(struct thread *thread, uintptr_t address, union site_key key);
