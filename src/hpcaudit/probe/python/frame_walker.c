#include "python/frame_walker.h"

#include "python/frame_table.h"
#include "python/interpreter.h"
#include "python/objects.h"

enum {
    FIRST_ENTRY_FRAME_OWNER = 3, /* FRAME_OWNED_BY_CSTACK, and from 3.14 on FRAME_OWNED_BY_INTERPRETER */
    REFERENCE_TAG_MASK = 3,      /* from 3.14 on, the low bits of a reference in a frame are flags */
    MAX_CODE_HEADER_WORDS = 16,
    INITIAL_VERIFICATIONS = 8,
    VERIFICATION_INTERVAL = 64,
};

struct frame_walker *get_frame_walker(struct unwinder *unwinder) {
    if (!LOAD(python.is_supported) || !LOAD(python.module->is_loaded)) return NULL;
    if (unlikely(!unwinder->python_walker)) unwinder->python_walker = allocate_pages(sizeof(struct frame_walker));
    return unwinder->python_walker;
}

static enum frame_role classify_frame(const char *function, const char *file) {
    if (starts_with(file, "<frozen importlib._bootstrap"))
        return strcmp(function, "_find_and_load") == 0 ? ROLE_IMPORT : ROLE_HIDDEN;
    /* 3.13 and later push a frame with this file name around a call of `__init__`. */
    if (strcmp(file, "__init__") == 0) return ROLE_HIDDEN;
    bool is_dispatcher = strstr(file, "/numba/core/dispatcher.py") && strstr(function, "compile");
    bool is_pipeline = strstr(file, "/numba/core/compiler_lock.py") && strstr(function, "_acquire_compile_lock");
    if (is_dispatcher || is_pipeline) return ROLE_COMPILER;
    /* The script that pip generates for a package's command. */
    bool is_entry_point = strcmp(function, "<module>") == 0 && strstr(file, "/bin/") && !strchr(get_basename(file), '.');
    return is_entry_point || is_python_library_path(file) ? ROLE_LIBRARY : ROLE_USER;
}

INLINE uintptr_t read_frame_reference(struct frame_walker *walker, uint32_t member_offset) {
    return read_pointer(&walker->frame_reader, walker->frame + member_offset) & ~(uintptr_t)REFERENCE_TAG_MASK;
}

/* A pointer from 3.11 on, and an index before. */
INLINE uintptr_t read_instruction(struct frame_walker *walker) {
    uintptr_t member = walker->frame + python.layout.frame_instruction;
    if (python.layout.minor_version >= 11) return read_pointer(&walker->frame_reader, member);
    return READ_VALUE(&walker->frame_reader, int, member);
}

static int64_t read_instruction_offset(struct frame_walker *walker, uintptr_t code) {
    const struct python_layout *layout = &python.layout;
    uintptr_t instruction = read_instruction(walker), bytecode = code + layout->code_bytecode;
    if (layout->minor_version <= 10) return instruction * (layout->minor_version == 10 ? 2 : 1);
    if (layout->is_free_threaded && layout->code_bytecode_copies) {
        /* Each thread runs its own copy of the bytecode. The array of copies starts with its length. */
        uint32_t copy_index = READ_VALUE(&walker->frame_reader, uint32_t, walker->frame + layout->frame_bytecode_index);
        uintptr_t copies = read_pointer(&walker->object_reader, code + layout->code_bytecode_copies);
        if (copy_index) bytecode = read_pointer(&walker->object_reader, copies + (copy_index + 1) * sizeof copies);
    }
    return instruction - bytecode;
}

static bool decode_frame(struct frame_walker *walker, uintptr_t code, struct python_frame *frame) {
    struct memory_reader *reader = &walker->object_reader;
    uintptr_t name = read_pointer(reader, code + python.layout.code_name);
    uintptr_t file = read_pointer(reader, code + python.layout.code_file);
    uint32_t line = read_line_number(reader, code, read_instruction_offset(walker, code));
    if (!read_python_string(reader, name, walker->function, sizeof walker->function)) strcpy(walker->function, "?");
    if (!read_python_string(reader, file, walker->file, sizeof walker->file)) strcpy(walker->file, "?");
    if (reader->failed) return false;
    frame->role = classify_frame(walker->function, walker->file);
    if (frame->role == ROLE_USER) frame->index = intern_frame(FRAME_USER, walker->function, walker->file, line);
    if (frame->role == ROLE_LIBRARY) frame->index = intern_frame(FRAME_LIBRARY, walker->function, walker->file, line);
    return true;
}

/* Hashes the code object's constant members, from `co_firstlineno` to the line table. From 3.12 on they include
   `co_version`, which is unique. */
