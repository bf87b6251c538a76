#include "sampling/unwind.h"

#include <string.h>

#include "core/thread.h"
#include "output/writer.h"
#include "python/call_site.h"
#include "python/frame_table.h"
#include "python/interpreter.h"
#include "python/mixed_stack.h"
#include "sampling/jit.h"
#include "sampling/julia.h"

enum { MAX_STEPS = 8192 };

struct registers {
    uintptr_t pc, sp, fp, link;
    bool after_call; /* `pc` is a return address */
};

INLINE struct registers get_current_registers(void) {
    struct registers current = {0};
#if defined(__x86_64__)
    __asm__ volatile("mov %%rbp, %2; mov %%rsp, %1; lea 0(%%rip), %0" : "=a"(current.pc), "=c"(current.sp), "=d"(current.fp));
#elif defined(__aarch64__)
    __asm__ volatile("mov %2, x29; mov %1, sp; adr %0, ." : "=r"(current.pc), "=r"(current.sp), "=r"(current.fp));
#endif
    return current;
}

/* On other architectures only the program counter is read, so samples have no callers. */
static struct registers get_context_registers(const ucontext_t *context) {
    const mcontext_t *machine = &context->uc_mcontext;
#if defined(__x86_64__)
    return (struct registers){.pc = machine->gregs[REG_RIP], .sp = machine->gregs[REG_RSP], .fp = machine->gregs[REG_RBP]};
#elif defined(__aarch64__)
    return (struct registers){.pc = machine->pc, .sp = machine->sp, .fp = machine->regs[29], .link = machine->regs[30]};
#elif defined(__powerpc64__)
    return (struct registers){.pc = machine->gp_regs[32]};
#elif defined(__riscv)
    return (struct registers){.pc = machine->__gregs[0]};
#elif defined(__s390x__)
    return (struct registers){.pc = machine->psw.addr};
#elif defined(__loongarch__)
    return (struct registers){.pc = machine->__pc};
#else
    return (struct registers){.pc = 0 * sizeof machine};
#endif
}

static enum code_origin classify_code(const struct module *module, uintptr_t function_start) {
    static const char *const C_LIBRARIES[] = {"libc.so", "libc-2.", "libpthread", NULL};
    static const char *const JULIA_COMPILER_LIBRARIES[] = {"libjulia-codegen", "libLLVM", NULL};
    const char *name = get_basename(module->path);
    if (is_probe_address(function_start)) return ORIGIN_PROBE;
    if (module->kind == MODULE_MIDDLEWARE) return ORIGIN_MIDDLEWARE;
    if (LOAD(python.is_supported)) {
        if (function_start == python.eval_function) return ORIGIN_PYTHON_EVAL;
        if (is_python_interpreter_path(name)) return ORIGIN_PYTHON;
        if (starts_with_any(name, C_LIBRARIES)) return ORIGIN_C_LIBRARY;
    }
    if (!LOAD(has_julia)) return ORIGIN_OTHER;
    if (is_julia_compiler_entry(function_start) || starts_with_any(name, JULIA_COMPILER_LIBRARIES))
        return ORIGIN_JULIA_COMPILER;
    return starts_with(name, "libjulia-internal") ? ORIGIN_JULIA_RUNTIME : ORIGIN_OTHER;
}

static struct instruction_info describe_instruction(uintptr_t address, bool may_scan) {
    struct instruction_info info = {.address = address, .code_address = encode_code_address(NULL, address)};
    const struct module *module = may_scan ? find_or_scan_module(address) : find_module(address);
    const struct jit_section *section = module ? NULL : find_jit_section(address);
    uintptr_t function_start = address;
    if (module) {
        info.rule = find_frame_rule(module, address, &function_start);
        info.code_address = encode_code_address(module, address);
        info.origin = classify_code(module, function_start);
    } else if (section) {
        info.rule = find_section_frame_rule(section->eh_frame, address, &function_start);
        info.code_address = (uint64_t)section->module << MODULE_OFFSET_BITS | (address - section->code.start);
        info.origin = ORIGIN_OTHER;
    }
    info.function_offset = address - function_start;
    return info;
}

