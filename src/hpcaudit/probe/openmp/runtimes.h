/* Finds the OpenMP runtime that a piece of code is bound to. A process may hold several, as wheels bundle their own;
   calling into another than the code's own would compute a wrong result. */
#pragma once
#include "core/base.h"
#include "openmp/gomp_functions.h"

#define X(name, ...) FUNCTION_##name,
enum gomp_function { GOMP_FUNCTIONS(X, X, X, X, X, X) GOMP_FUNCTION_COUNT };
#undef X

struct runtime {
    void *functions[GOMP_FUNCTION_COUNT];
    bool has_ompt; /* then its GOMP functions are not timed as well */
    uintptr_t base;
    struct runtime *next;
};

/* The runtime of the region that this thread is working in, or NULL. */
extern THREAD_LOCAL const struct runtime *region_runtime;

/* Never NULL: without any runtime, the process exits with the loader's error for `function_name`. */
const struct runtime *find_runtime(uintptr_t code, const char *function_name);
