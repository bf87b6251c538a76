/* Keeps samples off the program's memory. The kernel's signal frame alone takes up to 12 kB, which a coroutine's
   stack may not have. So the alternate signal stack of a sampled thread is always the probe's.

   The program sees its own alternate stack, and its SA_ONSTACK handlers still run there: the probe moves their signal
   frame, as if the kernel had put it there. */
#pragma once
#include <signal.h>

#include "core/base.h"

struct thread;

/* Installs the probe's stack in the calling thread. Returns false if the thread must not be sampled. */
bool install_probe_signal_stack(struct thread *thread);
/* Gives the kernel the program's alternate stack again, or none. */
void remove_probe_signal_stack(void);
/* Whether `address` is on either of the calling thread's alternate stacks. */
bool is_on_signal_stack(uintptr_t address);

/* Runs `handler` on the stack where it would have run without the probe. The caller must be the handler that the kernel
   invoked, with `return_address` as its own. If the signal frame is moved, this does not return. */
void invoke_handler(void (*handler)(int, siginfo_t *, void *), int number, siginfo_t *info, ucontext_t *context,
                    uintptr_t return_address);
