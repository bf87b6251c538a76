/* Walks the calling thread's Python frames from the innermost outwards. It takes no lock and needs no GIL, since no
   other thread changes them. */
#pragma once
#include "sampling/memory_reader.h"
#include "sampling/unwind.h"

enum { MAX_PYTHON_FRAMES = 256, FRAME_CACHE_SIZE = 1024 };

enum frame_role {
    ROLE_USER,
    ROLE_LIBRARY,
    ROLE_HIDDEN,   /* importlib's internals and the interpreter's trampolines */
    ROLE_IMPORT,   /* importlib's `_find_and_load`, which stands for the import of one module */
    ROLE_COMPILER, /* an entry point of Numba's compiler */
    ROLE_NATIVE,   /* these two occur only in merged stacks */
    ROLE_C_LIBRARY,
};

struct python_frame {
    uint32_t index; /* in the frame table; 0 if it has none */
    enum frame_role role;
    /* An address inside the stack frame of the native function that evaluates this frame, or 0. Of the frames that
       one native call evaluates, only the outermost has it. */
    uintptr_t stack_address;
};

/* One for each thread. */
struct frame_walker {
    uintptr_t thread_state, frame, cframe;
    uint32_t step_count;
    struct memory_reader frame_reader, object_reader;
    char function[256], file[1024];
    struct cached_frame {
        uint64_t fingerprint;
        uint32_t index;
        uint16_t use_count;
        uint8_t role;
        bool is_unstable; /* the fingerprint has stood for different code, so each use decodes it again */
    } cache[FRAME_CACHE_SIZE];
    /* Working memory of `merge_python_frames`, which may run on a small stack. */
    struct python_frame frames[MAX_PYTHON_FRAMES];
    uint64_t merged_addresses[MAX_FRAMES];
    uint8_t merged_roles[MAX_FRAMES];
};

/* Allocates it on first use. NULL if that fails, or if the process has no supported interpreter. */
struct frame_walker *get_frame_walker(struct unwinder *unwinder);
/* Starts at the innermost frame of `walker->thread_state`. `is_direct` is that of `struct memory_reader`. */
void start_frame_walk(struct frame_walker *walker, bool is_direct);
/* False after the outermost frame, at an unreadable one, and after MAX_PYTHON_FRAMES. */
bool read_next_frame(struct frame_walker *walker, struct python_frame *frame);

INLINE bool is_walk_complete(const struct frame_walker *walker) {
    return !walker->frame && !walker->frame_reader.failed;
}
