#include "python/mixed_stack.h"

#include "python/frame_table.h"
#include "python/frame_walker.h"
#include "python/interpreter.h"

/* Its frames are in `walker`, innermost first. */
struct merged_stack {
    struct frame_walker *walker;
    uint32_t depth;
    bool is_truncated;
};

static void append_frame(struct merged_stack *stack, uint64_t code_address, enum frame_role role) {
    stack->is_truncated |= stack->depth == MAX_FRAMES - 1; /* one entry is kept for a synthetic frame */
    if (stack->is_truncated) return;
    stack->walker->merged_addresses[stack->depth] = code_address;
    stack->walker->merged_roles[stack->depth++] = role;
}

static void append_python_frames(struct merged_stack *stack, uint32_t first, uint32_t end) {
    for (uint32_t i = first; i < end; i++) {
        const struct python_frame *frame = &stack->walker->frames[i];
        uint64_t address = encode_frame_index(frame->index);
        /* Direct recursion through one line would only fill the table of call paths. */
        bool is_repeated = stack->depth && stack->walker->merged_addresses[stack->depth - 1] == address;
        if (frame->role == ROLE_COMPILER || (frame->index && !is_repeated)) append_frame(stack, address, frame->role);
    }
}

static bool is_interpreter_origin(enum code_origin origin) {
    return origin == ORIGIN_PYTHON || origin == ORIGIN_PYTHON_EVAL;
}

/* Returns the end of the Python frames from `first` on that the native frame `native_index` evaluates. */
static uint32_t find_evaluated_frames(const struct unwinder *unwinder, uint32_t native_index, uint32_t first,
                                      uint32_t count) {
    /* 3.9 keeps nothing on the stack, but has one call of the evaluation loop for each frame. */
    if (python.layout.minor_version == 9)
        return MIN(first + (unwinder->origins[native_index] == ORIGIN_PYTHON_EVAL), count);
    const struct python_frame *frames = unwinder->python_walker->frames;
    uint32_t end = first;
    for (uint32_t i = first; i < count && frames[i].stack_address < unwinder->frame_ends[native_index]; i++)
        if (frames[i].stack_address) end = i + 1;
    return end;
}

static void interleave_frames(struct merged_stack *stack, const struct unwinder *unwinder, uint32_t python_count) {
    uint32_t next_python = 0;
    for (uint32_t i = 0; i < unwinder->depth; i++) {
        enum code_origin origin = unwinder->origins[i];
        if (is_interpreter_origin(origin)) {
            uint32_t end = find_evaluated_frames(unwinder, i, next_python, python_count);
            append_python_frames(stack, next_python, end);
            next_python = end;
        } else {
            append_frame(stack, unwinder->code_addresses[i], origin == ORIGIN_C_LIBRARY ? ROLE_C_LIBRARY : ROLE_NATIVE);
        }
    }
    append_python_frames(stack, next_python, python_count); /* those beyond the end of an incomplete native stack */
}

/* Copies the merged stack to `unwinder`. What a library does during its import, and what a compiler does, becomes one
   frame: such stacks are deep and all different. `leaf_frame` is a synthetic innermost frame, or 0. */
static void store_folded_stack(const struct merged_stack *stack, struct unwinder *unwinder, uint32_t leaf_frame) {
    const struct frame_walker *walker = stack->walker;
    uint64_t *end = unwinder->code_addresses + MAX_FRAMES, *start = end;
    uint32_t depth = stack->depth, inner_end = 0;
    /* The C library's start-up frames go, so that the root is the same whether or not unwinding reached them. */
    while (depth && walker->merged_roles[depth - 1] == ROLE_C_LIBRARY) depth--;
    /* So do the functions, such as malloc, that the interpreter itself calls: they are interpreter time. */
    while (inner_end < depth && walker->merged_roles[inner_end] == ROLE_C_LIBRARY) inner_end++;
    if (inner_end < depth && walker->merged_roles[inner_end] == ROLE_NATIVE) inner_end = 0;
    for (bool is_importing = false; depth-- > inner_end;) {
        enum frame_role role = walker->merged_roles[depth];
        if (role == ROLE_COMPILER) {
            leaf_frame = intern_runtime_frame(COMPILATION_FRAME);
            break;
        }
        if (role == ROLE_USER || role == ROLE_IMPORT) is_importing = role == ROLE_IMPORT;
        if (role == ROLE_IMPORT || !is_importing) *--start = walker->merged_addresses[depth];
    }
    if (leaf_frame) *--start = encode_frame_index(leaf_frame);
    if (start == end) *--start = encode_frame_index(intern_runtime_frame(INTERPRETER_FRAME));
    if (*start >> MODULE_OFFSET_BITS == PYTHON_MODULE) unwinder->leaf_function = *start;
    unwinder->depth = end - start;
    memmove(unwinder->code_addresses, start, unwinder->depth * sizeof *start);
}

static uint32_t read_python_frames(struct frame_walker *walker) {
    reset_memory_reader(&walker->frame_reader, false);
    if (!(walker->thread_state = find_thread_state(&walker->frame_reader, walker->thread_state))) return 0;
    start_frame_walk(walker, false);
    uint32_t count = 0;
    for (struct python_frame frame; read_next_frame(walker, &frame);) walker->frames[count++] = frame;
    return count;
}

bool merge_python_frames(struct unwinder *unwinder, bool is_sample) {
    if (!LOAD(python.is_supported)) return false;
    uint32_t innermost = 0; /* the index of the interpreter's innermost frame */
    while (innermost < unwinder->depth && !is_interpreter_origin(unwinder->origins[innermost])) innermost++;
    bool has_interpreter_frames = innermost < unwinder->depth;
    struct frame_walker *walker = has_interpreter_frames || !unwinder->is_complete ? get_frame_walker(unwinder) : NULL;
    uint32_t python_count = walker ? read_python_frames(walker) : 0;
    if (!walker || (!python_count && !has_interpreter_frames)) return false;

    struct merged_stack stack = {.walker = walker};
    interleave_frames(&stack, unwinder, python_count);
    if (python_count) unwinder->is_complete = is_walk_complete(walker);
    unwinder->is_complete &= !stack.is_truncated;

    /* The collector's flag is shared, so it does not apply to a thread in native code that has released the GIL. */
    bool is_collecting = is_sample && python_count && has_interpreter_frames && innermost <= 1 &&
                         is_collecting_garbage(&walker->frame_reader, walker->thread_state);
    store_folded_stack(&stack, unwinder, is_collecting ? intern_runtime_frame(GARBAGE_COLLECTION_FRAME) : 0);
    return true;
}
