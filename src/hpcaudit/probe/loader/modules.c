#include "loader/modules.h"

#include <dlfcn.h>
#include <string.h>

#include "core/interner.h"
#include "core/process.h"
#include "core/syscall.h"
#include "loader/resolve.h"
#include "sampling/memory_reader.h"
#include "python/interpreter.h"

enum { MAX_MODULES = 2048, MAX_PATH_BYTES = 4096 };

struct module modules[MAX_MODULES];
uint32_t unload_count;

static uint32_t module_count, scan_count;
static pid_t scanning_thread;
static char path_pool[256 << 10];
static size_t path_pool_used_bytes;

static const char *const MIDDLEWARE_LIBRARIES[] = {
    "libgfortran", "libifcore", "libifport", "libflang", "libFortran", "libnvf.", "libf.so", "libu.so", "libstdc++",
    "libc++", "libhdf5", "libnetcdf", "libpnetcdf", "libmpi_cxx", "libmpicxx", "libmpichcxx", "libboost_mpi", NULL,
};
static const char *const GPU_RUNTIMES[] = {"libcuda.so", "libcudart.so", "libcupti.so", "libnvidia-", NULL};
static const char *const GPU_LIBRARIES[] = {
    "libcublas", "libcufft", "libcusparse", "libcusolver", "libcurand", "libcudnn", "libcutensor", "libnccl",
    "libomptarget", "libacchost", "libaccdevice", "libacccuda", "libcudafor", "libcudadevice", "libkokkoscore", NULL,
};
static const char *const MPI_LIBRARIES[] = {"libmpi", "libfmpi", "libmca_", "mca_", "libopen-", "libimpi", NULL};

uint32_t get_module_count(void) { return LOAD(module_count); }

struct address_range get_probe_range(void) {
    extern const char __ehdr_start[] HIDDEN, _end[] HIDDEN;
    return (struct address_range){(uintptr_t)__ehdr_start, (uintptr_t)_end};
}

bool is_probe_address(uintptr_t address) { return address >= get_probe_range().start && address < get_probe_range().end; }

const struct module *find_module(uintptr_t address) {
    for (const struct module *module = modules + 1, *last = modules + get_module_count(); module <= last; module++)
        if (address >= module->start && address < module->end && LOAD(module->is_loaded)) return module;
    return NULL;
}

const struct module *find_or_scan_module(uintptr_t address) {
    const struct module *module = find_module(address);
    if (module || address >> MODULE_OFFSET_BITS == PYTHON_MODULE) return module;
    modules_refresh();
    return find_module(address);
}

struct address_range get_address_range(const struct dl_phdr_info *object) {
    struct address_range range = {UINTPTR_MAX, 0};
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD) continue;
        range.start = MIN(range.start, object->dlpi_addr + segment->p_vaddr);
        range.end = MAX(range.end, object->dlpi_addr + segment->p_vaddr + segment->p_memsz);
    }
    return range;
}

/* Copies memory of a module, and returns whether it could. */
typedef bool copy_function(void *destination, uintptr_t source, size_t bytes);

static bool copy_directly(void *destination, uintptr_t source, size_t bytes) { return memcpy(destination, (void *)source, bytes); }

static void read_notes(struct module *module, const ElfW(Phdr) *segment, copy_function *copy) {
    uint8_t notes[512] __attribute__((aligned(8)));
    size_t padding = segment->p_align == 8 ? 7 : 3, bytes = MIN(segment->p_memsz, sizeof notes);
    if (!copy(notes, module->bias + segment->p_vaddr, bytes)) return;
    for (const uint8_t *cursor = notes; cursor + sizeof(ElfW(Nhdr)) <= notes + bytes;) {
        const ElfW(Nhdr) *note = (const void *)cursor;
        const uint8_t *content = cursor + ((sizeof *note + note->n_namesz + padding) & ~padding);
        cursor = content + ((note->n_descsz + padding) & ~padding);
        if (cursor > notes + bytes) return;
        module->is_go |= strcmp((const char *)(note + 1), "Go") == 0;
        if (note->n_type != NT_GNU_BUILD_ID || memcmp(note + 1, "GNU", 4) != 0) continue;
        for (size_t i = 0; i < MIN(note->n_descsz, sizeof module->build_id / 2); i++)
            memcpy(module->build_id + 2 * i, FORMAT_UNSIGNED(0x100 | content[i], 16) + 1, 2);
    }
}

static const char *store_absolute_path(const char *name) {
    char *path = path_pool + path_pool_used_bytes;
    if (sizeof path_pool - path_pool_used_bytes < MAX_PATH_BYTES + strlen(name) + 2) return "";
    long directory_bytes = name[0] != '/' && strchr(name, '/') ? raw_syscall(SYS_getcwd, path, MAX_PATH_BYTES) : 0;
    if (directory_bytes > 0) path[directory_bytes - 1] = '/';
    strcpy(path + MAX(directory_bytes, 0), name);
    path_pool_used_bytes += strlen(path) + 1;
    return path;
}

