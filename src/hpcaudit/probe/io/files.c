#include "io/files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "core/source.h"
#include "core/syscall.h"
#include "output/summary.h"

static struct interner file_names;
uint16_t file_of_descriptor[MAX_DESCRIPTORS];

static unsigned max_cached_descriptor;

static bool init_file_names(void) { return interner_start(&file_names, 1024); }

uint16_t intern_file_name(const char *path) {
    size_t length = strlen(path);
    uint32_t index = intern_name(&file_names, hash_name(path, length), path, length);
    return index ? index : FILE_OTHERS;
}

/* Installed software is not the program's data, and one Python import would fill the table of names. Nor is the file
   in which an audit captures the standard output. */
static bool is_ignored_path(const char *path) {
    static const char *const DIRECTORIES[] = {
        "/proc/", "/sys/", "/etc/", "/lib/", "/lib64/", "/bin/", "/usr/bin/", "/usr/lib/", "/usr/lib64/",
        "/usr/share/", "/usr/include/", "/usr/local/lib/", "/usr/local/share/", "/memfd:", NULL,
    };
    const char *suffix = strrchr(path, '.');
    if (suffix && (strcmp(suffix, ".py") == 0 || strcmp(suffix, ".pyc") == 0)) return true;
    return starts_with_any(path, DIRECTORIES) || strstr(path, "/site-packages/") || strstr(path, "/__pycache__/") ||
           strstr(path, "/.hpcaudit-output-") ||
           strcmp(get_basename(path), "pyvenv.cfg") == 0;
}

static uint16_t cache_descriptor(int descriptor, uint16_t file) {
    for (unsigned max; (max = LOAD(max_cached_descriptor)) < (unsigned)descriptor;)
        COMPARE_AND_SWAP(max_cached_descriptor, max, descriptor);
    STORE(file_of_descriptor[descriptor], file);
    return file;
}

uint16_t identify_descriptor(int descriptor) {
    char link[32], path[1024];
    struct stat status;
    if (raw_syscall(SYS_fstat, descriptor, &status) != 0) return FILE_IGNORED;
    if (!S_ISREG(status.st_mode)) return cache_descriptor(descriptor, FILE_IGNORED);
    JOIN_STRINGS(link, "/proc/self/fd/", FORMAT_UNSIGNED(descriptor, 10));
    long length = raw_syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path - 1);
    if (length < 0) return cache_descriptor(descriptor, FILE_OTHERS);
    path[length] = 0;
    return cache_descriptor(descriptor, is_ignored_path(path) ? FILE_IGNORED : intern_file_name(path));
}

void invalidate_descriptors(unsigned first, unsigned last) {
    for (unsigned descriptor = first; descriptor <= MIN(last, LOAD(max_cached_descriptor)); descriptor++) invalidate_descriptor(descriptor);
}

void io_end_open(struct thread *thread, enum call call, uintptr_t caller, int descriptor) {
    invalidate_descriptor(descriptor);
    if (!thread) return;
    uint16_t file = descriptor < 0 ? FILE_IGNORED : get_file_index(descriptor);
    /* Such a descriptor may be closed where we do not see it, as by closedir. */
    if (file == FILE_IGNORED) invalidate_descriptor(descriptor);
    call_end(thread, call, caller, (struct traffic){.file = file == FILE_IGNORED ? FILE_UNKNOWN : file});
}

static void put_files(struct table_writer *out) { put_names(out, "files data_file $path", &file_names); }

REGISTER_SOURCE(.init = init_file_names, .write = put_files);
