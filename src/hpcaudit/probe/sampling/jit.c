/* The interface is in GDB's manual, "JIT Compilation Interface". */
#include "sampling/jit.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>

#include "core/diagnostics.h"
#include "core/source.h"
#include "core/syscall.h"
#include "output/chunk.h"
#include "sampling/elf_symbols.h"
#include "sampling/memory_reader.h"

enum {
    MAX_DESCRIPTORS = 4,
    MAX_SECTIONS = 1 << 16,
    MAX_SAVED_SECTIONS = 2048,
    MAX_SAVED_BYTES = 32 << 20,
    MAX_IMAGE_SECTIONS = 1024,
};

struct jit_descriptor {
    uint32_t version, action;
    uintptr_t relevant_entry, first_entry;
};

struct jit_code_entry {
    uintptr_t next_entry, previous_entry, image;
    uint64_t image_bytes;
};

static struct descriptor_state {
    uintptr_t address;
    uintptr_t newest_entry; /* at the last scan; new entries are added at the front of the list */
} descriptors[MAX_DESCRIPTORS];
static uint32_t descriptor_count;

/* Allocated with the first descriptor. */
static struct jit_registry {
    bool is_locked; /* a thread that finds it set leaves its address unresolved */
    uint32_t section_count, saved_count, saved_bytes, written_bytes;
    struct memory_reader header_reader, name_reader;
    char path[PATH_MAX + sizeof ".jit"];
    struct jit_section sections[MAX_SECTIONS];
    /* The images of sampled sections are copied, because the JIT frees its own before the final summary. */
    struct saved_section {
        const struct jit_section *section;
        uint32_t offset; /* in `saved_images` and in the file */
    } saved_sections[MAX_SAVED_SECTIONS];
    uint8_t saved_images[MAX_SAVED_BYTES];
} *registry;

static ElfW(Shdr) read_section_header(uintptr_t headers, size_t index) {
    return READ_VALUE(&registry->header_reader, ElfW(Shdr), headers + index * sizeof(ElfW(Shdr)));
}

static void add_image_sections(uintptr_t image, uint64_t image_bytes) {
    reset_memory_reader(&registry->header_reader, false);
    reset_memory_reader(&registry->name_reader, false);
    ElfW(Ehdr) file = READ_VALUE(&registry->header_reader, ElfW(Ehdr), image);
    if (memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 || image_bytes > MAX_SAVED_BYTES) return;
    uintptr_t headers = image + file.e_shoff, names = image + read_section_header(headers, file.e_shstrndx).sh_offset;
    uint32_t first = registry->section_count;
    struct address_range eh_frame = {0};
    for (uint16_t index = 1; index < MIN(file.e_shnum, MAX_IMAGE_SECTIONS); index++) {
        ElfW(Shdr) header = read_section_header(headers, index);
        /* The JIT has set `sh_addr` to where it loaded the section. */
        struct address_range range = {header.sh_addr, header.sh_addr + header.sh_size};
        if (!header.sh_addr || !header.sh_size) continue;
        if (header.sh_flags & SHF_EXECINSTR && registry->section_count < MAX_SECTIONS)
            registry->sections[registry->section_count++] = (struct jit_section){range, {0}, image, image_bytes, index, 0};
        char name[sizeof ".eh_frame"];
        read_memory(&registry->name_reader, name, names + header.sh_name, sizeof name);
        if (memcmp(name, ".eh_frame", sizeof name) == 0) eh_frame = range;
    }
    while (first < registry->section_count) registry->sections[first++].eh_frame = eh_frame;
}

static void scan_new_images(struct descriptor_state *state) {
    struct jit_descriptor descriptor;
    if (!copy_memory(&descriptor, state->address, sizeof descriptor)) return;
    struct jit_code_entry entry = {.next_entry = descriptor.first_entry};
    for (int i = 0; i < MAX_SECTIONS && entry.next_entry && entry.next_entry != state->newest_entry; i++) {
        if (!copy_memory(&entry, entry.next_entry, sizeof entry)) break;
        add_image_sections(entry.image, entry.image_bytes);
    }
    state->newest_entry = descriptor.first_entry;
}

