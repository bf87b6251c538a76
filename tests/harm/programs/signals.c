/* Signal stacks, masks and actions. Each mode checks itself, and prints "ok". */
#define _GNU_SOURCE
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "known_answer.h"

enum { PATTERN = 7, STACK_BYTES = 128 << 10 };

static unsigned char memory[2 * STACK_BYTES];
static stack_t alternate_stack;
static volatile sig_atomic_t handled_count;
static sigjmp_buf jump_buffer;

static bool is_intact(size_t bytes) {
    while (bytes && memory[bytes - 1] == PATTERN) bytes--;
    return !bytes;
}

static bool is_on_alternate_stack(const void *address) {
    return (size_t)((char *)address - (char *)alternate_stack.ss_sp) < alternate_stack.ss_size;
}

static void install_stack(void *start, size_t bytes) {
    alternate_stack = (stack_t){.ss_sp = start, .ss_size = bytes};
    CHECK(sigaltstack(&alternate_stack, NULL) == 0);
}

static void install_handler(int number, void (*handler)(int, siginfo_t *, void *)) {
    CHECK(sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_ONSTACK | SA_SIGINFO}, NULL) == 0);
}

static sigset_t make_set(int number) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, number);
    return signals;
}

static bool is_blocked(int number) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    return sigismember(&mask, number);
}

static void count_without_calls(void) {
    for (volatile long i = 0; i < 30000000; i++) continue;
}

static void check_handler_stack(int number, siginfo_t *info, void *context) {
    stack_t current;
    void *frames[32];
    CHECK(is_on_alternate_stack(&current) && is_on_alternate_stack(info) && is_on_alternate_stack(context));
    CHECK(sigaltstack(NULL, &current) == 0 && current.ss_flags == SS_ONSTACK && current.ss_sp == alternate_stack.ss_sp);
    CHECK(sigaltstack(&alternate_stack, NULL) == -1 && errno == EPERM);
    CHECK(backtrace(frames, 32) > 4); /* through the signal frame, up to main */
    if (number == SIGUSR1) raise(SIGUSR2);
    spin(0.02);
    CHECK(info->si_signo == number && info->si_pid == getpid());
    handled_count++;
}

static void change_vector_registers(int number, siginfo_t *info, void *context) {
    for (volatile double value = 1; value < 1e9;) value *= 1.5;
    handled_count++;
}

static void jump_from_handler(int number, siginfo_t *info, void *context) {
    CHECK(is_on_alternate_stack(&number));
    siglongjmp(jump_buffer, 1);
}

static __attribute__((noinline)) void overflow_stack(volatile char *previous) {
    volatile char frame[1024] = {1};
    if (previous[0]) overflow_stack(frame);
    frame[1] = 0;
}

static void *check_inherited_mask(void *argument) {
    CHECK(is_blocked(SIGURG));
    spin(0.1);
    return NULL;
}

static void count_signal(int number) { handled_count++; }

