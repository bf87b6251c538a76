/* The line table formats are in CPython's Objects/lnotab_notes.txt and InternalDocs/code_objects.md. */
#include "python/objects.h"

#include "python/interpreter.h"

enum { MAX_UTF8_BYTES = 4, MAX_LINE_TABLE_BYTES = 1 << 20, CODE_UNIT_BYTES = 2 };

static size_t encode_utf8(char *target, uint32_t code_point) {
    /* Python keeps the undecodable bytes of a file name as U+DC80 to U+DCFF (PEP 383). */
    if (code_point < 0x80 || (code_point >= 0xdc80 && code_point <= 0xdcff)) {
        *target = (char)code_point;
        return 1;
    }
    size_t bytes = code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    for (size_t i = bytes - 1; i > 0; i--, code_point >>= 6) target[i] = (char)(0x80 | (code_point & 0x3f));
    target[0] = (char)(0xf00 >> bytes | code_point);
    return bytes;
}

bool read_python_string(struct memory_reader *reader, uintptr_t string, char *text, size_t capacity) {
    const struct python_layout *layout = &python.layout;
    if (!string || read_pointer(reader, string + layout->object_type) != python.string_type) return false;
    /* The bit fields are `interned`, `kind` (bytes per character), `compact` and `ascii`. */
    int interned_bits = layout->is_free_threaded && layout->minor_version >= 14 ? 8 : 2;
    uint32_t state = READ_VALUE(reader, uint32_t, string + layout->string_state) >> interned_bits;
    size_t character_bytes = state & 7, length = read_pointer(reader, string + layout->string_length);
    bool is_compact = state & 8, is_ascii = state & 16;
    if (!is_compact || character_bytes == 0 || character_bytes > sizeof(uint32_t)) return false;
    /* PyCompactUnicodeObject adds `utf8_length` and `utf8`, and before 3.12 `wstr_length`. */
    uintptr_t data = string + layout->string_data + (is_ascii ? 0 : layout->minor_version >= 12 ? 16 : 24);
    size_t used_bytes = is_ascii ? MIN(length, capacity - 1) : 0;
    read_memory(reader, text, data, used_bytes);
    for (size_t i = 0; !is_ascii && i < length && used_bytes + MAX_UTF8_BYTES < capacity; i++) {
        uint32_t code_point = 0;
        read_memory(reader, &code_point, data + i * character_bytes, character_bytes);
        used_bytes += encode_utf8(text + used_bytes, code_point);
    }
    text[used_bytes] = 0;
    return !reader->failed;
}

struct line_table {
    struct memory_reader *reader;
    uintptr_t cursor, end;
};

static bool has_entries(const struct line_table *table) { return table->cursor < table->end && !table->reader->failed; }

static uint8_t read_table_byte(struct line_table *table) {
    return has_entries(table) ? READ_VALUE(table->reader, uint8_t, table->cursor++) : 0;
}

/* 3.9 and 3.10: pairs of a bytecode increment and a line increment. In 3.9 the line applies after that bytecode,
   in 3.10 to it. */
static int64_t sum_increment_pairs(struct line_table *table, int64_t offset_bytes) {
    enum { NO_LINE = -128 };
    bool is_lnotab = python.layout.minor_version == 9;
    int64_t line_delta = 0;
    for (int64_t address = 0; has_entries(table) && address <= offset_bytes;) {
        address += read_table_byte(table);
        int8_t increment = (int8_t)read_table_byte(table);
        if (is_lnotab ? address <= offset_bytes : increment != NO_LINE) line_delta += increment;
    }
    return line_delta;
}

static int64_t read_signed_varint(struct line_table *table) {
    uint64_t value = 0;
    uint8_t byte = 0x40;
    for (int shift = 0; byte & 0x40 && shift < 36; shift += 6)
        value |= (uint64_t)((byte = read_table_byte(table)) & 0x3f) << shift;
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* From 3.11 on: only the first byte of an entry has its top bit set, so the column data can be skipped unparsed. */
static int64_t sum_location_entries(struct line_table *table, int64_t offset_bytes) {
    enum { ONE_LINE_0 = 10, ONE_LINE_2 = 12, NO_COLUMNS = 13, LONG_FORM = 14 };
    int64_t line_delta = 0;
    for (int64_t address = 0; has_entries(table) && address <= offset_bytes;) {
        uint8_t header = read_table_byte(table), form = header >> 3 & 0xf;
        if (header < 0x80) continue;
        address += ((header & 7) + 1) * CODE_UNIT_BYTES;
        if (form >= ONE_LINE_0 && form <= ONE_LINE_2) line_delta += form - ONE_LINE_0;
        if (form == NO_COLUMNS || form == LONG_FORM) line_delta += read_signed_varint(table);
    }
    return line_delta;
}

uint32_t read_line_number(struct memory_reader *reader, uintptr_t code, int64_t offset_bytes) {
    const struct python_layout *layout = &python.layout;
    int64_t line = READ_VALUE(reader, int, code + layout->code_first_line);
    uintptr_t bytes_object = read_pointer(reader, code + layout->code_line_table);
    size_t table_bytes = read_pointer(reader, bytes_object + layout->bytes_size);
    uintptr_t start = bytes_object + layout->bytes_data;
    struct line_table table = {reader, start, start + MIN(table_bytes, MAX_LINE_TABLE_BYTES)};
    line += (layout->minor_version >= 11 ? sum_location_entries : sum_increment_pairs)(&table, offset_bytes);
    return MAX(line, 1); /* a module's first instruction has line 0 */
}
