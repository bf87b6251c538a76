/* A blocked sample signal would stay pending, and a program that waits for any signal would receive it. So the kernel's
   mask of a sampled thread never blocks it, while the program sees the mask that it has set. */
#pragma once
#include <signal.h>

#include "core/base.h"

/* Starts to track whether the calling thread blocks the sample signal, and unblocks it. */
void virtualize_signal_mask(void);
/* Between these two, the kernel has the program's mask: for a new thread or program to inherit. */
void expose_signal_mask(void);
void hide_signal_mask(void);
/* For a sample signal that is not a sample. If the program blocks it in this thread, makes it pending again
   and returns true. */
bool defer_if_blocked(siginfo_t *info, ucontext_t *interrupted);