int main(int argc, char **argv) {
    void *frame;
    backtrace(&frame, 1); /* loads libgcc, which a handler must not do */
    memset(memory, PATTERN, sizeof memory);
    sigset_t urgent = make_set(SIGURG), all;
    sigfillset(&all);

    if (MODE("small-coroutine-stack")) {
        static ucontext_t main_context, coroutine;
        getcontext(&coroutine);
        coroutine.uc_stack = (stack_t){.ss_sp = memory + STACK_BYTES, .ss_size = 2048};
        coroutine.uc_link = &main_context;
        makecontext(&coroutine, count_without_calls, 0);
        swapcontext(&main_context, &coroutine);
        CHECK(is_intact(STACK_BYTES));
    }
    if (MODE("unused-alternate-stack")) {
        stack_t current;
        CHECK(sigaltstack(NULL, &current) == 0 && current.ss_flags == SS_DISABLE);
        CHECK(sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = 1}, NULL) == -1 && errno == ENOMEM);
        install_stack(memory + STACK_BYTES, 16384);
        spin(0.05);
        CHECK(syscall(SYS_sigaltstack, &(stack_t){.ss_sp = memory, .ss_size = STACK_BYTES}, &current) == 0);
        spin(0.05);
        CHECK(is_intact(sizeof memory) && current.ss_sp == alternate_stack.ss_sp && current.ss_size == 16384);
        CHECK(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0 && sigaltstack(NULL, &current) == 0);
        CHECK(current.ss_flags == SS_DISABLE);
    }
    if (MODE("unmapped-alternate-stack")) {
        install_stack(mmap(NULL, STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), STACK_BYTES);
        spin(0.05);
    }
    if (MODE("self-disarming-stack")) {
        CHECK(sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = STACK_BYTES, .ss_flags = 1u << 31}, NULL) == 0);
        spin(0.05);
        CHECK(is_intact(sizeof memory));
    }
    if (MODE("nested-handlers")) {
        install_stack(memory + STACK_BYTES, STACK_BYTES);
        install_handler(SIGUSR1, check_handler_stack);
        install_handler(SIGUSR2, check_handler_stack);
        CHECK(raise(SIGUSR1) == 0 && handled_count == 2 && is_intact(STACK_BYTES));
    }
    if (MODE("vector-registers")) {
        install_stack(memory + 8, STACK_BYTES); /* not aligned */
        install_handler(SIGALRM, change_vector_registers);
        ualarm(500, 500);
        double sum = 0;
        long count = 0;
        for (; handled_count < 100; count++) sum += 0.5;
        ualarm(0, 0);
        CHECK(sum == count / 2.0);
    }
    if (MODE("stack-overflow")) {
        char stack_above_target[STACK_BYTES]; /* libc's fortified longjmp suspects a jump to a lower address */
        setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
        install_stack(stack_above_target, sizeof stack_above_target);
        install_handler(SIGSEGV, jump_from_handler);
        for (volatile int round = 0; round < 3; round++)
            if (!sigsetjmp(jump_buffer, 1)) overflow_stack("x"), CHECK(false);
    }
    if (MODE("previous-action")) {
        struct sigaction previous;
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_ONSTACK | SA_RESETHAND}, NULL);
        CHECK(sigaction(SIGUSR1, NULL, &previous) == 0 && previous.sa_handler == count_signal && !(previous.sa_flags & SA_SIGINFO));
        CHECK(raise(SIGUSR1) == 0 && handled_count == 1 && sigaction(SIGUSR1, &previous, &previous) == 0);
        CHECK(previous.sa_handler == SIG_DFL && signal(SIGUSR1, SIG_IGN) == count_signal);
        CHECK(signal(SIGURG, SIG_IGN) == SIG_DFL && signal(SIGURG, SIG_DFL) == SIG_IGN);
    }
    if (MODE("urgent-sigwait")) {
        siginfo_t info;
        pthread_t thread;
        sigprocmask(SIG_BLOCK, &all, NULL);
        pthread_create(&thread, NULL, check_inherited_mask, NULL);
        spin(0.05);
        CHECK(is_blocked(SIGURG) && kill(getpid(), SIGURG) == 0);
        CHECK(sigwaitinfo(&all, &info) == SIGURG && info.si_code == SI_USER && info.si_pid == getpid());
        pthread_join(thread, NULL);
        CHECK(sigtimedwait(&all, NULL, &(struct timespec){0}) == -1);
    }
    if (MODE("urgent-signalfd")) {
        struct signalfd_siginfo info;
        sigprocmask(SIG_BLOCK, &urgent, NULL);
        int descriptor = signalfd(-1, &urgent, SFD_NONBLOCK);
        CHECK(raise(SIGURG) == 0);
        spin(0.05);
        CHECK(read(descriptor, &info, sizeof info) > 0 && info.ssi_code == SI_TKILL && read(descriptor, &info, sizeof info) == -1);
    }
    if (MODE("urgent-blocked-handler")) {
        sigprocmask(SIG_BLOCK, &urgent, NULL);
        signal(SIGURG, count_signal);
        CHECK(raise(SIGURG) == 0 && handled_count == 0);
        CHECK(sigprocmask(SIG_UNBLOCK, &urgent, NULL) == 0 && handled_count == 1);
    }
    if (MODE("mask-across-exec")) {
        if (argc == 2) sigprocmask(SIG_BLOCK, &urgent, NULL), execl(argv[0], argv[0], argv[1], "again", NULL);
        CHECK(argc == 3 && is_blocked(SIGURG) && !is_blocked(SIGUSR1));
    }
    puts("ok");
}
