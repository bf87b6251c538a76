/* The layout of a `.rank` file; storage/rank_file.py reads it.

   A file is made of chunks. Summary checkpoints alternate between two slots at its start, so that one is always
   intact; the final summary replaces both. Other chunks are appended from APPENDED_CHUNKS_OFFSET on. */
#pragma once
#include "core/base.h"

enum { FORMAT_VERSION = 1, SLOT_BYTES = 480 << 10, APPENDED_CHUNKS_OFFSET = 2 * SLOT_BYTES };
enum chunk_kind { CHUNK_SUMMARY = 1, CHUNK_TRACE = 2 };

/* Little-endian. The checksum is Adler-32, over the rest of the header and the payload. */
struct chunk_header {
    uint8_t magic[4], checksum[4], version[2], kind[2], sequence[4], payload_bytes[4];
};

/* Fills in the header of a payload that follows it in memory. */
void seal_chunk(struct chunk_header *header, enum chunk_kind kind, uint32_t sequence, size_t payload_bytes);

/* A summary's payload is a sequence of self-describing tables, so that readers can skip what they do not know.
   A table is three parts, each after its length in 4 bytes: the names of the table and its columns; the numbers,
   row by row, in LEB128; and the strings, row by row, each NUL-terminated. The names of text columns start with `$`. */
struct table_writer {
    uint8_t *cursor, *end;
    uint8_t *table, *numbers;
    char *texts;
    size_t text_bytes, text_capacity;
    bool overflowed;
};

/* `header` is the table's name and its column names, separated by spaces. */
void table_begin(struct table_writer *out, const char *header);
void put_numbers(struct table_writer *out, const uint64_t *numbers, size_t count);
#define PUT_NUMBERS(out, ...) put_numbers(out, (const uint64_t[]){__VA_ARGS__}, ARRAY_LENGTH(((const uint64_t[]){__VA_ARGS__})))
void put_text(struct table_writer *out, const char *text);
/* A table that does not fit is omitted entirely. */
void table_end(struct table_writer *out);
