/* Assigns small, stable indices to keys and names. Bounded, lock-free, and safe in a signal handler. */
#pragma once
#include "core/base.h"

struct interned {
    uint64_t key;
    uint32_t parent; /* the second half of the key */
    uint32_t next;
    uint64_t value;
};

/* Indices start at 1; 0 means absent or full. */
struct interner {
    uint32_t capacity; /* a power of two */
    uint32_t claimed_count;
    uint32_t *buckets;
    struct interned *entries;
};

bool interner_start(struct interner *table, uint32_t capacity);
/* `value` is stored only with a new key. */
uint32_t interner_add(struct interner *table, uint32_t parent, uint64_t key, uint64_t value);

INLINE uint32_t *interner_get_bucket(const struct interner *table, uint32_t parent, uint64_t key) {
    return &table->buckets[hash_integer(key + ((uint64_t)parent << 40)) & (table->capacity - 1)];
}

INLINE uint32_t interner_find(const struct interner *table, uint32_t parent, uint64_t key) {
    uint32_t index = LOAD(*interner_get_bucket(table, parent, key));
    while (index && (table->entries[index].key != key || table->entries[index].parent != parent))
        index = table->entries[index].next;
    return index;
}

INLINE uint32_t intern(struct interner *table, uint32_t parent, uint64_t key, uint64_t value) {
    uint32_t index = interner_find(table, parent, key);
    return likely(index) ? index : interner_add(table, parent, key, value);
}

/* The number of entries, which is also the highest index. */
INLINE uint32_t interner_get_count(const struct interner *table) { return MIN(LOAD(table->claimed_count), table->capacity - 1); }

/* Names are compared by this hash alone: among thousands of names, a 64-bit collision is negligible. */
uint64_t hash_name(const char *name, size_t length);
/* The entry's value is a NUL-terminated copy of the name. */
uint32_t intern_name(struct interner *table, uint64_t hash, const char *name, size_t length);

INLINE const char *interner_get_name(const struct interner *table, uint32_t index) {
    return (const char *)table->entries[index].value;
}
