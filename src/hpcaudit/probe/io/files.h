/* Which descriptors are the program's data files, and their names. */
#pragma once
#include "core/interner.h"
#include "core/timing.h"

enum { MAX_DESCRIPTORS = 1 << 20, FILE_UNKNOWN = 0, FILE_OTHERS = 0xfffe, FILE_IGNORED = 0xffff };

extern uint16_t file_of_descriptor[MAX_DESCRIPTORS];

/* Returns FILE_OTHERS past the limit on names. */
uint16_t intern_file_name(const char *path);
uint16_t identify_descriptor(int descriptor);
void invalidate_descriptors(unsigned first, unsigned last);

static inline void invalidate_descriptor(int descriptor) {
    if ((unsigned)descriptor < MAX_DESCRIPTORS && LOAD(file_of_descriptor[descriptor]))
        STORE(file_of_descriptor[descriptor], FILE_UNKNOWN);
}

INLINE uint16_t get_file_index(int descriptor) {
    if (unlikely((unsigned)descriptor >= MAX_DESCRIPTORS)) return FILE_IGNORED;
    uint16_t file = LOAD(file_of_descriptor[descriptor]);
    return likely(file) ? file : identify_descriptor(descriptor);
}

struct io_call {
    struct thread *thread; /* NULL when the call is not timed */
    enum call call;
    uintptr_t caller;
    uint16_t file;
};

/* Inside another timed call, such as one of MPI-IO, nothing is counted again. */
INLINE bool may_count_io(void) { return current_thread && FRAME_ADDRESS >= current_thread->frame; }

INLINE struct io_call io_begin(enum call call, uintptr_t caller, int descriptor) {
    uint16_t file = may_count_io() ? get_file_index(descriptor) : FILE_IGNORED;
    return (struct io_call){file == FILE_IGNORED ? NULL : call_begin(call, caller), call, caller, file};
}

enum direction { NO_DATA, READS, WRITES };

/* `bytes` is negative after a failure. */
INLINE struct traffic make_io_traffic(uint16_t file, enum direction direction, int64_t bytes) {
    uint64_t moved_bytes = direction != NO_DATA && bytes > 0 ? bytes : 0;
    return (struct traffic){direction == WRITES ? moved_bytes : 0, direction == READS ? moved_bytes : 0, moved_bytes, file, moved_bytes > 0};
}

INLINE void io_end(struct io_call io, enum direction direction, int64_t bytes) {
    if (io.thread) call_end(io.thread, io.call, io.caller, make_io_traffic(io.file, direction, bytes));
}

/* For calls that open a file, which is known only afterwards. `descriptor` is negative after a failure. */
void io_end_open(struct thread *thread, enum call call, uintptr_t caller, int descriptor);

/* The body of the wrapper of a call on one file. `bytes` may use `result`. */
#define RETURN_IO(expression, call, descriptor, direction, bytes)  \
    struct io_call io = io_begin(CALL_##call, CALLER, descriptor); \
    __auto_type result = (expression);                             \
    io_end(io, direction, bytes);                                  \
    return result

#define WRAP_IO(type, name, parameters, arguments, ...) \
    EXPORT type name parameters { RETURN_IO(NEXT(name) arguments, __VA_ARGS__); }