static bool save_section(struct jit_section *section) {
    uint32_t index = registry->saved_count, offset = registry->saved_bytes;
    if (index == MAX_SAVED_SECTIONS || offset + section->image_bytes > MAX_SAVED_BYTES) {
        SET_DIAGNOSTIC(jit, "samples fell in more than 2,048 images or 32 MiB of JIT code; later ones have no names");
        return false;
    }
    if (!copy_memory(registry->saved_images + offset, section->image, section->image_bytes)) return false;
    section->module = FIRST_JIT_MODULE + index;
    registry->saved_sections[index] = (struct saved_section){section, offset};
    STORE(registry->saved_bytes, offset + section->image_bytes);
    STORE(registry->saved_count, index + 1);
    return true;
}

const struct jit_section *find_jit_section(uintptr_t address) {
    if (!LOAD(descriptor_count) || !COMPARE_AND_SWAP(registry->is_locked, false, true)) return NULL;
    for (uint32_t i = 0; i < LOAD(descriptor_count); i++) scan_new_images(&descriptors[i]);
    struct jit_section *match = NULL;
    for (struct jit_section *section = registry->sections + registry->section_count; !match && section > registry->sections;) {
        section--;
        if (address >= section->code.start && address < section->code.end) match = section;
    }
    if (match && !match->module && !save_section(match)) match = NULL;
    STORE(registry->is_locked, false);
    return match;
}

static void find_descriptors(void) {
    static const char *const LIBRARIES[] = {"libllvmlite", "libLLVM", "libjulia-codegen", "libjulia-internal", NULL};
    static uint32_t checked_module_count;
    while (checked_module_count < get_module_count() && descriptor_count < MAX_DESCRIPTORS) {
        const struct module *module = &modules[++checked_module_count];
        if (!starts_with_any(get_basename(module->path), LIBRARIES)) continue;
        const char *name = "__jit_debug_descriptor";
        uintptr_t address = find_file_symbol(module, SHT_DYNSYM, name, sizeof(struct jit_descriptor));
        if (!address) address = find_file_symbol(module, SHT_SYMTAB, name, sizeof(struct jit_descriptor));
        if (address && !registry) registry = allocate_pages(sizeof *registry);
        if (!address || !registry) continue;
        descriptors[descriptor_count].address = address;
        STORE(descriptor_count, descriptor_count + 1);
    }
}

/* The images go to a file beside the rank file, named as it is with `.jit` appended. */
static void write_new_images(const char *rank_path) {
    uint32_t start = registry->written_bytes, end = LOAD(registry->saved_bytes);
    if (start == end || end > get_resource_limit(RLIMIT_FSIZE)) return; /* exceeding the limit raises SIGXFSZ */
    JOIN_STRINGS(registry->path, rank_path, ".jit");
    long descriptor = raw_syscall(SYS_openat, AT_FDCWD, registry->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) return;
    long bytes = raw_syscall(SYS_pwrite64, descriptor, registry->saved_images + start, end - start, start);
    registry->written_bytes += MAX(bytes, 0);
    raw_syscall(SYS_close, descriptor);
}

static void poll_jit(const char *rank_path, bool precedes_summary) {
    if (!precedes_summary) find_descriptors();
    if (precedes_summary && registry) write_new_images(rank_path);
}

static void put_sections(struct table_writer *out) {
    if (!registry || !registry->written_bytes) return;
    table_begin(out, "jit_sections module image_offset image_bytes section");
    for (uint32_t i = 0; i < LOAD(registry->saved_count); i++) {
        struct saved_section saved = registry->saved_sections[i];
        if (saved.offset + saved.section->image_bytes > registry->written_bytes) break;
        PUT_NUMBERS(out, saved.section->module, saved.offset, saved.section->image_bytes, saved.section->section_index);
    }
    table_end(out);
}

static void reset_after_fork(void) {
    if (!registry) return;
    registry->is_locked = false;
    registry->written_bytes = 0;
}

REGISTER_SOURCE(.fork = reset_after_fork, .poll = poll_jit, .write = put_sections);
