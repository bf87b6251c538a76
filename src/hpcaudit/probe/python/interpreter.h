/* Finds the CPython interpreter of this process, and the state that it keeps for each thread. */
#pragma once
#include "loader/modules.h"
#include "python/layout.h"
#include "sampling/memory_reader.h"

struct python_interpreter {
    bool is_supported; /* set last: the other members are valid once it is true */
    struct python_layout layout;
    const struct module *module;
    uintptr_t runtime, code_type, string_type, eval_function;
    int (*is_initialized)(void);
    void *(*get_thread_state)(void);
};

extern struct python_interpreter python;

/* True for the `python` executable and for libpython. */
bool is_python_interpreter_path(const char *path);
/* True for a source file or shared object of the standard library or of an installed package. */
bool is_python_library_path(const char *path);

/* The calling thread's PyThreadState, or 0. Safe in a signal handler. `previous_state` is the last result. */
uintptr_t find_thread_state(struct memory_reader *reader, uintptr_t previous_state);
bool is_collecting_garbage(struct memory_reader *reader, uintptr_t thread_state);
