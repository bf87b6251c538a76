/* The tree of call paths, and the sampled time of each path at each site. Both are bounded. */
#pragma once
#include "core/interner.h"
#include "core/site.h"
#include "sampling/unwind.h"

/* The code address of the root of incomplete stacks. */
enum { PLACE_UNKNOWN_CALLERS = 1 };

extern struct interner paths;   /* (parent path, code address) */
extern struct interner samples; /* (site number, path), with a weight in ticks */

void add_sample(const struct site *site, const struct unwinder *stack, uint64_t weight_ticks);
