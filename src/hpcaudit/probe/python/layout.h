/* Byte offsets of the CPython struct members that the probe reads, so that it needs no Python header. */
#pragma once
#include "core/base.h"

/* 0 means that the version has no such member, except where a member is first in its struct. */
#define PYTHON_LAYOUT_FIELDS(X)                                                                                 \
    X(runtime_interpreters) X(interpreter_next) X(interpreter_threads) X(interpreter_gc) X(gc_collecting)       \
    X(thread_next) X(thread_interpreter) X(thread_id) X(thread_frame) X(thread_cframe) X(cframe_frame)          \
    X(cframe_previous) X(frame_previous) X(frame_code) X(frame_instruction) X(frame_owner) X(frame_is_entry)    \
    X(frame_locals) X(frame_bytecode_index) X(code_name) X(code_file) X(code_first_line) X(code_line_table)     \
    X(code_bytecode) X(code_bytecode_copies) X(object_type) X(string_length) X(string_state) X(string_data)     \
    X(bytes_size) X(bytes_data)

struct python_layout {
#define X(field) uint32_t field;
    PYTHON_LAYOUT_FIELDS(X)
#undef X
    uint32_t minor_version;
    bool is_free_threaded;
};

/* `runtime` is the address of `_PyRuntime`. Returns false for a version whose layout is unknown. */
bool load_python_layout(struct python_layout *layout, uint32_t minor_version, uintptr_t runtime);
