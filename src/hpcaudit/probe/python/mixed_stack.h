/* Combines a thread's native stack with its Python frames. Safe in a signal handler. */
#pragma once
#include "sampling/unwind.h"

/* Replaces the interpreter's native frames in `unwinder` with the Python frames that they evaluate.
   Returns false, and changes nothing, if the stack has neither. */
bool merge_python_frames(struct unwinder *unwinder, bool is_sample);