/* The result is valid until the next lookup. */
INLINE const struct instruction_info *look_up_instruction(struct unwinder *unwinder, uintptr_t address, bool may_scan) {
    struct instruction_info *cached = &unwinder->cache[hash_integer(address) % CFI_CACHE_SIZE];
    /* An unknown address may belong to a library that the next scan finds. */
    if (unlikely(cached->address != address || cached->origin == ORIGIN_UNKNOWN))
        *cached = describe_instruction(address, may_scan);
    return cached;
}

static void prepare_unwinder(struct unwinder *unwinder) {
    uint32_t count = LOAD(unload_count);
    if (unwinder->unload_count != count) memset(unwinder->cache, 0, sizeof unwinder->cache);
    unwinder->unload_count = count;
    reset_memory_reader(&unwinder->foreign_stack_reader, false);
}

/* Only the part of the stack that is in use is certain to be mapped. Leaf functions may use 128 bytes below it. */
static bool read_stack(struct unwinder *unwinder, uintptr_t sp, uintptr_t address, uintptr_t *value) {
    if (address < sp - 128 || address % sizeof *value) return false;
    if (unlikely(sp < unwinder->stack_low || sp >= unwinder->stack_high)) {
        *value = read_pointer(&unwinder->foreign_stack_reader, address);
        return !unwinder->foreign_stack_reader.failed;
    }
    if (address >= unwinder->stack_high - sizeof *value) return false;
    *value = *(const uintptr_t *)address;
    return true;
}

static bool step_to_caller(struct unwinder *unwinder, struct registers *frame, struct frame_rule rule) {
    uintptr_t sp = frame->sp, cfa = (rule.cfa == CFA_FROM_SP ? sp : frame->fp) + rule.cfa_offset;
    if (rule.cfa == CFA_UNKNOWN || rule.cfa == CFA_OUTERMOST || !sp) return false;
    if (rule.cfa == CFA_SAVED_AT_FP && !read_stack(unwinder, sp, cfa, &cfa)) return false;

    struct registers caller = {.sp = cfa, .fp = frame->fp, .after_call = true};
    if (rule.return_address == REGISTER_UNCHANGED) caller.pc = frame->link;
    if (rule.return_address == REGISTER_AT_CFA) read_stack(unwinder, sp, cfa + rule.return_offset, &caller.pc);
    if (rule.fp == REGISTER_AT_CFA) read_stack(unwinder, sp, cfa + rule.fp_offset, &caller.fp);
    if (rule.fp == REGISTER_AT_FP) read_stack(unwinder, sp, frame->fp + rule.fp_offset, &caller.fp);
#if defined(__aarch64__)
    caller.pc &= MODULE_OFFSET_MASK; /* pointer authentication signs return addresses */
#endif
    *frame = caller;
    return caller.pc && (cfa > sp || (cfa == sp && rule.return_address == REGISTER_UNCHANGED));
}

static void push_frame(struct unwinder *unwinder, struct instruction_info info, uintptr_t frame_end) {
    if (info.origin == ORIGIN_JULIA_COMPILER) {
        /* One synthetic frame replaces the compiler's and everything inside them. */
        unwinder->depth = info.function_offset = 0;
        info.code_address = encode_frame_index(intern_runtime_frame(COMPILATION_FRAME));
    }
    if (unwinder->depth == 0) unwinder->leaf_function = info.code_address - info.function_offset;
    if (unwinder->depth == MAX_FRAMES || (unwinder->depth && info.origin == ORIGIN_JULIA_RUNTIME)) return;
    unwinder->code_addresses[unwinder->depth] = info.code_address;
    unwinder->origins[unwinder->depth] = info.origin;
    unwinder->frame_ends[unwinder->depth++] = frame_end;
}

