#include "signals/actions.h"

#include <unistd.h>

#include "core/process.h"
#include "loader/resolve.h"
#include "sampling/sampler.h"
#include "signals/masks.h"
#include "signals/stacks.h"

/* The program's handlers of the signals that go through `dispatch_signal`. */
static struct {
    void (*function)(int, siginfo_t *, void *);
    bool has_siginfo_flag;
} handlers[NSIG];

/* SIG_DFL or SIG_IGN with its flags, as the program has set it while the sampler has the signal. */
static struct sigaction sample_signal_action;

static bool has_handler(const struct sigaction *action) { return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN; }

static void dispatch_signal(int number, siginfo_t *info, void *context) {
    if (number == SAMPLE_SIGNAL && (is_sample(info) || defer_if_blocked(info, context))) return;
    invoke_handler(LOAD(handlers[number].function), number, info, context, CALLER);
}

static void handle_sample_signal(int number, siginfo_t *info, void *context) {
    if (is_sample(info)) return take_sample(context);
    /* Someone sends the program this signal. A pending sample could absorb the next one, so sampling stops. */
    sampler_yield_signal();
    /* Once ignored by the kernel, it interrupts no further system call. */
    if (!defer_if_blocked(info, context)) NEXT(sigaction)(number, &sample_signal_action, NULL);
}

bool claim_sample_signal(void) {
    NEXT(sigaction)(SAMPLE_SIGNAL, NULL, &sample_signal_action);
    struct sigaction action = {.sa_sigaction = handle_sample_signal, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    sigfillset(&action.sa_mask); /* a handler of the program must not jump out of ours */
    return !has_handler(&sample_signal_action) && NEXT(sigaction)(SAMPLE_SIGNAL, &action, NULL) == 0;
}

/* Replaces a handler of the probe with what the program has set. */
static void restore_program_view(int number, struct sigaction *action) {
    if (action->sa_sigaction == handle_sample_signal) *action = sample_signal_action;
    if (action->sa_sigaction != dispatch_signal) return;
    action->sa_sigaction = handlers[number].function;
    if (!handlers[number].has_siginfo_flag) action->sa_flags &= ~SA_SIGINFO;
}

static bool is_held_by_sampler(int number) { return number == SAMPLE_SIGNAL && LOAD(is_sampling) && process.id == getpid(); }

/* Another library's constructor may install a handler before the probe knows whether it will sample. */
static bool needs_dispatch(int number, const struct sigaction *action) {
    if (!has_handler(action) || (process.is_initialized && !sample_period_ns)) return false;
    return action->sa_flags & SA_ONSTACK || number == SAMPLE_SIGNAL;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *previous) {
    if (number <= 0 || number >= NSIG || (process.is_initialized && !sample_period_ns && !handlers[number].function))
        return NEXT(sigaction)(number, action, previous);
    struct sigaction current, installed;
    if (NEXT(sigaction)(number, NULL, &current) != 0) return -1;
    restore_program_view(number, &current);
    if (action && is_held_by_sampler(number) && !has_handler(action)) {
        sample_signal_action = *action;
    } else if (action) {
        if (is_held_by_sampler(number)) sampler_yield_signal();
        installed = *action;
        if (needs_dispatch(number, action)) {
            handlers[number].has_siginfo_flag = action->sa_flags & SA_SIGINFO;
            STORE(handlers[number].function, action->sa_sigaction);
            installed.sa_sigaction = dispatch_signal;
            installed.sa_flags |= SA_SIGINFO;
        }
        if (NEXT(sigaction)(number, &installed, NULL) != 0) return -1;
    }
    if (previous) *previous = current;
    return 0;
}

/* libc implements the older interfaces without calling the `sigaction` above. `flags` are those that `real` sets. */
static sighandler_t set_handler(sighandler_t (*real)(int, sighandler_t), int number, sighandler_t handler, int flags) {
    struct sigaction previous = {0};
    if (is_held_by_sampler(number) && handler != SIG_ERR && handler != SIG_HOLD) {
        sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, &previous);
    } else {
        previous.sa_handler = real(number, handler);
        restore_program_view(number, &previous);
    }
    return previous.sa_handler;
}

/* signal.h declares some of these only in old standards, and others as deprecated. */
#define WRAP_SIGNAL(name, flags)                                                    \
    EXPORT sighandler_t export_##name(int, sighandler_t) __asm__(#name);            \
    sighandler_t export_##name(int number, sighandler_t handler) {                  \
        return set_handler(NEXT_SYMBOL(#name, NULL), number, handler, flags);       \
    }
WRAP_SIGNAL(signal, SA_RESTART)
WRAP_SIGNAL(bsd_signal, SA_RESTART)
WRAP_SIGNAL(sysv_signal, SA_RESETHAND | SA_NODEFER)
WRAP_SIGNAL(__sysv_signal, SA_RESETHAND | SA_NODEFER) /* `signal` in strict ISO C */
WRAP_SIGNAL(sigset, 0)