static void describe_module(struct module *module, const struct dl_phdr_info *object, copy_function *copy) {
    module->path = *object->dlpi_name ? store_absolute_path(object->dlpi_name) : process.program;
    const char *name = get_basename(object->dlpi_name);
    module->is_mpi = starts_with_any(name, MPI_LIBRARIES);
    module->is_gpu_runtime = starts_with_any(name, GPU_RUNTIMES);
    if (module->is_gpu_runtime || starts_with_any(name, GPU_LIBRARIES) || starts_with_any(name, MIDDLEWARE_LIBRARIES))
        module->kind = MODULE_MIDDLEWARE;
    else if (is_python_interpreter_path(module->path) || is_python_library_path(module->path))
        module->kind = MODULE_PYTHON;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type == PT_GNU_EH_FRAME) module->unwind_index = module->bias + segment->p_vaddr;
        if (segment->p_type == PT_NOTE) read_notes(module, segment, copy);
    }
}

/* Adds `object` to the list unless it is there, and marks it as loaded. */
static void add_module(const struct dl_phdr_info *object, copy_function *copy) {
    struct address_range range = get_address_range(object);
    uint64_t name_hash = hash_name(object->dlpi_name, strlen(object->dlpi_name));
    struct module *module = modules + 1;
    while (module <= modules + module_count && (module->start != range.start || module->name_hash != name_hash)) module++;
    if (module == modules + MAX_MODULES) return;
    if (module > modules + module_count) {
        *module = (struct module){.start = range.start, .end = range.end, .bias = object->dlpi_addr};
        module->name_hash = name_hash;
        module->is_permanent = scan_count == 1;
        describe_module(module, object, copy);
        STORE(module_count, module_count + 1);
    }
    module->last_seen_scan = scan_count;
    STORE(module->is_loaded, true);
}

static int visit_object(struct dl_phdr_info *object, size_t size UNUSED, void *has_changes) {
    static unsigned long long last_change_count;
    unsigned long long change_count = object->dlpi_adds + object->dlpi_subs;
    if (!*(bool *)has_changes && change_count == last_change_count) return 1;
    *(bool *)has_changes = true;
    last_change_count = change_count;
    add_module(object, copy_directly);
    return 0;
}

static bool try_lock(void) { return COMPARE_AND_SWAP(scanning_thread, 0, raw_syscall(SYS_gettid)); }

void modules_lock(void) {
    /* A signal handler may fork while its own thread holds the lock. */
    while (!try_lock() && LOAD(scanning_thread) != raw_syscall(SYS_gettid)) raw_syscall(SYS_sched_yield);
}

void modules_unlock(void) { STORE(scanning_thread, 0); }

void modules_refresh(void) {
    PRESERVE_ERRNO;
    uint64_t mask = block_all_signals(); /* a handler that jumped out of the scan would leave the loader locked */
    if (try_lock()) {
        bool has_changes = false;
        scan_count++;
        dl_iterate_phdr(visit_object, &has_changes);
        for (struct module *module = modules + 1; has_changes && module <= modules + module_count; module++) {
            if (!module->is_loaded || module->last_seen_scan == scan_count) continue;
            STORE(module->is_loaded, false);
            STORE(module->is_permanent, false);
            FETCH_ADD(unload_count, 1);
        }
        modules_unlock();
    }
    restore_signal_mask(mask);
}

static bool copy_string(char *destination, uintptr_t source, size_t capacity) {
    enum { BLOCK_BYTES = 256 }; /* divides the page size, so no block reaches into an unmapped page */
    for (size_t length = 0, bytes; length + BLOCK_BYTES <= capacity; length += bytes) {
        bytes = BLOCK_BYTES - (source + length) % BLOCK_BYTES;
        if (!copy_memory(destination + length, source + length, bytes)) return false;
        if (memchr(destination + length, 0, bytes)) return true;
    }
    return false;
}

/* A shared library's first segment has the address 0 in its file, and starts with the ELF header. */
static void add_link_map_entry(const struct link_map *entry) {
    char name[MAX_PATH_BYTES];
    ElfW(Ehdr) header;
    ElfW(Phdr) segments[32];
    bool is_copied = copy_memory(&header, entry->l_addr, sizeof header) &&
                     memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_phnum <= ARRAY_LENGTH(segments) &&
                     copy_memory(segments, entry->l_addr + header.e_phoff, header.e_phnum * sizeof *segments) &&
                     copy_string(name, (uintptr_t)entry->l_name, sizeof name);
    /* While the loader changes its list, what was copied may be half initialized or already freed. */
    if (!is_copied || LOAD(_r_debug.r_state) != RT_CONSISTENT) return;
    struct dl_phdr_info object = {.dlpi_addr = entry->l_addr, .dlpi_name = name, .dlpi_phdr = segments, .dlpi_phnum = header.e_phnum};
    add_module(&object, copy_memory);
}

bool modules_add_new(void) {
    if (!try_lock()) return false;
    uint32_t old_count = module_count;
    scan_count++;
    struct link_map entry = {.l_next = _r_debug.r_map};
    for (int i = 0; i < MAX_MODULES && entry.l_next && copy_memory(&entry, (uintptr_t)entry.l_next, sizeof entry); i++)
        if (!find_module((uintptr_t)entry.l_ld)) add_link_map_entry(&entry);
    bool has_added = module_count > old_count;
    modules_unlock();
    return has_added;
}

void modules_start(void) {
    scan_count = 0;
    modules_refresh();
}

/* dlopen is not wrapped: it searches by its caller's run path, which a wrapper would change. */
EXPORT int dlclose(void *handle) {
    if (get_module_count()) modules_refresh(); /* samples may lie in a library that no scan has seen */
    int result = NEXT(dlclose)(handle);
    if (get_module_count()) modules_refresh();
    FETCH_ADD(unload_count, 1);
    return result;
}
