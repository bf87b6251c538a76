#include "signals/masks.h"

#include <pthread.h>

#include "core/syscall.h"
#include "loader/resolve.h"
#include "sampling/sampler.h"

static const uint64_t SAMPLE_SIGNAL_BIT = UINT64_C(1) << (SAMPLE_SIGNAL - 1);

static THREAD_LOCAL bool is_virtual, is_blocked_by_program;

/* Returns whether the sample signal was blocked before. */
static bool change_kernel_mask(int how) {
    uint64_t previous = 0;
    raw_syscall(SYS_rt_sigprocmask, how, &SAMPLE_SIGNAL_BIT, &previous, sizeof previous);
    return previous & SAMPLE_SIGNAL_BIT;
}

void virtualize_signal_mask(void) {
    is_virtual = true;
    is_blocked_by_program |= change_kernel_mask(SIG_UNBLOCK);
}

void expose_signal_mask(void) {
    if (is_blocked_by_program) change_kernel_mask(SIG_BLOCK);
}

void hide_signal_mask(void) {
    if (is_blocked_by_program && LOAD(is_sampling)) change_kernel_mask(SIG_UNBLOCK);
}

static void stop_virtualizing(void) { is_virtual = is_blocked_by_program = false; }

bool defer_if_blocked(siginfo_t *info, ucontext_t *interrupted) {
    if (!is_blocked_by_program) return false;
    stop_virtualizing();
    change_kernel_mask(SIG_BLOCK); /* the program's action may have SA_NODEFER */
    sigaddset(&interrupted->uc_sigmask, SAMPLE_SIGNAL);
    /* The kernel keeps the sender's details only if the target is the calling thread's ID. For rt_sigqueueinfo,
       that ID stands for the whole process. */
    pid_t thread_id = raw_syscall(SYS_gettid);
    if (info->si_code == SI_TKILL) raw_syscall(SYS_rt_tgsigqueueinfo, getpid(), thread_id, SAMPLE_SIGNAL, info);
    else raw_syscall(SYS_rt_sigqueueinfo, thread_id, SAMPLE_SIGNAL, info);
    return true;
}

static int change_mask(__typeof__(sigprocmask) *real, int how, const sigset_t *signals, sigset_t *previous) {
    if (is_virtual && !LOAD(is_sampling)) {
        expose_signal_mask();
        stop_virtualizing();
    }
    if (!is_virtual) return real(how, signals, previous);
    bool was_blocked = is_blocked_by_program, is_named = signals && sigismember(signals, SAMPLE_SIGNAL);
    sigset_t kernel_signals, kernel_previous;
    if (signals) kernel_signals = *signals;
    if (is_named && how != SIG_UNBLOCK) sigdelset(&kernel_signals, SAMPLE_SIGNAL);
    if (!previous) previous = &kernel_previous;
    int error = real(how, signals ? &kernel_signals : NULL, previous);
    if (error) return error;
    /* If the kernel blocks it, this is a handler with a full sa_mask, whose changes end when it returns. */
    if (!sigismember(previous, SAMPLE_SIGNAL) && (is_named || (signals && how == SIG_SETMASK)))
        is_blocked_by_program = is_named && how != SIG_UNBLOCK;
    if (was_blocked) sigaddset(previous, SAMPLE_SIGNAL);
    return 0;
}

EXPORT int sigprocmask(int how, const sigset_t *signals, sigset_t *previous) {
    return change_mask(NEXT(sigprocmask), how, signals, previous);
}

EXPORT int pthread_sigmask(int how, const sigset_t *signals, sigset_t *previous) {
    return change_mask(NEXT(pthread_sigmask), how, signals, previous);
}

/* A sample that is raised just as the thread enters the kernel can satisfy a wait for any signal. */
EXPORT int sigtimedwait(const sigset_t *signals, siginfo_t *info, const struct timespec *timeout) {
    siginfo_t received;
    int number;
    do number = NEXT(sigtimedwait)(signals, info ? info : &received, timeout);
    while (number == SAMPLE_SIGNAL && is_sample(info ? info : &received));
    return number;
}

EXPORT int sigwaitinfo(const sigset_t *signals, siginfo_t *info) {
    return is_virtual ? sigtimedwait(signals, info, NULL) : NEXT(sigwaitinfo)(signals, info);
}

EXPORT int sigwait(const sigset_t *signals, int *number) {
    if (!is_virtual) return NEXT(sigwait)(signals, number);
    int result;
    do result = sigtimedwait(signals, NULL, NULL);
    while (result < 0 && errno == EINTR);
    if (result < 0) return errno;
    *number = result;
    return 0;
}
