/* The line of the user's Python code that made a timed call, such as an MPI call or a kernel launch. */
#pragma once
#include "core/base.h"

struct thread;

/* Returns a synthetic return address for the line (see PYTHON_MODULE), or 0 if the thread runs no Python code.
   Without any frame of the user's, it is the innermost line of a library. For the calling thread, inside a timed call
   and outside signal handlers. It needs no GIL and preserves errno. */
uintptr_t get_python_call_site(struct thread *thread);
