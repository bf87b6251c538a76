/* Unwinds a thread's own stack. Safe in a signal handler: it takes no lock, calls no malloc and never faults. */
#pragma once
#include <ucontext.h>

#include "sampling/eh_frame.h"
#include "sampling/memory_reader.h"

enum { MAX_FRAMES = 512, CFI_CACHE_SIZE = 1024 };

/* The kinds of code whose frames are dropped or replaced. */
enum code_origin {
    ORIGIN_UNKNOWN, /* in no module and no JIT image */
    ORIGIN_OTHER,
    ORIGIN_PROBE,
    ORIGIN_MIDDLEWARE,
    ORIGIN_C_LIBRARY,
    ORIGIN_PYTHON,
    ORIGIN_PYTHON_EVAL, /* the interpreter's evaluation loop */
    ORIGIN_JULIA_RUNTIME,
    ORIGIN_JULIA_COMPILER,
};

/* What unwinding needs to know about one instruction. */
struct instruction_info {
    uintptr_t address;
    uint64_t code_address;
    struct frame_rule rule;
    uint32_t function_offset; /* from the start of its function */
    uint8_t origin;
};

struct unwinder {
    uintptr_t stack_low, stack_high;
    uint32_t unload_count;
    struct frame_walker *python_walker;
    struct memory_reader foreign_stack_reader; /* for coroutines, whose stack bounds are unknown */

    /* The last stack that was unwound: innermost first, without the probe's own frames. */
    uint32_t depth;
    bool is_complete;
    uint64_t leaf_function; /* the code address where the innermost function starts */
    uint64_t code_addresses[MAX_FRAMES];
    /* These two describe the native frames, before Python's are merged in. */
    uint8_t origins[MAX_FRAMES];
    uintptr_t frame_ends[MAX_FRAMES]; /* the stack address above each frame */

    struct instruction_info cache[CFI_CACHE_SIZE];
};

struct site;
struct thread;

void unwind_signal(struct unwinder *unwinder, const ucontext_t *interrupted);
/* Unwinds the calling thread, which is inside the timed call of `site`. The stack then ends at the site, without the
   bindings and runtimes between it and the probe. Returns false if the site is not on the stack. */
bool unwind_to_site(struct unwinder *unwinder, const struct site *site);
/* Stores the innermost native frames outside the probe and middleware libraries, and returns their number.
   `first_address` gets the return address of the first, or 0. */
uint32_t unwind_program_frames(struct thread *thread, uint64_t *code_addresses, uint32_t capacity,
                               uintptr_t *first_address);
/* For a call that middleware or Python made on the program's behalf: the program's return address, or 0. */
uintptr_t find_user_caller(struct thread *thread, const struct site *site);
