#include "python/frame_table.h"

#include <string.h>

#include "core/diagnostics.h"
#include "core/interner.h"
#include "core/source.h"
#include "output/chunk.h"

/* Both tables must fit in a summary slot beside the call paths. */
enum { FRAME_CAPACITY = 1 << 13, STRING_CAPACITY = 1 << 13, STRING_POOL_BYTES = 128 << 10 };

static struct interner frames;  /* (line, function index << 32 | file index), with the kind as value */
static struct interner strings; /* (0, hash), with the text as value */
static char *string_pool;
static size_t used_pool_bytes;

/* Returns 0 for a new text once `limit_pct` percent of the table or of the pool are used. */
static uint32_t intern_string(const char *text, size_t limit_pct) {
    size_t bytes = strlen(text) + 1;
    uint64_t hash = hash_name(text, bytes);
    uint32_t index = interner_find(&strings, 0, hash);
    if (index || interner_get_count(&strings) >= STRING_CAPACITY * limit_pct / 100) return index;
    if (LOAD(used_pool_bytes) + bytes > STRING_POOL_BYTES * limit_pct / 100) return 0;
    size_t offset = FETCH_ADD(used_pool_bytes, bytes);
    if (offset + bytes > STRING_POOL_BYTES) return 0;
    return interner_add(&strings, 0, hash, (uintptr_t)memcpy(string_pool + offset, text, bytes));
}

uint32_t intern_frame(enum frame_kind kind, const char *function, const char *file, uint32_t line) {
    /* Libraries leave capacity for the user's code, which may first run late. */
    size_t limit_pct = kind == FRAME_LIBRARY ? 60 : kind == FRAME_IMPORT ? 70 : 100;
    uint64_t function_index = intern_string(function, limit_pct), file_index = intern_string(file, limit_pct);
    uint64_t key = function_index << 32 | file_index;
    uint32_t index = interner_find(&frames, line, key);
    if (!index && function_index && file_index && interner_get_count(&frames) < FRAME_CAPACITY * limit_pct / 100)
        index = interner_add(&frames, line, key, kind);
    if (!index && kind == FRAME_USER)
        SET_DIAGNOSTIC(python, "the table of Python lines is full; the time of later ones counts for their callers");
    return index;
}

bool start_frame_table(void) {
    if (string_pool) return true;
    if (!interner_start(&frames, FRAME_CAPACITY) || !interner_start(&strings, STRING_CAPACITY)) return false;
    if (!(string_pool = allocate_pages(STRING_POOL_BYTES))) return false;
    intern_runtime_frame(INTERPRETER_FRAME);
    intern_runtime_frame(GARBAGE_COLLECTION_FRAME);
    return intern_runtime_frame(COMPILATION_FRAME);
}

static void put_frames(struct table_writer *out) {
    if (!string_pool) return;
    table_begin(out, "python_frames offset kind line function file");
    for (uint32_t index = 1, count = interner_get_count(&frames); index <= count; index++) {
        const struct interned *frame = &frames.entries[index];
        PUT_NUMBERS(out, index, frame->value, frame->parent, frame->key >> 32, (uint32_t)frame->key);
    }
    table_end(out);
    table_begin(out, "python_strings string $text");
    for (uint32_t index = 1, count = interner_get_count(&strings); index <= count; index++) {
        const char *text = interner_get_name(&strings, index);
        if (!text) continue; /* another thread has claimed the entry and not yet filled it */
        PUT_NUMBERS(out, index);
        put_text(out, text);
    }
    table_end(out);
}

REGISTER_SOURCE(.write = put_frames);