INLINE uint64_t compute_fingerprint(struct memory_reader *reader, uintptr_t code, uintptr_t instruction) {
    uint32_t start = python.layout.code_first_line & -sizeof(uint64_t);
    size_t word_count = MIN((python.layout.code_line_table - start) / sizeof(uint64_t) + 1, MAX_CODE_HEADER_WORDS);
    uint64_t copy[MAX_CODE_HEADER_WORDS], sum = code;
    const uint64_t *words = reader->is_direct ? (const uint64_t *)(code + start) : copy;
    if (!reader->is_direct) read_buffered(reader, copy, code + start, word_count * sizeof *copy);
    for (size_t i = 0; i < word_count; i++) sum = (sum << 19 | sum >> 45) + words[i];
    return hash_integer(hash_integer(sum) + instruction);
}

/* Code that `exec` compiles in a loop reuses the addresses of freed objects, down to the pointers in them. So a cache
   entry is compared with the decoded frame on its first uses, and then at intervals. */
static bool identify_frame(struct frame_walker *walker, struct python_frame *frame) {
    uintptr_t code = read_frame_reference(walker, python.layout.frame_code);
    if (!code || read_pointer(&walker->object_reader, code + python.layout.object_type) != python.code_type)
        return false;

    uint64_t fingerprint = compute_fingerprint(&walker->object_reader, code, read_instruction(walker));
    struct cached_frame *cached = &walker->cache[fingerprint % FRAME_CACHE_SIZE];
    bool is_hit = cached->fingerprint == fingerprint;
    uint32_t use_count = is_hit ? ++cached->use_count : 0;
    if (likely(use_count > INITIAL_VERIFICATIONS && use_count % VERIFICATION_INTERVAL && !cached->is_unstable)) {
        *frame = (struct python_frame){.index = cached->index, .role = cached->role};
        return true;
    }
    if (!decode_frame(walker, code, frame)) return false;
    bool is_unstable = is_hit && (cached->is_unstable || cached->index != frame->index);
    *cached = (struct cached_frame){fingerprint, frame->index, use_count, frame->role, is_unstable};
    return true;
}

/* The first local variable of `_find_and_load` is the module's name. */
static uint32_t intern_import_frame(struct frame_walker *walker) {
    uintptr_t name = read_frame_reference(walker, python.layout.frame_locals);
    reset_memory_reader(&walker->object_reader, false); /* the variable is freed before its frame is unlinked */
    if (!read_python_string(&walker->object_reader, name, walker->function, sizeof walker->function)) return 0;
    return intern_frame(FRAME_IMPORT, walker->function, "", 0);
}

void start_frame_walk(struct frame_walker *walker, bool is_direct) {
    const struct python_layout *layout = &python.layout;
    struct memory_reader *reader = &walker->frame_reader;
    reset_memory_reader(reader, is_direct);
    reset_memory_reader(&walker->object_reader, is_direct);
    walker->step_count = 0;
    walker->cframe = layout->thread_cframe ? read_pointer(reader, walker->thread_state + layout->thread_cframe) : 0;
    if (layout->thread_frame)
        walker->frame = read_pointer(reader, walker->thread_state + layout->thread_frame);
    else
        walker->frame = walker->cframe ? read_pointer(reader, walker->cframe + layout->cframe_frame) : 0;
}

/* In 3.10 and 3.11, each native call of the evaluation loop has a `cframe` on its stack. */
static uintptr_t pop_cframe(struct frame_walker *walker) {
    uintptr_t cframe = walker->cframe;
    if (cframe) walker->cframe = read_pointer(&walker->object_reader, cframe + python.layout.cframe_previous);
    return cframe;
}

bool read_next_frame(struct frame_walker *walker, struct python_frame *frame) {
    const struct python_layout *layout = &python.layout;
    struct memory_reader *reader = &walker->frame_reader;
    uintptr_t address = walker->frame;
    if (!address || walker->step_count++ == MAX_PYTHON_FRAMES) return false;
    *frame = (struct python_frame){.role = ROLE_HIDDEN};
    if (layout->frame_owner && READ_VALUE(reader, uint8_t, address + layout->frame_owner) >= FIRST_ENTRY_FRAME_OWNER) {
        frame->stack_address = address; /* from 3.12 on, each native call has an entry frame on its stack */
    } else {
        if (!identify_frame(walker, frame)) return false;
        if (frame->role == ROLE_IMPORT) frame->index = intern_import_frame(walker);
        bool is_entry = layout->frame_is_entry ? READ_VALUE(reader, uint8_t, address + layout->frame_is_entry)
                                               : layout->minor_version == 10;
        /* A direct walk serves call sites, which need no stack addresses. */
        if (is_entry && !reader->is_direct) frame->stack_address = pop_cframe(walker);
    }
    walker->frame = read_pointer(reader, address + layout->frame_previous);
    return true;
}
