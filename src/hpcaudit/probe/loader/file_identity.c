/* Identifies the files of the program and of libraries without a build ID. The report then detects a file that has
   changed since the run, and finds the original of a copy that the launcher has deleted. */
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "core/source.h"
#include "core/syscall.h"
#include "loader/modules.h"
#include "output/chunk.h"

/* symbols/binaries.py computes the same checksum. */
enum { MAX_IDENTITIES = 1024, CHECKED_END_BYTES = 32 << 10, BLOCK_WORDS = 128, PROGRAM_MODULE = 1 };

static struct file_identities {
    char working_directory[PATH_MAX];
    uint32_t count;
    struct file_identity {
        uint64_t module, size_bytes, modified_ns, checksum;
    } entries[MAX_IDENTITIES];
} *identities;

/* Continues `checksum` over the little-endian 64-bit words of a byte range, padded with zeros. */
static uint64_t extend_checksum(uint64_t checksum, long descriptor, uint64_t start, uint64_t end) {
    for (uint64_t offset = start; offset < end; offset += BLOCK_WORDS * sizeof(uint64_t)) {
        uint64_t words[BLOCK_WORDS] = {0}, bytes = MIN(sizeof words, end - offset);
        raw_syscall(SYS_pread64, descriptor, words, bytes, offset);
        for (size_t i = 0; i * sizeof *words < bytes; i++) checksum = hash_integer(checksum + words[i]);
    }
    return checksum;
}

static void identify_file(uint32_t module) {
    /* The link stays valid after the file is deleted or replaced. */
    const char *path = module == PROGRAM_MODULE ? "/proc/self/exe" : modules[module].path;
    long descriptor = raw_syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return;
    struct stat status;
    if (raw_syscall(SYS_fstat, descriptor, &status) == 0) {
        /* The first bytes hold the program headers, and the last the symbol table and the section headers. */
        uint64_t size = status.st_size, head_end = MIN(size, CHECKED_END_BYTES), checksum = 0;
        if (!modules[module].build_id[0]) {
            checksum = extend_checksum(0, descriptor, 0, head_end);
            checksum = extend_checksum(checksum, descriptor, MAX(head_end, size - head_end), size);
        }
        uint64_t modified_ns = status.st_mtim.tv_sec * UINT64_C(1000000000) + status.st_mtim.tv_nsec;
        identities->entries[identities->count++] = (struct file_identity){module, size, modified_ns, checksum >> 1};
    }
    raw_syscall(SYS_close, descriptor);
}

static void identify_new_modules(const char *path UNUSED, bool precedes_summary UNUSED) {
    static uint32_t checked_module_count;
    if (!identities) {
        if (!(identities = allocate_pages(sizeof *identities))) return;
        raw_syscall(SYS_getcwd, identities->working_directory, sizeof identities->working_directory);
    }
    while (checked_module_count < get_module_count() && identities->count < MAX_IDENTITIES) {
        uint32_t module = ++checked_module_count;
        if (module == PROGRAM_MODULE || !modules[module].build_id[0]) identify_file(module);
    }
}

static void put_identities(struct table_writer *out) {
    if (!identities) return;
    table_begin(out, "module_files module size_bytes modified_ns checksum $working_directory");
    for (const struct file_identity *file = identities->entries; file < identities->entries + identities->count; file++) {
        PUT_NUMBERS(out, file->module, file->size_bytes, file->modified_ns, file->checksum);
        put_text(out, file->module == PROGRAM_MODULE ? identities->working_directory : "");
    }
    table_end(out);
}

REGISTER_SOURCE(.poll = identify_new_modules, .write = put_identities);
