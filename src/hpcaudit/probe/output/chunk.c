#include "output/chunk.h"

#include <string.h>

#include "core/diagnostics.h"

enum { LENGTH_BYTES = 4, MAX_LEB128_BYTES = 10 };

static void store_little_endian(uint8_t *bytes, size_t count, uint32_t value) {
    for (size_t i = 0; i < count; i++) bytes[i] = value >> 8 * i;
}

/* RFC 1950, section 8.2. */
static uint32_t compute_adler32(const uint8_t *bytes, size_t count) {
    uint64_t sum = 1, sum_of_sums = 0;
    while (count) {
        size_t block = MIN(count, 1 << 20);
        for (size_t i = 0; i < block; i++) sum_of_sums += sum += bytes[i];
        sum %= 65521, sum_of_sums %= 65521;
        bytes += block, count -= block;
    }
    return sum_of_sums << 16 | sum;
}

void seal_chunk(struct chunk_header *header, enum chunk_kind kind, uint32_t sequence, size_t payload_bytes) {
    memcpy(header->magic, "HPCA", sizeof header->magic);
    store_little_endian(header->version, sizeof header->version, FORMAT_VERSION);
    store_little_endian(header->kind, sizeof header->kind, kind);
    store_little_endian(header->sequence, sizeof header->sequence, sequence);
    store_little_endian(header->payload_bytes, sizeof header->payload_bytes, payload_bytes);
    size_t skipped_bytes = offsetof(struct chunk_header, version);
    uint32_t checksum = compute_adler32((uint8_t *)header + skipped_bytes, sizeof *header - skipped_bytes + payload_bytes);
    store_little_endian(header->checksum, sizeof header->checksum, checksum);
}

static bool reserve_bytes(struct table_writer *out, size_t bytes) {
    out->overflowed |= (size_t)(out->end - out->cursor) < bytes;
    return !out->overflowed;
}

static void put_part(struct table_writer *out, const char *bytes, size_t count) {
    if (!reserve_bytes(out, LENGTH_BYTES + count)) return;
    store_little_endian(out->cursor, LENGTH_BYTES, count);
    out->cursor = mempcpy(out->cursor + LENGTH_BYTES, bytes, count);
}

void table_begin(struct table_writer *out, const char *header) {
    out->table = out->cursor;
    out->text_bytes = 0;
    out->overflowed = false;
    put_part(out, header, strlen(header));
    put_part(out, "", 0);
    out->numbers = out->cursor;
}

void put_numbers(struct table_writer *out, const uint64_t *numbers, size_t count) {
    if (!reserve_bytes(out, count * MAX_LEB128_BYTES)) return;
    uint8_t *cursor = out->cursor;
    for (size_t i = 0; i < count; i++) {
        uint64_t value = numbers[i];
        for (; value >= 0x80; value >>= 7) *cursor++ = value | 0x80;
        *cursor++ = value;
    }
    out->cursor = cursor;
}

void put_text(struct table_writer *out, const char *text) {
    size_t bytes = strlen(text ? text : "") + 1;
    out->overflowed |= out->text_bytes + bytes > out->text_capacity;
    if (out->overflowed) return;
    memcpy(out->texts + out->text_bytes, text ? text : "", bytes);
    out->text_bytes += bytes;
}

void table_end(struct table_writer *out) {
    if (!out->overflowed) store_little_endian(out->numbers - LENGTH_BYTES, LENGTH_BYTES, out->cursor - out->numbers);
    put_part(out, out->texts, out->text_bytes);
    if (!out->overflowed) return;
    out->cursor = out->table;
    SET_DIAGNOSTIC(record, "a table was too large for the summary and was omitted");
}
