#include "loader/relocations.h"

#include <sys/mman.h>
#include <unistd.h>

#include "loader/modules.h"
#include "loader/resolve.h"

static const ElfW(Phdr) *find_segment(const struct dl_phdr_info *object, ElfW(Word) type) {
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == type) return segment;
    return NULL;
}

void for_each_reference(const struct dl_phdr_info *object, void (*visit)(const struct reference *, void *), void *data) {
    const ElfW(Phdr) *segment = find_segment(object, PT_DYNAMIC);
    if (!segment) return;
    uintptr_t tags[DT_JMPREL + 1] = {0}, relative_count = 0;
    for (const ElfW(Dyn) *entry = (const void *)(object->dlpi_addr + segment->p_vaddr); entry->d_tag; entry++) {
        if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL) tags[entry->d_tag] = entry->d_un.d_val;
        if (entry->d_tag == DT_RELACOUNT) relative_count = entry->d_un.d_val;
    }
    const ElfW(Sym) *symbols = relocate_dynamic_address(object->dlpi_addr, tags[DT_SYMTAB]);
    const char *names = relocate_dynamic_address(object->dlpi_addr, tags[DT_STRTAB]);
    const struct {
        uintptr_t address, bytes, first_index;
    } tables[] = {{tags[DT_RELA], tags[DT_RELASZ], relative_count}, {tags[DT_JMPREL], tags[DT_PLTRELSZ], 0}};
    for (size_t table = 0; table < ARRAY_LENGTH(tables); table++) {
        const ElfW(Rela) *entries = relocate_dynamic_address(object->dlpi_addr, tables[table].address);
        for (size_t i = tables[table].first_index; i < tables[table].bytes / sizeof *entries; i++) {
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(entries[i].r_info)];
            uintptr_t slot = object->dlpi_addr + entries[i].r_offset;
            if (symbol == symbols || symbol->st_shndx != SHN_UNDEF || slot % sizeof slot) continue;
            bool is_weak = ELF64_ST_BIND(symbol->st_info) == STB_WEAK;
            visit(&(struct reference){object, names + symbol->st_name, is_weak, (uintptr_t *)slot}, data);
        }
    }
}

struct candidates {
    size_t count;
    struct candidate {
        const char *name;
        uintptr_t *slot;
        bool is_protected;
    } list[4096];
};

static uintptr_t get_page_start(uintptr_t address) { return address & -(uintptr_t)getpagesize(); }

static void collect_reference(const struct reference *reference, void *data) {
    struct candidates *candidates = data;
    if (!reference->is_weak || !is_probe_address(*reference->slot) || candidates->count == ARRAY_LENGTH(candidates->list)) return;
    if (starts_with(reference->name, "hpcaudit_")) return; /* the region API, which only the probe defines */
    const ElfW(Phdr) *relro = find_segment(reference->object, PT_GNU_RELRO);
    uintptr_t start = relro ? reference->object->dlpi_addr + relro->p_vaddr : 0, slot = (uintptr_t)reference->slot;
    bool is_protected = relro && slot >= get_page_start(start) && slot < get_page_start(start + relro->p_memsz);
    candidates->list[candidates->count++] = (struct candidate){reference->name, reference->slot, is_protected};
}

static int collect_object(struct dl_phdr_info *object, size_t size UNUSED, void *candidates) {
    if (!is_probe_address((uintptr_t)object->dlpi_phdr)) for_each_reference(object, collect_reference, candidates);
    return 0;
}

void clear_false_weak_references(void) {
    PRESERVE_ERRNO;
    static struct candidates storage; /* only the constructor and the first MPI_Init get here */
    struct candidates *candidates = &storage;
    candidates->count = 0;
    /* dlsym inside the callback would take the loader's locks in the opposite order to dlopen. */
    dl_iterate_phdr(collect_object, candidates);
    for (const struct candidate *candidate = candidates->list; candidate < candidates->list + candidates->count; candidate++) {
        if (resolve_next(candidate->name) || resolve_near(candidate->name, (uintptr_t)candidate->slot)) continue;
        void *page = (void *)get_page_start((uintptr_t)candidate->slot);
        if (candidate->is_protected && mprotect(page, getpagesize(), PROT_READ | PROT_WRITE) != 0) continue;
        *candidate->slot = 0;
        if (candidate->is_protected) mprotect(page, getpagesize(), PROT_READ);
    }
}
