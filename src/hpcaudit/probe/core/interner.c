#include "core/interner.h"

#include <string.h>

enum { MAX_NAME_BYTES = 1024 };

static char name_pool[256 << 10];
static size_t name_pool_used_bytes;

bool interner_start(struct interner *table, uint32_t capacity) {
    struct interned *entries = allocate_pages(capacity * (sizeof *entries + sizeof *table->buckets));
    if (entries) *table = (struct interner){capacity, 0, (uint32_t *)(entries + capacity), entries};
    return entries != NULL;
}

static bool is_full(const struct interner *table) { return interner_get_count(table) == table->capacity - 1; }

uint32_t interner_add(struct interner *table, uint32_t parent, uint64_t key, uint64_t value) {
    if (is_full(table)) return 0;
    uint32_t index = FETCH_ADD(table->claimed_count, 1) + 1;
    if (index >= table->capacity) return 0;
    uint32_t *bucket = interner_get_bucket(table, parent, key);
    struct interned *entry = &table->entries[index];
    *entry = (struct interned){.key = key, .parent = parent, .value = value};
    do {
        entry->next = LOAD(*bucket);
        uint32_t existing = interner_find(table, parent, key);
        if (existing) return existing;
    } while (!COMPARE_AND_SWAP(*bucket, entry->next, index));
    return index;
}

uint64_t hash_name(const char *name, size_t length) {
    uint64_t hash = hash_integer(length + 1), block = 0;
    for (; length >= sizeof block; name += sizeof block, length -= sizeof block) {
        memcpy(&block, name, sizeof block);
        hash = hash_integer(hash ^ block);
    }
    for (block = 0; length; length--) block = block << 8 | (uint8_t)*name++;
    return hash_integer(hash ^ block);
}

uint32_t intern_name(struct interner *table, uint64_t hash, const char *name, size_t length) {
    uint32_t index = interner_find(table, 0, hash);
    if (likely(index) || is_full(table)) return index;
    length = MIN(length, MAX_NAME_BYTES);
    size_t start = FETCH_ADD(name_pool_used_bytes, length + 1);
    if (start + length >= sizeof name_pool) return 0;
    return interner_add(table, 0, hash, (uintptr_t)memcpy(name_pool + start, name, length));
}
