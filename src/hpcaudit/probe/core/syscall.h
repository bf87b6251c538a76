/* System calls that bypass libc: they leave errno alone, are no cancellation points, and cannot be interposed. */
#pragma once
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base.h"

/* Takes a number and up to six integers or pointers. Returns the kernel's result, which is -errno on failure. */
#define raw_syscall(...) PAD_SYSCALL_ARGUMENTS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define PAD_SYSCALL_ARGUMENTS(number, a, b, c, d, e, f, ...) \
    invoke_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

#if defined(__x86_64__) || defined(__aarch64__) || defined(__riscv)
#define HAS_INLINE_SYSCALL 1
#endif

INLINE long invoke_syscall(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
                     x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#elif defined(__riscv)
    register long a7 __asm__("a7") = number, a0 __asm__("a0") = a, a1 __asm__("a1") = b, a2 __asm__("a2") = c,
                     a3 __asm__("a3") = d, a4 __asm__("a4") = e, a5 __asm__("a5") = f;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a7), "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5) : "memory");
    return a0;
#else
    PRESERVE_ERRNO;
    long result = syscall(number, a, b, c, d, e, f);
    return result == -1 ? -errno : result;
#endif
}

/* Blocks every signal in the calling thread. Returns the previous mask, for `restore_signal_mask`. */
INLINE uint64_t block_all_signals(void) {
    uint64_t mask = UINT64_MAX;
    raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &mask, sizeof mask);
    return mask;
}

INLINE void restore_signal_mask(uint64_t mask) { raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask); }
