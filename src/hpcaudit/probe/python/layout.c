/* The values are `offsetof` results from the headers of each CPython version, for 64-bit Linux. */
#include "python/layout.h"

#include <string.h>

enum { FIRST_WITH_DEBUG_OFFSETS = 13, FINAL_RELEASE_LEVEL = 0xf };

#define OBJECT_OFFSETS(ascii_header_bytes)                                                                     \
    .object_type = 8, .string_length = 16, .string_state = 32, .string_data = ascii_header_bytes,              \
    .bytes_size = 16, .bytes_data = 32, .thread_interpreter = 16, .gc_collecting = 200
#define RUNTIME_POSITIONS .runtime_interpreters = 40, .interpreter_next = 64, .interpreter_threads = 72

/* Indexed by minor version. From 3.13 on, each value is the position in `_Py_DebugOffsets` that holds the offset,
   which makes one row serve the default, free-threaded and debug builds. */
static const struct python_layout LAYOUTS[] = {
    [9] = {OBJECT_OFFSETS(48), .interpreter_gc = 616, .thread_frame = 24,
           .frame_previous = 24, .frame_code = 32, .frame_instruction = 104, .frame_locals = 360,
           .code_name = 112, .code_file = 104, .code_first_line = 40, .code_line_table = 120},
    [10] = {OBJECT_OFFSETS(48), .interpreter_gc = 616, .thread_frame = 24, .thread_cframe = 48, .cframe_previous = 8,
            .frame_previous = 24, .frame_code = 32, .frame_instruction = 96, .frame_locals = 352,
            .code_name = 112, .code_file = 104, .code_first_line = 40, .code_line_table = 120},
    [11] = {OBJECT_OFFSETS(48), .interpreter_gc = 648, .thread_cframe = 56, .cframe_frame = 8, .cframe_previous = 16,
            .frame_previous = 48, .frame_code = 32, .frame_instruction = 56, .frame_is_entry = 68, .frame_locals = 72,
            .code_name = 128, .code_file = 112, .code_first_line = 72, .code_line_table = 136, .code_bytecode = 184},
    [12] = {OBJECT_OFFSETS(40), .interpreter_gc = 112, .thread_cframe = 56, .cframe_frame = 0,
            .frame_previous = 8, .frame_code = 0, .frame_instruction = 56, .frame_owner = 70, .frame_locals = 72,
            .code_name = 128, .code_file = 112, .code_first_line = 68, .code_line_table = 136, .code_bytecode = 192},
    [13] = {RUNTIME_POSITIONS, .interpreter_gc = 80, .gc_collecting = 576,
            .thread_next = 168, .thread_interpreter = 176, .thread_id = 200, .thread_frame = 184,
            .frame_previous = 232, .frame_code = 240, .frame_instruction = 248, .frame_owner = 264, .frame_locals = 256,
            .code_name = 296, .code_file = 280, .code_first_line = 312, .code_line_table = 304, .code_bytecode = 344,
            .object_type = 360, .string_length = 552, .string_state = 544, .string_data = 560,
            .bytes_size = 520, .bytes_data = 528},
    [14] = {RUNTIME_POSITIONS, .interpreter_gc = 88, .gc_collecting = 656,
            .thread_next = 192, .thread_interpreter = 200, .thread_id = 224, .thread_frame = 208,
            .frame_previous = 256, .frame_code = 264, .frame_instruction = 272, .frame_owner = 288, .frame_locals = 280,
            .code_name = 336, .code_file = 320, .code_first_line = 352, .code_line_table = 344, .code_bytecode = 384,
            .object_type = 408, .string_length = 632, .string_state = 624, .string_data = 640,
            .bytes_size = 600, .bytes_data = 608, .frame_bytecode_index = 304, .code_bytecode_copies = 392},
    [15] = {RUNTIME_POSITIONS, .interpreter_gc = 88, .gc_collecting = 760,
            .thread_next = 192, .thread_interpreter = 200, .thread_id = 248, .thread_frame = 208,
            .frame_previous = 320, .frame_code = 328, .frame_instruction = 336, .frame_owner = 352, .frame_locals = 344,
            .code_name = 400, .code_file = 384, .code_first_line = 416, .code_line_table = 408, .code_bytecode = 448,
            .object_type = 472, .string_length = 728, .string_state = 720, .string_data = 736,
            .bytes_size = 696, .bytes_data = 704, .frame_bytecode_index = 368, .code_bytecode_copies = 456},
};

/* The start of `_Py_DebugOffsets`, which is the first member of `_PyRuntime`. */
struct debug_offsets_header {
    char cookie[8];
    uint64_t version_hex, is_free_threaded;
};

bool load_python_layout(struct python_layout *layout, uint32_t minor_version, uintptr_t runtime) {
    if (minor_version >= ARRAY_LENGTH(LAYOUTS) || !LAYOUTS[minor_version].object_type) return false;
    *layout = LAYOUTS[minor_version];
    layout->minor_version = minor_version;
    if (minor_version < FIRST_WITH_DEBUG_OFFSETS) return true;

    const struct debug_offsets_header *header = (const void *)runtime;
    if (!header || memcmp(header->cookie, "xdebugpy", sizeof header->cookie) != 0) return false;
    /* The positions still move between pre-releases. */
    if ((header->version_hex >> 4 & 0xf) != FINAL_RELEASE_LEVEL) return false;
    layout->is_free_threaded = header->is_free_threaded;
#define X(field) if (layout->field) layout->field = *(const uint64_t *)(runtime + layout->field);
    PYTHON_LAYOUT_FIELDS(X)
#undef X
    return true;
}
