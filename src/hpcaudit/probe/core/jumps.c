/* Closes the open call when an exception, a cancellation, a longjmp or a context switch leaves its wrapper.

   Where a jump lands is not checked. If it stays inside the call, the rest of that call counts as user code. */
#include "core/timing.h"
#include "loader/resolve.h"
#include "signals/stacks.h"

enum { UNWIND_CLEANUP_PHASE = 2, UNWIND_CONTINUE = 8 }; /* from the Itanium C++ ABI, "Exception Handling" */

static void close_open_call(void) {
    struct thread *thread = current_thread;
    if (!thread || thread->frame == NO_FRAME) return; /* OpenMP forbids jumps out of its runtime */
    thread->fortran_call = CALL_user_code;
    if (thread->frame) switch_activity(thread, (struct activity){.context = thread->scope.context}, true);
}

/* The personality routine of every wrapper: any language's unwinder calls it as it passes the wrapper's frame.
   A cleanup attribute would do the same, but would make the probe depend on libgcc_s. */
HIDDEN __attribute__((used)) int close_call_on_unwind(int version UNUSED, int actions) {
    if (actions & UNWIND_CLEANUP_PHASE) close_open_call();
    return UNWIND_CONTINUE;
}

/* setjmp.h is not included, because _FORTIFY_SOURCE renames these functions. */
#define WRAP_LONGJMP(name)                         \
    EXPORT void name(void *buffer, int value) {    \
        close_open_call();                         \
        NEXT(name)(buffer, value);                 \
        __builtin_unreachable();                   \
    }
WRAP_LONGJMP(longjmp)
WRAP_LONGJMP(_longjmp)
WRAP_LONGJMP(siglongjmp)

/* libc's check asks the kernel whether this is an alternate signal stack, and the kernel knows only the probe's. */
EXPORT void __longjmp_chk(void *buffer, int value) {
    close_open_call();
    (is_on_signal_stack(FRAME_ADDRESS) ? NEXT(siglongjmp) : NEXT(__longjmp_chk))(buffer, value);
    __builtin_unreachable();
}

EXPORT int setcontext(const ucontext_t *next) {
    close_open_call();
    return NEXT(setcontext)(next);
}

/* This must compile to a tail call: a context may be resumed after the wrapper's frame has been overwritten. */
EXPORT int swapcontext(ucontext_t *saved, const ucontext_t *next) {
    close_open_call();
    return NEXT(swapcontext)(saved, next);
}