/* Returns true if the stack has Python frames. */
static bool unwind_stack(struct unwinder *unwinder, struct registers frame, bool in_signal) {
    prepare_unwinder(unwinder);
    unwinder->depth = 0;
    /* Julia's type inference recurses far beyond MAX_FRAMES, and only its entry point identifies it. */
    uint32_t max_depth = LOAD(has_julia) ? UINT32_MAX : MAX_FRAMES;
    for (uint32_t step_count = 0, has_caller = true; has_caller && step_count < MAX_STEPS; step_count++) {
        const struct instruction_info *info = look_up_instruction(unwinder, frame.pc - frame.after_call, !in_signal);
        if (info->origin == ORIGIN_UNKNOWN && in_signal) writer_wake(); /* to scan for new libraries */
        bool is_sampled_instruction = in_signal && !frame.after_call;
        has_caller = step_to_caller(unwinder, &frame, info->rule);
        if (is_sampled_instruction || (info->origin != ORIGIN_UNKNOWN && info->origin != ORIGIN_PROBE))
            push_frame(unwinder, *info, frame.sp);
        unwinder->is_complete = info->rule.cfa == CFA_OUTERMOST && unwinder->depth < MAX_FRAMES;
        if (unwinder->depth == max_depth) break;
    }
    return merge_python_frames(unwinder, in_signal);
}

void unwind_signal(struct unwinder *unwinder, const ucontext_t *interrupted) {
    unwind_stack(unwinder, get_context_registers(interrupted), true);
}

bool unwind_to_site(struct unwinder *unwinder, const struct site *site) {
    bool has_python_frames = unwind_stack(unwinder, get_current_registers(), false);
    uint64_t *addresses = unwinder->code_addresses;
    /* A static CUDA runtime reports a call's entry and return from different addresses, so only the module counts. */
    bool is_native_site = site->code_address >> MODULE_OFFSET_BITS != PYTHON_MODULE;
    int ignored_bits = get_call_group(site->key.call) == GROUP_CUDA && is_native_site ? MODULE_OFFSET_BITS : 0;
    uint32_t index = 0;
    while (index < unwinder->depth && addresses[index] >> ignored_bits != site->code_address >> ignored_bits) index++;
    /* A site in the interpreter, such as a wait for the GIL, has been replaced by the line that it evaluates. */
    if (index == unwinder->depth) return has_python_frames;
    unwinder->depth -= index;
    memmove(addresses, addresses + index, unwinder->depth * sizeof *addresses);
    unwinder->leaf_function = site->code_address;
    return true;
}

uint32_t unwind_program_frames(struct thread *thread, uint64_t *code_addresses, uint32_t capacity,
                               uintptr_t *first_address) {
    struct unwinder *unwinder = &thread->sampler.unwinder;
    prepare_unwinder(unwinder);
    uint32_t depth = 0;
    *first_address = 0;
    for (struct registers frame = get_current_registers();;) {
        const struct instruction_info *info = look_up_instruction(unwinder, frame.pc - frame.after_call, true);
        if (info->origin == ORIGIN_UNKNOWN) return depth;
        if (info->origin != ORIGIN_PROBE && info->origin != ORIGIN_MIDDLEWARE) {
            if (depth == 0) *first_address = frame.pc;
            code_addresses[depth++] = info->code_address;
        }
        if (depth == capacity || !step_to_caller(unwinder, &frame, info->rule)) return depth;
    }
}

uintptr_t find_user_caller(struct thread *thread, const struct site *site) {
    /* Waits keep their native site, which identifies those for the GIL. Their call paths have the Python line. */
    int group = get_call_group(site->key.call);
    bool uses_python_line = group == GROUP_MPI || group == GROUP_IO || group == GROUP_CUDA;
    if (site->caller_kind != MODULE_MIDDLEWARE) return uses_python_line ? get_python_call_site(thread) : 0;
    uint64_t code_address;
    uintptr_t address;
    if (!unwind_program_frames(thread, &code_address, 1, &address)) return 0;
    uint64_t module = code_address >> MODULE_OFFSET_BITS;
    bool is_from_python = uses_python_line && module < FIRST_JIT_MODULE && modules[module].kind != MODULE_PLAIN;
    uintptr_t python_address = is_from_python ? get_python_call_site(thread) : 0;
    return python_address ? python_address : address;
}
