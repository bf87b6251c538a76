/* Numbers the frames that have no machine address: lines of Python, and synthetic frames. Safe in a signal handler. */
#pragma once
#include "loader/modules.h"

/* Stored in the `python_frames` table; symbols/python_frames.py has the same values. */
enum frame_kind {
    FRAME_USER,    /* a line of the user's own code */
    FRAME_LIBRARY, /* a line of the standard library or of an installed package */
    FRAME_IMPORT,  /* the import of the module that the function name gives */
    FRAME_RUNTIME, /* work of the language runtime, such as garbage collection */
};

#define INTERPRETER_FRAME "(Python interpreter)"
#define GARBAGE_COLLECTION_FRAME "(garbage collection)"
#define COMPILATION_FRAME "(JIT compilation)"

/* May be called more than once. */
bool start_frame_table(void);
/* Returns the frame's index, or 0 if the table is full. */
uint32_t intern_frame(enum frame_kind kind, const char *function, const char *file, uint32_t line);

INLINE uint32_t intern_runtime_frame(const char *name) { return intern_frame(FRAME_RUNTIME, name, "", 0); }
INLINE uint64_t encode_frame_index(uint32_t index) { return PYTHON_MODULE << MODULE_OFFSET_BITS | index; }
