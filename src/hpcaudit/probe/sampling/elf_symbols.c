/* The file is read in blocks and not mapped, because mapped pages would count towards the program's peak memory. */
#include "sampling/elf_symbols.h"

#include <fcntl.h>
#include <string.h>

#include "core/syscall.h"

enum { MAX_NAME_BYTES = 64, SYMBOLS_PER_READ = 256 };

static bool read_at(long descriptor, void *target, size_t bytes, uint64_t offset) {
    return raw_syscall(SYS_pread64, descriptor, target, bytes, offset) == (long)bytes;
}

static bool read_section_header(long descriptor, const ElfW(Ehdr) *file, size_t index, ElfW(Shdr) *section) {
    uint64_t offset = file->e_shoff + index * sizeof *section;
    return index < file->e_shnum && read_at(descriptor, section, sizeof *section, offset);
}

static uintptr_t find_symbol_value(long descriptor, uint32_t table_type, const char *name, size_t symbol_bytes) {
    ElfW(Ehdr) file;
    ElfW(Shdr) table = {0}, strings;
    if (!read_at(descriptor, &file, sizeof file, 0)) return 0;
    for (size_t index = 0; table.sh_type != table_type; index++)
        if (!read_section_header(descriptor, &file, index, &table)) return 0;
    if (!read_section_header(descriptor, &file, table.sh_link, &strings)) return 0;

    ElfW(Sym) symbols[SYMBOLS_PER_READ];
    char candidate[MAX_NAME_BYTES];
    size_t name_bytes = MIN(strlen(name) + 1, sizeof candidate);
    for (uint64_t offset = 0; offset < table.sh_size; offset += sizeof symbols) {
        size_t block_bytes = MIN(sizeof symbols, table.sh_size - offset);
        if (!read_at(descriptor, symbols, block_bytes, table.sh_offset + offset)) return 0;
        for (const ElfW(Sym) *symbol = symbols; symbol < symbols + block_bytes / sizeof *symbols; symbol++) {
            if (symbol->st_shndx == SHN_UNDEF || (symbol_bytes && symbol->st_size != symbol_bytes)) continue;
            bool is_readable = read_at(descriptor, candidate, name_bytes, strings.sh_offset + symbol->st_name);
            if (is_readable && memcmp(candidate, name, name_bytes) == 0) return symbol->st_value;
        }
    }
    return 0;
}

uintptr_t find_file_symbol(const struct module *module, uint32_t table_type, const char *name, size_t symbol_bytes) {
    long descriptor = raw_syscall(SYS_openat, AT_FDCWD, module->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return 0;
    uintptr_t value = find_symbol_value(descriptor, table_type, name, symbol_bytes);
    raw_syscall(SYS_close, descriptor);
    return value ? module->bias + value : 0;
}
