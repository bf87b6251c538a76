/* The formats are in the System V ABI, "Dynamic Linking", and the Linux Standard Base, "Symbol Versioning". */
#include "loader/symbols.h"

enum { VERSION_HIDDEN = 0x8000 };

struct symbol_table {
    const ElfW(Sym) *symbols;
    const char *strings;
    const uint32_t *gnu_hash, *sysv_hash;
    const ElfW(Half) *version_indices;
    const ElfW(Verdef) *versions;
};

static bool are_equal(const char *first, const char *second) {
    while (*first && *first == *second) first++, second++;
    return *first == *second;
}

static struct symbol_table read_symbol_table(const struct link_map *object) {
    struct symbol_table table = {0};
    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag; entry++) {
        const void *address = relocate_dynamic_address(object->l_addr, entry->d_un.d_ptr);
        if (entry->d_tag == DT_SYMTAB) table.symbols = address;
        if (entry->d_tag == DT_STRTAB) table.strings = address;
        if (entry->d_tag == DT_GNU_HASH) table.gnu_hash = address;
        if (entry->d_tag == DT_HASH) table.sysv_hash = address;
        if (entry->d_tag == DT_VERSYM) table.version_indices = address;
        if (entry->d_tag == DT_VERDEF) table.versions = address;
    }
    return table;
}

/* As in the loader, a definition without a version satisfies any request. */
static bool has_version(const struct symbol_table *table, uint32_t symbol_index, const char *version) {
    unsigned version_index = table->version_indices ? table->version_indices[symbol_index] : VER_NDX_GLOBAL;
    if (!version || version_index <= VER_NDX_GLOBAL) return !(version_index & VERSION_HIDDEN);
    const ElfW(Verdef) *definition = table->versions;
    while (definition && definition->vd_ndx != (version_index & ~VERSION_HIDDEN))
        definition = definition->vd_next ? (const void *)((const char *)definition + definition->vd_next) : NULL;
    const ElfW(Verdaux) *names = definition ? (const void *)((const char *)definition + definition->vd_aux) : NULL;
    return names && are_equal(table->strings + names->vda_name, version);
}

static bool is_match(const struct symbol_table *table, uint32_t index, const char *name, const char *version) {
    const ElfW(Sym) *symbol = &table->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && are_equal(table->strings + symbol->st_name, name) &&
           has_version(table, index, version);
}

/* Returns 0 if there is no match. */
static uint32_t find_symbol_index(const struct symbol_table *table, const char *name, const char *version) {
    if (!table->gnu_hash) { /* rare, so a linear search will do */
        uint32_t index = table->sysv_hash ? table->sysv_hash[1] - 1 : 0;
        while (index && !is_match(table, index, name, version)) index--;
        return index;
    }
    uint32_t hash = 5381;
    for (const char *cursor = name; *cursor; cursor++) hash = hash * 33 + (uint8_t)*cursor;
    uint32_t bucket_count = table->gnu_hash[0], first_index = table->gnu_hash[1], bloom_words = table->gnu_hash[2];
    const uint32_t *buckets = table->gnu_hash + 4 + bloom_words * (sizeof(ElfW(Addr)) / sizeof *buckets);
    const uint32_t *chain = buckets + bucket_count;
    for (uint32_t index = buckets[hash % bucket_count]; index; index++) {
        if ((chain[index - first_index] | 1) == (hash | 1) && is_match(table, index, name, version)) return index;
        if (chain[index - first_index] & 1) break; /* the bucket's last symbol */
    }
    return 0;
}

void *find_symbol_in(const struct link_map *object, const char *name, const char *version) {
    struct symbol_table table = read_symbol_table(object);
    uint32_t index = find_symbol_index(&table, name, version);
    if (!index) return NULL;
    void *address = (void *)(object->l_addr + table.symbols[index].st_value);
    return ELF64_ST_TYPE(table.symbols[index].st_info) == STT_GNU_IFUNC ? ((void *(*)(long))address)(0) : address;
}

static void *find_symbol_from(const struct link_map *object, const char *name, const char *version) {
    void *address = NULL;
    for (; object && !address; object = object->l_next)
        if (object->l_ld != _DYNAMIC) address = find_symbol_in(object, name, version);
    return address;
}

static const struct link_map *find_libc(void) {
    const struct link_map *object = _r_debug.r_map;
    while (!find_symbol_in(object, "gnu_get_libc_version", NULL)) object = object->l_next;
    return object;
}

void *find_next_symbol(const char *name, const char *version) {
    const struct link_map *probe = _r_debug.r_map;
    while (probe && probe->l_ld != _DYNAMIC) probe = probe->l_next;
    void *address = find_symbol_from(probe, name, version);
    /* A GPU driver may have opened the probe with dlopen, which puts it after libc. */
    return address ? address : find_symbol_from(_r_debug.r_map->l_next, name, version);
}

void *find_first_symbol(const char *name) { return find_symbol_from(_r_debug.r_map, name, NULL); }
void *find_executable_symbol(const char *name) { return find_symbol_in(_r_debug.r_map, name, NULL); }
void *find_libc_symbol(const char *name) { return find_symbol_from(find_libc(), name, NULL); }
