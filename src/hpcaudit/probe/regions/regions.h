/* Regions are the program's timers and its OpenMP regions. A context is a chain of regions that are open. */
#pragma once
#include "core/interner.h"

enum { MAX_REGION_DEPTH = 64, REGION_OTHERS = 1024 /* shared by all names past the limit */ };
enum region_flag { REGION_OVERLAPPED = 1, REGION_UNSTOPPED = 2, REGION_UNSTARTED = 4 };
/* In a context's key, marks the address of an OpenMP region rather than the number of a name. */
#define OPENMP_REGION (UINT64_C(1) << 63)

struct region_stack {
    uint32_t depth; /* may exceed the limit; deeper regions count in their parents */
    struct open_region {
        uint64_t name_hash;
        uint16_t region, outer_context;
    } open[MAX_REGION_DEPTH];
};

/* Matches whichever region was started last. */
#define INNERMOST_REGION 0

extern struct interner region_names;
extern struct interner contexts; /* (outer context, region), with an OpenMP region's code_address */

uint16_t get_openmp_context(uint16_t outer, uintptr_t address);

/* Returns the hash that `region_stop` takes. */
uint64_t region_start(const char *name, size_t length);
void region_stop(uint64_t name_hash);
