#include "signals/stacks.h"

#include "core/diagnostics.h"
#include "core/syscall.h"
#include "core/thread.h"
#include "loader/resolve.h"

enum {
    /* A handler with SA_ONSTACK runs here too if the program has no alternate stack, as Go's runtime requires. */
    PROBE_STACK_BYTES = 256 << 10,
    RED_ZONE_BYTES = 128,
    FRAME_ALIGNMENT = 64, /* of the saved vector registers */
};

/* `probe_stack.ss_size` is 0 while the kernel has the program's stack. `program_stack.ss_size` is 0 if it has none. */
static THREAD_LOCAL stack_t probe_stack, program_stack;

static bool is_on_stack(const stack_t *stack, uintptr_t address) { return address - (uintptr_t)stack->ss_sp < stack->ss_size; }
static uintptr_t get_stack_top(const stack_t *stack) { return (uintptr_t)stack->ss_sp + stack->ss_size; }

bool is_on_signal_stack(uintptr_t address) { return is_on_stack(&probe_stack, address) || is_on_stack(&program_stack, address); }

#if defined(__x86_64__)
#define CAN_MOVE_FRAMES true

static uintptr_t get_interrupted_sp(const ucontext_t *context) { return context->uc_mcontext.gregs[REG_RSP]; }
/* The frame is the return address, the context, the siginfo and the vector registers. */
static uintptr_t get_frame_start(const siginfo_t *info UNUSED, const ucontext_t *context) { return (uintptr_t)context - 8; }

static void relocate_context(ucontext_t *context, intptr_t offset) {
    context->uc_mcontext.fpregs = (void *)((char *)context->uc_mcontext.fpregs + offset);
}

INLINE void jump_to_handler(void *handler, int number, uintptr_t info, uintptr_t context, uintptr_t return_address UNUSED) {
    __asm__ volatile("lea -8(%%rdx), %%rsp; xor %%eax, %%eax; jmp *%%rcx" ::"c"(handler), "D"(number), "S"(info), "d"(context)
                     : "rax", "memory");
}

#elif defined(__aarch64__)
#define CAN_MOVE_FRAMES true

static uintptr_t get_interrupted_sp(const ucontext_t *context) { return context->uc_mcontext.sp; }
/* The frame is the siginfo, then the context. */
static uintptr_t get_frame_start(const siginfo_t *info, const ucontext_t *context UNUSED) { return (uintptr_t)info; }

/* Long SVE registers overflow the context, which then has a record that points to them. See asm/sigcontext.h. */
static void relocate_context(ucontext_t *context, intptr_t offset) {
    enum { EXTRA_RECORD_MAGIC = 0x45585401 };
    struct record {
        uint32_t magic, bytes;
        uint64_t extra_address;
    } *record = (void *)context->uc_mcontext.__reserved;
    while (record->magic && record->magic != EXTRA_RECORD_MAGIC) record = (void *)((char *)record + record->bytes);
    if (record->magic) record->extra_address += offset;
}

INLINE void jump_to_handler(void *handler, int number, uintptr_t info, uintptr_t context, uintptr_t return_address) {
    register uintptr_t x0 __asm__("x0") = number, x1 __asm__("x1") = info, x2 __asm__("x2") = context,
                          x3 __asm__("x3") = return_address, x16 __asm__("x16") = (uintptr_t)handler;
    __asm__ volatile("mov sp, x1; mov x29, xzr; mov x30, x3; br x16" ::"r"(x0), "r"(x1), "r"(x2), "r"(x3), "r"(x16) : "memory");
}

#else
#define CAN_MOVE_FRAMES false
#endif

#if CAN_MOVE_FRAMES
/* The distance from the frame to where the kernel would have put it, or 0 if it stays. */
static intptr_t get_frame_offset(uintptr_t frame_start, uintptr_t interrupted_sp) {
    /* A signal that interrupts code on the probe's stack must leave the frames above it in place. */
    if (!program_stack.ss_size || !is_on_stack(&probe_stack, frame_start) || is_on_stack(&probe_stack, interrupted_sp)) return 0;
    bool is_nested = is_on_stack(&program_stack, interrupted_sp);
    uintptr_t top = is_nested ? interrupted_sp - RED_ZONE_BYTES : get_stack_top(&program_stack);
    intptr_t offset = (top - get_stack_top(&probe_stack)) & -FRAME_ALIGNMENT;
    return is_on_stack(&program_stack, frame_start + offset) ? offset : 0;
}
#endif

void invoke_handler(void (*handler)(int, siginfo_t *, void *), int number, siginfo_t *info, ucontext_t *context,
                    uintptr_t return_address UNUSED) {
#if CAN_MOVE_FRAMES
    uintptr_t start = get_frame_start(info, context);
    intptr_t offset = get_frame_offset(start, get_interrupted_sp(context));
    if (offset) {
        /* Not memcpy: AddressSanitizer would check the program's stack for stale poison. */
        for (uintptr_t address = start; address < get_stack_top(&probe_stack); address += sizeof(word))
            *(volatile word *)(address + offset) = *(word *)address;
        relocate_context((ucontext_t *)((char *)context + offset), offset);
        jump_to_handler(handler, number, (uintptr_t)info + offset, (uintptr_t)context + offset, return_address);
    }
#endif
    handler(number, info, context);
}

/* Takes the program's stack from the kernel. SS_AUTODISARM cannot be emulated, so such a stack stays there. */
static bool replace_program_stack(void *memory) {
    probe_stack = (stack_t){0};
    raw_syscall(SYS_sigaltstack, NULL, &program_stack);
    if (program_stack.ss_size && (program_stack.ss_flags || !CAN_MOVE_FRAMES)) {
        SET_DIAGNOSTIC(signal_stacks, "a thread was not sampled, because its alternate signal stack could not be shared");
        return false;
    }
    stack_t stack = {.ss_sp = memory, .ss_size = PROBE_STACK_BYTES};
    if (raw_syscall(SYS_sigaltstack, &stack, NULL) == 0) probe_stack = stack;
    return probe_stack.ss_size;
}

bool install_probe_signal_stack(struct thread *thread) {
    if (probe_stack.ss_size) return true; /* inherited through fork */
    if (!thread->sampler.signal_stack) thread->sampler.signal_stack = allocate_pages(PROBE_STACK_BYTES);
    if (thread->sampler.signal_stack) return replace_program_stack(thread->sampler.signal_stack);
    SET_DIAGNOSTIC(signal_stacks, "the limit on address space left no room to sample every thread");
    return false;
}

void remove_probe_signal_stack(void) {
    if (probe_stack.ss_size && raw_syscall(SYS_sigaltstack, &program_stack, NULL) == 0) probe_stack = (stack_t){0};
}

EXPORT int sigaltstack(const stack_t *stack, stack_t *previous) {
    if (!probe_stack.ss_size) return NEXT(sigaltstack)(stack, previous);
    stack_t current = program_stack;
    bool is_in_use = current.ss_size && is_on_signal_stack(FRAME_ADDRESS);
    if (is_in_use) current.ss_flags |= SS_ONSTACK;
    long result = stack && is_in_use ? -EPERM : 0;
    if (stack && !is_in_use) {
        uint64_t mask = block_all_signals();
        result = raw_syscall(SYS_sigaltstack, stack, NULL); /* so that the kernel validates it */
        if (result == 0 && !replace_program_stack(probe_stack.ss_sp)) sampler_stop_current_thread();
        restore_signal_mask(mask);
    }
    if (result < 0) return errno = -result, -1;
    if (previous) *previous = current;
    return 0;
}
